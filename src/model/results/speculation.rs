//! Speculative decoding, by the same definitions on every engine.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Speculation {
    /// `requests` if the statistics came with each measured request, or `counters` if they came from the
    /// engine's metrics.
    pub source: &'static str,
    /// Accepted ÷ drafted.
    pub acceptance_rate: Option<f64>,
    /// 1 + accepted ÷ the steps that had a draft.
    pub acceptance_length: Option<f64>,
    /// For each draft position, the share of the draft steps in which the token at that position was
    /// accepted.
    pub acceptance_by_position: Vec<f64>,
    pub drafted_tokens: Option<f64>,
    pub accepted_tokens: f64,
    pub draft_steps: Option<f64>,
}
