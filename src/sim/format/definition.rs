//! What the simulator needs to know of each API.

use crate::sim::batch::Advance;
use serde_json::Value;

/// What a reply's bytes are made from.
pub struct State {
    pub is_llama: bool,
    pub is_streamed: bool,
    pub wants_usage: bool,
    pub wants_running_counts: bool,
    /// The reply's id, which also determines its words.
    pub seed: u64,
    pub created: i64,
    pub input_tokens: u32,
    pub output_tokens: u32,
    pub reaches_limit: bool,
    pub progress: Advance,
}

impl State {
    pub fn is_finished(&self) -> bool {
        self.progress.produced == self.output_tokens
    }
}

/// One API's wire format. Every text argument is already JSON-escaped.
pub trait Format {
    /// The tokens of a request's prompt, if it has one.
    fn prompt(&self, request: &Value) -> Option<Vec<u32>>;
    fn limit(&self, request: &Value) -> Option<u64>;
    /// Whether the reply must continue to its limit.
    fn is_forced(&self, request: &Value, is_llama: bool) -> bool;

    /// The events before the first token.
    fn opening(&self, state: &State) -> String;
    /// The event that carries the text of some tokens. `count` is the number of the last of these tokens.
    fn tokens(&self, state: &State, text: &str, count: u32) -> String;
    fn ending(&self, state: &State, whole_text: &dyn Fn() -> String) -> String;
    /// A reply that is not streamed.
    fn whole(&self, state: &State, text: &str) -> String;
}

/// An event with its type in both the `event:` line and the JSON. `fields` is empty, or starts with a comma.
pub(super) fn typed_event(kind: &str, fields: &str) -> String {
    format!("event: {kind}\ndata: {{\"type\":\"{kind}\"{fields}}}\n\n")
}
