//! What the engine's own metrics say of a cell.

use super::distribution::{Gauge, ratio};
use crate::model::sample::EngineReading;
use serde::Serialize;
use std::collections::BTreeMap;

/// A server that made more than this many times our tokens made some for someone else.
const MOST_OUTPUT_OVER_OURS: f64 = 1.02;

/// A KV cache counts as full once this share of it has been in use.
const FULL_KV_CACHE: f64 = 0.9;

#[derive(Clone, Default, Serialize)]
pub struct EngineReport {
    pub running: Option<Gauge>,
    pub waiting: Option<Gauge>,
    /// How many requests ran whenever others waited, if a queue stood and that number held.
    #[serde(skip)]
    pub full_batch: Option<u64>,
    /// From 0 to 1.
    pub kv_usage: Option<Gauge>,
    pub kv_capacity_tokens: Option<f64>,
    /// As the server names it. `auto` is the type of the model's weights.
    pub kv_cache_dtype: Option<String>,
    /// On all its GPUs.
    pub kv_capacity_gb: Option<f64>,
    /// The most in use.
    pub kv_used_gb: Option<f64>,
    pub cache_hit_rate: Option<f64>,
    pub cached_tokens_by_tier: BTreeMap<String, f64>,
    /// The prompt tokens that a prefill worker sent. The engine counts them as cached, and they are no cache hits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transferred_tokens: Option<f64>,
    pub preemptions: Option<f64>,
    /// Means for a request.
    pub queue_ms: Option<f64>,
    pub prefill_ms: Option<f64>,
    pub decode_ms: Option<f64>,
    pub prefill_tokens_per_s: Option<f64>,
    pub decode_tokens_per_s: Option<f64>,
    pub input_tokens: Option<f64>,
    pub output_tokens: Option<f64>,
    /// The output tokens of all our requests, to set against the server's count.
    pub client_output_tokens: u64,
    /// The most that they can have been, counting unfinished requests in full.
    #[serde(skip)]
    pub client_output_limit: f64,
    /// How far off the count may be only because it is printed to six digits.
    #[serde(skip)]
    pub rounding: f64,
    /// It had requests in hand before the cell began.
    #[serde(skip)]
    pub was_busy_before: bool,
    /// The server restarted, so counts may be short.
    pub counters_reset: bool,
    /// How much each counter rose over the cell.
    #[serde(skip)]
    pub rises: EngineReading,
}

impl EngineReport {
    /// Whether the server made tokens that we did not ask for.
    pub fn served_others(&self) -> bool {
        let most = self.client_output_limit * MOST_OUTPUT_OVER_OURS + self.rounding;
        self.output_tokens.is_some_and(|theirs| theirs > most)
    }

    /// With long contexts it has no room for one more request well before it is all in use.
    pub fn kv_is_full(&self) -> bool {
        let Some(usage) = self.kv_usage else { return false };
        let one_request = self.running.and_then(|running| ratio(usage.max, running.max));
        usage.max >= FULL_KV_CACHE || usage.max + one_request.unwrap_or(0.0) > 1.0
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_cache_is_full_once_it_has_no_room_for_another_request() {
        let is_full = |usage, running| {
            let gauge = |max| Some(Gauge { mean: max, max });
            EngineReport {
                kv_usage: gauge(usage),
                running: gauge(running),
                ..EngineReport::default()
            }
            .kv_is_full()
        };
        assert!(is_full(0.75, 2.0) && is_full(0.95, 200.0));
        assert!(!is_full(0.75, 16.0) && !is_full(0.0, 0.0));
    }
}
