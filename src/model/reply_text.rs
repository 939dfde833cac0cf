//! The text of a reply, and the part of it that is the answer.

use serde::{Deserialize, Serialize};

/// A server without a reasoning parser leaves the reasoning in the content, between this tag and `THINK_END`.
pub const THINK_START: &str = "<think>";
pub const THINK_END: &str = "</think>";

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct ReplyText {
    pub content: String,
    pub reasoning: String,
    pub tool_calls: String,
}

impl ReplyText {
    /// The whole text of the reply, without think tags. The text is the same with and without a reasoning
    /// parser.
    pub fn bare(&self) -> String {
        let (thought, content) = split_thought(&self.content);
        let thought = thought.trim_start().trim_start_matches(THINK_START);
        let reasoning = format!("{}{thought}", self.reasoning);
        let content = if self.has_reasoning() { content.trim_start() } else { content };
        let text = format!("{}{content}{}", reasoning.trim(), self.tool_calls);
        // A limit may have cut the last character in two.
        text.trim_end_matches(char::REPLACEMENT_CHARACTER).to_owned()
    }

    pub fn has_reasoning(&self) -> bool {
        !self.reasoning.is_empty() || split_thought(&self.content).1.len() < self.content.len()
    }
}

/// Every reply is searched several times, and `memmem` is much faster than `str::find`.
fn find_think_end(content: &str) -> Option<usize> {
    memchr::memmem::find(content.as_bytes(), THINK_END.as_bytes())
}

/// Splits a reply's content into reasoning and answer. A chat template may have opened the think tag already,
/// so the closing tag is enough.
pub fn split_thought(content: &str) -> (&str, &str) {
    match find_think_end(content) {
        Some(at) => (&content[..at], &content[at + THINK_END.len()..]),
        None if content.trim_start().starts_with(THINK_START) => (content, ""),
        None => ("", content),
    }
}
