//! What was read of the server while a cell ran.

use super::gpu::GpuReading;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::fmt;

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

/// Something that engines report, under the one name that it is saved by.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Quantity(&'static str);

impl Quantity {
    pub const RUNNING: Self = Self("running");
    pub const WAITING: Self = Self("waiting");
    /// From 0 to 1.
    pub const KV_USAGE: Self = Self("kv_usage");
    /// The cache's size.
    pub const KV_TOKENS: Self = Self("kv_tokens");
    pub const KV_GIB: Self = Self("kv_gib");
    /// In one part, which is named for the type of the cache's numbers.
    pub const KV_TYPE: Self = Self("kv_type");
    /// Prompt tokens, cached ones included.
    pub const INPUT: Self = Self("input_total");
    pub const OUTPUT: Self = Self("output_total");
    pub const CACHED: Self = Self("cached_total");
    /// In parts, by where they were found.
    pub const CACHED_BY_TIER: Self = Self("tier_total");
    /// Cached tokens that came from outside the engine: from a prefill worker, or from an offloaded cache.
    pub const EXTERNAL: Self = Self("external_total");
    /// Tokens that were found, of those that were looked for.
    pub const CACHE_HITS: Self = Self("cache_hits_total");
    pub const CACHE_QUERIES: Self = Self("cache_queries_total");
    pub const PREEMPTIONS: Self = Self("preemptions_total");
    pub const QUEUE_SECONDS: Self = Self("queue_s_total");
    /// The requests that those seconds are of.
    pub const QUEUED: Self = Self("queued_total");
    pub const PREFILL_SECONDS: Self = Self("prefill_s_total");
    pub const DECODE_SECONDS: Self = Self("decode_s_total");
    /// The tokens that those two times are of, where that is only the requests that finished.
    pub const TIMED_INPUT: Self = Self("timed_input_total");
    pub const TIMED_OUTPUT: Self = Self("timed_output_total");
    pub const DRAFT_STEPS: Self = Self("draft_steps_total");
    pub const DRAFTED: Self = Self("drafted_total");
    pub const ACCEPTED: Self = Self("accepted_total");
    /// In parts, by the position in the draft, from 0.
    pub const ACCEPTED_BY_POSITION: Self = Self("position_total");
}

/// Gauges, and counters whose names end in `_total`. A part follows its name after a slash.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct EngineReading(pub BTreeMap<String, f64>);

impl EngineReading {
    pub fn get(&self, quantity: Quantity) -> Option<f64> {
        self.0.get(quantity.0).copied()
    }

    pub fn part(&self, quantity: Quantity, part: impl fmt::Display) -> Option<f64> {
        self.0.get(&format!("{}/{part}", quantity.0)).copied()
    }

    pub fn parts(&self, quantity: Quantity) -> impl Iterator<Item = (&str, f64)> {
        self.0.iter().filter_map(move |(name, &value)| {
            Some((name.strip_prefix(quantity.0)?.strip_prefix('/')?, value))
        })
    }

    pub fn add(&mut self, quantity: Quantity, value: f64) {
        *self.0.entry(quantity.0.to_owned()).or_default() += value;
    }

    pub fn add_part(&mut self, quantity: Quantity, part: &str, value: f64) {
        *self.0.entry(format!("{}/{part}", quantity.0)).or_default() += value;
    }

    /// Adds the reading of another engine of the same server. The fullest KV cache stands for all.
    pub fn merge(&mut self, other: Self) {
        for (name, value) in other.0 {
            let is_a_share = name == Quantity::KV_USAGE.0;
            let sum = self.0.entry(name).or_default();
            *sum = if is_a_share { sum.max(value) } else { *sum + value };
        }
    }

    /// Each counter and each part of one, by its saved name.
    pub fn counters(&self) -> impl Iterator<Item = (&String, &f64)> {
        self.0.iter().filter(|(name, _)| name.contains("_total"))
    }
}
