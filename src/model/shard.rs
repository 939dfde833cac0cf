//! One machine's share of a load, and the times at which the machines agree to begin.

use super::cell::fingerprint;
use super::load::Load;
use super::span::Span;
use jiff::{SignedDuration, Timestamp};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Shard {
    pub index: u32,
    pub count: u32,
}

impl Shard {
    pub const WHOLE: Self = Self { index: 0, count: 1 };

    /// Whether the request or the slot with this number belongs to this shard. Requests are assigned to the
    /// slots round-robin, so a shard with one more slot than another shard also gets the requests for that
    /// slot.
    pub fn owns(self, load: &Load, number: u64) -> bool {
        let slot = load.concurrency().map_or(number, |slots| number % u64::from(slots));
        slot % u64::from(self.count) == u64::from(self.index)
    }

    pub fn folder_name(self) -> String {
        format!("shard-{}-of-{}", self.index, self.count)
    }
}

impl fmt::Display for Shard {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "{}/{}", self.index, self.count)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Timetable {
    pub start: Timestamp,
    pub every: Span,
}

impl Timetable {
    /// The start time of the cell with the index `turn`.
    pub fn of(self, turn: usize) -> Timestamp {
        let after = SignedDuration::from_nanos(self.every.0 as i64).saturating_mul(turn as i32);
        self.start.checked_add(after).unwrap_or(Timestamp::MAX)
    }

    /// A salt that is the same for every shard of one run, and different for the next run.
    pub fn salt(self) -> String {
        fingerprint(&self.start)
    }
}
