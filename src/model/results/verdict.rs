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
}

impl Serialize for Verdict {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.known().serialize(serializer)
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
