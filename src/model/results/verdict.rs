//! An answer is yes, no, or inconclusive.

use crate::stats::estimate::Estimate;
use crate::stats::is_at_most;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Verdict {
    Yes,
    No,
    Unknown(Reason),
}

/// Why an answer is inconclusive.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Reason {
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
    /// The interval of the queue's growth includes both zero and clear growth.
    QueueMayGrow,
    Pauses,
    Explored,
    Unfinished,
    Disagreement,
    Changed,
}

impl Verdict {
    /// Whether an estimate is at most `limit`. If the interval does not decide this, the verdict is
    /// `Unknown(reason)`.
    pub fn at_most(estimate: Option<Estimate>, limit: f64, reason: Reason) -> Self {
        match estimate.and_then(|estimate| is_at_most(estimate, limit)) {
            Some(true) => Self::Yes,
            Some(false) => Self::No,
            None => Self::Unknown(reason),
        }
    }

    /// The verdict in its saved form. None means inconclusive.
    pub fn known(self) -> Option<bool> {
        match self {
            Self::Yes => Some(true),
            Self::No => Some(false),
            Self::Unknown(_) => None,
        }
    }

    pub fn why_inconclusive(self) -> Option<Reason> {
        if let Self::Unknown(reason) = self { Some(reason) } else { None }
    }

    /// Whether both hold.
    pub fn and(self, other: Self) -> Self {
        match (self, other) {
            (Self::No, _) | (_, Self::No) => Self::No,
            (Self::Unknown(reason), _) | (_, Self::Unknown(reason)) => Self::Unknown(reason),
            (Self::Yes, Self::Yes) => Self::Yes,
        }
    }
}

written_as!(Verdict => Option<bool>, |verdict| verdict.known());

/// Whether a cell's figures can be used in an answer.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Validity {
    /// The server served the load, and the figures describe it.
    Valid,
    /// The server was working, but too many requests failed. The load is more than the server can take.
    Refused,
    /// Too many replies are invalid, or the output check found corrupt replies.
    Corrupt,
    /// The cell shows nothing about the server's capability.
    Excluded(Reason),
}

impl Default for Validity {
    fn default() -> Self {
        Self::Excluded(Reason::NotMeasured)
    }
}

impl Validity {
    /// Whether the server was working, and did not serve the load correctly.
    pub fn is_failure(self) -> bool {
        matches!(self, Self::Refused | Self::Corrupt)
    }

    /// Whether the server could not be reached, or stopped under the load.
    pub fn is_down(self) -> bool {
        matches!(self, Self::Excluded(Reason::NotMeasured | Reason::ServerStopped))
    }

    pub fn why_inconclusive(self) -> Option<Reason> {
        if let Self::Excluded(reason) = self { Some(reason) } else { None }
    }
}
