//! How a server's speed varies over time.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The periods in which a server generated no tokens for any stream.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Pauses {
    pub count: u64,
    pub total_s: f64,
    pub longest_s: f64,
    /// How long the server was observed for pauses.
    pub watched_s: f64,
}

/// What the speed checks around a cell found.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SpeedChecks {
    /// Each speed that the server has had, in order, as a multiple of the first speed.
    pub speeds: Vec<f64>,
    /// Whether the server had the last of `speeds` from before the cell until the end of the cell's curve.
    pub is_current: bool,
    /// The pauses outside the run's cells: in the speed checks, and in cells that were replaced by a new
    /// measurement.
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

    /// The paused time as a share of the observed time.
    pub fn share(self) -> f64 {
        if self.count == 0 { 0.0 } else { self.total_s / self.watched_s }
    }

    /// The mean seconds from one pause to the next. None if there were no pauses.
    pub fn period(self) -> Option<f64> {
        (self.count > 0).then(|| self.watched_s / self.count as f64)
    }
}

impl SpeedChecks {
    /// Whether the run ended before a later speed check could confirm the server's speed.
    pub fn are_unfinished(&self) -> bool {
        !self.is_current && self.speeds.len() < 2
    }

    /// The logarithm of the ratio of the highest speed to the lowest.
    pub fn range(&self) -> f64 {
        let highest = self.speeds.iter().copied().fold(1.0, f64::max);
        (highest / self.speeds.iter().copied().fold(1.0, f64::min)).ln()
    }
}
