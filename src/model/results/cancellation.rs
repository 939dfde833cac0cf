//! What became of the requests that the client hung up on.

use serde::Serialize;

#[derive(Clone, Copy, Default, Serialize)]
pub struct Cancellation {
    /// Of the measured requests.
    pub before_first_token: u64,
    pub after_first_token: u64,
    /// Whether the server stopped work on them. Null if that cannot be told.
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
    /// What a stream that is read adds to a step, and what one adds that was hung up on and would
    /// not have ended yet. The first is null if the number of streams hardly changed.
    Steps { stream_ms: Option<f64>, cancelled_ms: f64 },
    /// The server has this many slots, and other requests were seen to have them all.
    Slots { slots: u64 },
}
