//! An answer is yes, no, or inconclusive.

use crate::stats::estimate::Estimate;
use crate::stats::is_at_most;
use serde::{Serialize, Serializer};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Yes,
    No,
    Unknown(Doubt),
}

/// Why an answer is inconclusive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Doubt {
    NotMeasured,
    Interrupted,
    OneShard,
    ServerStopped,
    ClientBound,
    Unfilled,
    NothingFinished,
    TooShort,
    Unjudged,
    NoTpot,
    NoneOfAClass,
    TooClose,
    Pauses,
    Explored,
    Unfinished,
    Disagreement,
    Changed,
}

impl Verdict {
    /// Whether an estimate is at most `limit`. `doubt` is the reason if its interval does not show that.
    pub fn at_most(estimate: Option<Estimate>, limit: f64, doubt: Doubt) -> Self {
        match estimate.and_then(|estimate| is_at_most(estimate, limit)) {
            Some(true) => Self::Yes,
            Some(false) => Self::No,
            None => Self::Unknown(doubt),
        }
    }

    /// As it is saved, with null for "inconclusive".
    pub fn known(self) -> Option<bool> {
        match self {
            Self::Yes => Some(true),
            Self::No => Some(false),
            Self::Unknown(_) => None,
        }
    }

    pub fn doubt(self) -> Option<Doubt> {
        if let Self::Unknown(doubt) = self { Some(doubt) } else { None }
    }

    /// Whether both hold.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::No, _) | (_, Self::No) => Self::No,
            (Self::Unknown(doubt), _) | (_, Self::Unknown(doubt)) => Self::Unknown(doubt),
            (Self::Yes, Self::Yes) => Self::Yes,
        }
    }

    /// As said of a limit.
    pub fn word(self) -> &'static str {
        self.known().map_or("inconclusive", |met| if met { "met" } else { "missed" })
    }
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.known().serialize(serializer)
    }
}

impl Doubt {
    /// Completes a sentence that begins with a load, such as "concurrency 8".
    pub fn reason(self) -> &'static str {
        match self {
            Self::NotMeasured => "was not measured",
            Self::Interrupted => "was interrupted, and not measured to its end",
            Self::OneShard => "has the figures of only one shard",
            Self::ServerStopped => "ended with the server dead or hung, so its limit is unknown",
            Self::ClientBound => "was held back by the client",
            Self::Unfilled => "had too few measured requests to fill its slots",
            Self::NothingFinished => "had no request finish",
            Self::TooShort => "had too few requests at a steady load",
            Self::Unjudged => "had requests cut off that might have missed",
            Self::NoTpot => "had replies with no TPOT, as they were buffered or not all streamed",
            Self::NoneOfAClass => "had no request of some class of its mix",
            Self::TooClose => "is too near the limit for its margin of error",
            Self::Pauses => "was too short to show the effect of the server's pauses",
            Self::Explored => "was only explored",
            Self::Unfinished => "is far above the highest level that passed",
            Self::Disagreement => "gave results that disagree",
            Self::Changed => "was measured while the server's speed changed",
        }
    }

    pub fn remedy(self) -> &'static str {
        match self {
            Self::NotMeasured => "Mend what stopped it, and run again with --resume --retry-failed",
            Self::Interrupted => "To finish the run, repeat its command with -o FOLDER --resume",
            Self::OneShard => "Merge the shards with `inferload report`",
            Self::ServerStopped => "Look in the server's log, and measure again",
            Self::ClientBound => "Give the client more cores, and measure again",
            Self::NothingFinished | Self::Unjudged => "Let requests finish, with a longer --drain",
            Self::NoTpot => "Go to the server directly, or set a limit on e2e instead",
            Self::Unfilled | Self::TooShort | Self::TooClose | Self::Pauses => {
                "Measure for longer, with a higher --requests or --duration"
            }
            Self::NoneOfAClass => "Give that class more weight, or measure for longer",
            Self::Explored | Self::Unfinished => {
                "Raise --search-time, or list the loads to measure"
            }
            Self::Disagreement => "Measure again, with more --repeats",
            Self::Changed => "Measure again, while nothing else uses the server or its machine",
        }
    }
}

/// Whether a cell can bear an answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Standing {
    /// The server served the load, and the figures describe it.
    Sound,
    /// The server was working, and failed too many requests: the load is more than it takes.
    Refused,
    /// Too many of its replies are invalid, or the output check found corrupt ones.
    Corrupt,
    /// It says nothing of what the server can do.
    Aside(Doubt),
}

impl Default for Standing {
    fn default() -> Self {
        Self::Aside(Doubt::NotMeasured)
    }
}

impl Standing {
    /// Whether the server was working, and did not serve the load correctly.
    pub fn is_too_much(self) -> bool {
        matches!(self, Self::Refused | Self::Corrupt)
    }

    pub fn doubt(self) -> Option<Doubt> {
        if let Self::Aside(doubt) = self { Some(doubt) } else { None }
    }
}
