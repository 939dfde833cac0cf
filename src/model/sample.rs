//! What was read of the server while a cell ran.

use super::gpu::GpuReading;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// A line of `samples.jsonl`.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Sample {
    /// From the cell's start. The reading just before the start has 0.
    pub at_us: u64,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub engine: Option<EngineReading>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub gpus: Vec<GpuReading>,
}

/// Gauges, and counters whose names end in `_total`. A name may carry a part after a slash, such
/// as a cache tier or a draft position.
pub type EngineReading = BTreeMap<String, f64>;
