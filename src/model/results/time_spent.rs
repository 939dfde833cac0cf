//! Where a request's time goes.

use schemars::JsonSchema;
use serde::Serialize;

/// Mean times over the measured requests that succeeded. `first_token_ms` and `decoding_ms` add up to the
/// mean E2E. Each of them is the sum of the two fields that follow it, when those fields are known.
#[derive(Clone, Copy, Debug, Default, Serialize, JsonSchema)]
pub struct TimeSpent {
    pub first_token_ms: f64,
    /// The wait for a slot, for other prompts, for the current step and for the network.
    pub queue_ms: Option<f64>,
    pub prefill_ms: Option<f64>,
    pub decoding_ms: f64,
    pub clean_ms: Option<f64>,
    /// The decoding time that was lost to other requests' prefill.
    pub stalled_ms: Option<f64>,
    /// The source of the split between queue and prefill: `server`, `counters` or `client`.
    pub prefill_source: Option<&'static str>,
    /// The mean number of other requests' prompt tokens that the server prefilled in one decoding step.
    pub prompt_tokens_per_step: Option<f64>,
    /// The part of `queue_ms` that the prefill of other requests explains.
    #[serde(skip)]
    pub others_prefill_ms: f64,
}

pub type Part = fn(TimeSpent) -> Option<f64>;

impl TimeSpent {
    /// The parts of a request's time, with their names. A part with "or" in its name has a value only when
    /// its two components cannot be separated.
    pub const PARTS: [(&str, Part); 6] = [
        ("queue", |time| time.queue_ms),
        ("own prefill", |time| time.prefill_ms),
        ("queue or prefill", |time| time.queue_ms.is_none().then_some(time.first_token_ms)),
        ("decoding", |time| time.clean_ms),
        ("prefill stalls", |time| time.stalled_ms),
        ("decoding or stalls", |time| time.clean_ms.is_none().then_some(time.decoding_ms)),
    ];

    /// Converts milliseconds to a share of a request's whole time.
    pub fn share(self, ms: f64) -> f64 {
        ms / (self.first_token_ms + self.decoding_ms)
    }
}
