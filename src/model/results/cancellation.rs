//! What happened to the requests that the client cancelled.

use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct Cancellation {
    /// The number of measured requests that were cancelled before their first token.
    pub before_first_token: u64,
    pub after_first_token: u64,
    /// Whether the server stopped work on the cancelled requests. None if the evidence is inconclusive.
    pub freed: Option<bool>,
    /// The evidence for `freed`. None if there is no evidence.
    pub evidence: Option<Evidence>,
}

/// The source that shows whether the server stopped work on cancelled requests.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(tag = "source", rename_all = "snake_case")]
pub enum Evidence {
    /// `tokens_left` is the number of tokens that the cancelled replies had not yet delivered. `tokens_made`
    /// is the number of tokens that the server counted and no request received.
    Metrics { tokens_left: f64, tokens_made: f64 },
}
