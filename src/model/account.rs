//! What inferload's load engine knows about a finished cell, in addition to the request records. This data is
//! saved with the cell.

use serde::{Deserialize, Serialize};

/// The load engine's own measurements of a finished cell, such as its duration and its CPU time.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    pub wall_us: u64,
    pub peak_in_flight: u64,
    pub workers: Vec<WorkerAccount>,
    /// The CPU time of the threads that build request bodies and write records.
    pub support_cpu_us: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerAccount {
    pub cpu_us: u64,
    /// The time during which the worker thread was observed not to poll its sockets.
    pub late_us: u64,
    /// The time that the worker slept on purpose, for read batching. None if this time was not recorded.
    #[serde(rename = "napped_us")]
    pub batching_us: Option<u64>,
    /// The length of each pause in which the worker did not run. Only pauses that are long enough to affect
    /// the results are listed.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pauses_us: Vec<u64>,
    pub connections: PoolAccount,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct PoolAccount {
    pub opened: u64,
    pub connect_us_total: u64,
    pub connect_us_worst: u64,
    /// The shortest TCP round trip on any connection.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub round_trip_us: Option<u64>,
    /// The number of requests that were retried because the server had closed the connection or refused the
    /// stream.
    pub stale_retries: u64,
    /// The number of `stale_retries` whose first attempt the server may have read.
    #[serde(rename = "doubtful_retries")]
    pub unsafe_retries: u64,
}

impl PoolAccount {
    pub fn add(&mut self, other: &Self) {
        self.opened += other.opened;
        self.connect_us_total += other.connect_us_total;
        self.connect_us_worst = self.connect_us_worst.max(other.connect_us_worst);
        self.stale_retries += other.stale_retries;
        self.unsafe_retries += other.unsafe_retries;
    }

    pub fn note_round_trip(&mut self, round_trip_us: Option<u64>) {
        self.round_trip_us = self.round_trip_us.into_iter().chain(round_trip_us).min();
    }
}
