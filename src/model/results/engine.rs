//! A cell's figures from the engine's own metrics.

use super::distribution::{Gauge, ratio};
use crate::model::sample::EngineReading;
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeMap;

/// If the server generated more than this multiple of the client's tokens, it also served another client.
const MAX_OUTPUT_OVER_CLIENT: f64 = 1.02;

/// A KV cache counts as full once this share of it has been in use.
const FULL_KV_CACHE: f64 = 0.9;

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct EngineReport {
    pub running: Option<Gauge>,
    pub waiting: Option<Gauge>,
    /// The number of requests that ran while other requests waited. None unless the queue persisted and this
    /// number was stable.
    #[serde(skip)]
    pub full_batch: Option<u64>,
    /// The share of the KV cache in use, from 0 to 1.
    pub kv_usage: Option<Gauge>,
    pub kv_capacity_tokens: Option<f64>,
    /// The KV cache's data type, in the server's spelling. `auto` means the type of the model's weights.
    pub kv_cache_dtype: Option<String>,
    /// The size of the KV cache, summed over all the server's GPUs.
    pub kv_capacity_gb: Option<f64>,
    /// The peak size of the KV cache in use.
    pub kv_used_gb: Option<f64>,
    pub cache_hit_rate: Option<f64>,
    pub cached_tokens_by_tier: BTreeMap<String, f64>,
    /// The prompt tokens that a prefill worker sent. The engine counts them as cached, but they are not cache
    /// hits.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub transferred_tokens: Option<f64>,
    pub preemptions: Option<f64>,
    /// The mean time that a request spent in the queue. The next two fields are also means per request.
    pub queue_ms: Option<f64>,
    pub prefill_ms: Option<f64>,
    pub decode_ms: Option<f64>,
    pub prefill_tokens_per_s: Option<f64>,
    pub decode_tokens_per_s: Option<f64>,
    pub input_tokens: Option<f64>,
    pub output_tokens: Option<f64>,
    /// The output tokens of all the client's requests, for comparison with the server's count.
    pub client_output_tokens: u64,
    /// An upper bound on `client_output_tokens`, which counts unfinished requests at their full length.
    #[serde(skip)]
    pub client_output_limit: f64,
    /// The possible error in `output_tokens` that results from printing the counter with six digits.
    #[serde(skip)]
    pub rounding: f64,
    /// Whether the server was running requests before the cell began.
    #[serde(skip)]
    pub was_busy_before: bool,
    /// Whether the server restarted during the cell. The counts may then be too low.
    pub counters_reset: bool,
    /// How much each counter rose over the cell.
    #[serde(skip)]
    pub rises: EngineReading,
}

impl EngineReport {
    /// Whether the server generated tokens for another client.
    pub fn served_others(&self) -> bool {
        let max_expected = self.client_output_limit * MAX_OUTPUT_OVER_CLIENT + self.rounding;
        self.output_tokens.is_some_and(|server_tokens| server_tokens > max_expected)
    }

    /// Whether the KV cache was full. With long contexts, one more request does not fit long before the usage
    /// reaches 100%.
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
    fn a_cache_is_full_when_another_request_does_not_fit() {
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
