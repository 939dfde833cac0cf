//! What became of the requests that the client hung up on.

use serde::Serialize;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Cancellation {
    /// Of the measured requests.
    pub before_first_token: u64,
    pub after_first_token: u64,
    /// Whether the server stopped work on them. Null if that is inconclusive.
    pub freed: Option<bool>,
    /// What shows that. Null if nothing does.
    pub evidence: Option<Evidence>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(tag = "source", rename_all = "snake_case")]
pub enum Evidence {
    /// The tokens that the replies had still to come, and those that the server counted and no
    /// request received.
    Metrics { tokens_left: f64, tokens_made: f64 },
}
