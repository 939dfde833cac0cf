//! What the engine knows about a finished cell beyond its records. It is saved with the cell.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Account {
    pub wall_us: u64,
    pub peak_in_flight: u64,
    pub workers: Vec<WorkerAccount>,
    /// CPU time of the threads that build bodies and write records.
    pub support_cpu_us: u64,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct WorkerAccount {
    pub cpu_us: u64,
    /// Time for which the thread was seen not to be attending to its sockets.
    pub late_us: u64,
    /// Time for which it slept on purpose, to read more at once. None if that was not recorded.
    #[serde(rename = "napped_us")]
    pub batching_us: Option<u64>,
    /// The length of each time that it did not run for long enough to matter by itself.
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
    /// Requests sent again because the server had closed the connection, or refused the stream.
    pub stale_retries: u64,
    /// Those of them that the server may have read the first time.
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
}
