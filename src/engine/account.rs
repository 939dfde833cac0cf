//! What the engine knows about a finished cell beyond its records. It is saved with the cell.

use crate::transport::PoolAccount;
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
    /// The length of each time that it did not run for long enough to matter by itself.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pauses_us: Vec<u64>,
    pub connections: PoolAccount,
}
