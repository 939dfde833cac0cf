//! A cell over time: `series.jsonl`, and the charts of the page.

use serde::Serialize;

#[derive(Clone, Default)]
pub struct Detail {
    pub series: Vec<Bin>,
    /// For the first requests: seconds to the send, the first token and the end, and success.
    pub timeline: Vec<(f32, f32, f32, bool)>,
}

/// A line of `series.jsonl`.
#[derive(Clone, Default, Serialize)]
pub struct Bin {
    pub start_s: f64,
    pub duration_s: f64,
    /// Of measured requests. These add up to the cell's total.
    pub output_tokens: f64,
    pub warmup_tokens: f64,
    /// Both together.
    pub tokens_per_s: f64,
    pub in_flight: f64,
    pub running: Option<f64>,
    pub waiting: Option<f64>,
    pub kv_usage: Option<f64>,
    pub gpu_utilization: Option<f64>,
    pub power_w: Option<f64>,
}
