//! How much of a decoding step the GPU needs just to read its memory.

use schemars::JsonSchema;
use serde::Serialize;

/// A logged size includes weights that a step does not read, such as the embedding table. That is up to this share
/// of a small model.
const UNREAD_SHARE: f64 = 0.15;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct MemoryTraffic {
    /// The bytes that each GPU reads in one step, in GB.
    pub read_per_step_gb: f64,
    pub source: TrafficSource,
    /// The GPU's peak memory bandwidth.
    pub bandwidth_tb_per_s: f64,
    /// The time that the reading takes at the peak bandwidth.
    pub least_step_ms: f64,
    /// The measured step time.
    pub step_ms: f64,
}

/// Where the number of bytes comes from.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum TrafficSource {
    /// The label `active_weights_gb`.
    Label,
    /// The engine's own estimate, which also includes the KV cache.
    Counters,
    /// The size of a dense model's weights in the server's log.
    Log,
}

impl MemoryTraffic {
    pub fn share_of_step(&self) -> f64 {
        self.least_step_ms / self.step_ms
    }

    /// Whether the measured step is shorter than the hardware allows.
    pub fn is_impossible(&self) -> bool {
        self.share_of_step() * (1.0 - UNREAD_SHARE) > 1.0
    }
}
