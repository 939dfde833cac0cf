//! A cell over time: `series.jsonl`, and the charts of the page.

use serde::Serialize;

#[derive(Clone, Default)]
pub struct Detail {
    pub series: Vec<Bin>,
    /// The first measured requests, in the order sent.
    pub first_requests: Vec<Bar>,
}

/// One request on the timeline. Times count from the cell's start.
#[derive(Clone, Copy)]
pub struct Bar {
    pub sent_s: f32,
    /// Its end, if no token came.
    pub first_token_s: f32,
    pub ended_s: f32,
    pub succeeded: bool,
}

/// A line of `series.jsonl`.
#[derive(Clone, Default, Serialize)]
pub struct Bin {
    pub start_s: f64,
    pub duration_s: f64,
    /// Of measured requests. These add up to the cell's total.
    pub output_tokens: f64,
    /// The same, where throughput counts those.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub input_tokens: Option<f64>,
    pub warmup_tokens: f64,
    /// All of these together.
    pub tokens_per_s: f64,
    pub in_flight: f64,
    /// The mean over the successful requests that ended in this bin, including warm-up requests.
    pub ttft_ms: Option<f64>,
    pub e2e_ms: Option<f64>,
    /// The requests that failed in this bin.
    pub failed: u64,
    pub running: Option<f64>,
    pub waiting: Option<f64>,
    pub kv_usage: Option<f64>,
    pub gpu_utilization: Option<f64>,
    pub power_w: Option<f64>,
}
