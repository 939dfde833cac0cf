//! What is known of how a server's speed depends on the time.

use serde::{Deserialize, Serialize};

/// The times for which a server made no tokens for any stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Pauses {
    pub count: u64,
    pub total_s: f64,
    pub longest_s: f64,
    /// How long the server was watched for them.
    pub watched_s: f64,
}

/// What the speed checks around a cell found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct SpeedChecks {
    /// Each speed that the server has had, in order, as a multiple of the first.
    pub speeds: Vec<f64>,
    /// Whether the server kept the last of those speeds from before the cell to the end of its curve.
    pub is_current: bool,
    /// Those seen outside the cells of the run: in the checks, and in cells that were measured again.
    pub pauses: Pauses,
}

impl Pauses {
    pub fn one(seconds: f64) -> Self {
        Self { count: 1, total_s: seconds, longest_s: seconds, watched_s: 0.0 }
    }

    pub fn plus(self, other: Self) -> Self {
        Self {
            count: self.count + other.count,
            total_s: self.total_s + other.total_s,
            longest_s: self.longest_s.max(other.longest_s),
            watched_s: self.watched_s + other.watched_s,
        }
    }

    /// Of the time that was watched.
    pub fn share(self) -> f64 {
        if self.count == 0 { 0.0 } else { self.total_s / self.watched_s }
    }

    /// The mean seconds from one pause to the next. None if there were none.
    pub fn period(self) -> Option<f64> {
        (self.count > 0).then(|| self.watched_s / self.count as f64)
    }
}

impl SpeedChecks {
    /// Whether the run ended before it could compare the server's speed with a later one.
    pub fn are_unfinished(&self) -> bool {
        !self.is_current && self.speeds.len() < 2
    }

    /// The logarithm of the ratio of the highest speed to the lowest.
    pub fn range(&self) -> f64 {
        let highest = self.speeds.iter().copied().fold(1.0, f64::max);
        (highest / self.speeds.iter().copied().fold(1.0, f64::min)).ln()
    }
}
