//! Where a request's time goes.

use serde::Serialize;

/// Means over the measured requests that succeeded. The first token and the decoding add up to the
/// mean E2E, and each is the sum of the two that follow it, where those can be told.
#[derive(Clone, Copy, Debug, Default, Serialize)]
pub struct TimeSpent {
    pub first_token_ms: f64,
    /// For a slot, for other prompts, for the step in hand and for the network.
    pub queue_ms: Option<f64>,
    pub prefill_ms: Option<f64>,
    pub decoding_ms: f64,
    pub clean_ms: Option<f64>,
    /// By other requests' prefill.
    pub stalled_ms: Option<f64>,
    /// Who told the queue from the prefill: `server`, `counters` or `client`.
    pub prefill_source: Option<&'static str>,
    /// The other requests' prompt tokens that a step of decoding took in.
    pub prompt_tokens_per_step: Option<f64>,
    /// How much of the queue the prefill of other requests accounts for.
    #[serde(skip)]
    pub others_prefill_ms: f64,
}

pub type Part = fn(TimeSpent) -> Option<f64>;

impl TimeSpent {
    /// By their names. One with an "or" is there only where the two that it joins cannot be told apart.
    pub const PARTS: [(&str, Part); 6] = [
        ("queue", |time| time.queue_ms),
        ("own prefill", |time| time.prefill_ms),
        ("queue or prefill", |time| time.queue_ms.is_none().then_some(time.first_token_ms)),
        ("decoding", |time| time.clean_ms),
        ("prefill stalls", |time| time.stalled_ms),
        ("decoding or stalls", |time| time.clean_ms.is_none().then_some(time.decoding_ms)),
    ];

    /// Of a request's whole time.
    pub fn share(self, ms: f64) -> f64 {
        ms / (self.first_token_ms + self.decoding_ms)
    }
}
