//! The pieces of text in a choice, wherever the server has put them.

use super::event::{Choice, Delta, Text};
use serde::Deserialize;
use serde_json::value::RawValue;

/// Mistral's reasoning is a list in a part in a list. Nothing real goes much deeper.
const DEEPEST: u32 = 8;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Channel {
    Content,
    Reasoning,
    /// The names and arguments of tool calls.
    Calls,
}

/// Where in a choice text can be, the best last. A server that fills several says the same in each.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub enum Source {
    Text,
    Message,
    Delta,
}

/// One of the parts that content may be a list of.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Part<'a> {
    #[serde(borrow, rename = "type")]
    kind: Text<'a>,
    #[serde(borrow)]
    text: Option<&'a RawValue>,
    #[serde(borrow)]
    content: Option<&'a RawValue>,
    #[serde(borrow)]
    refusal: Option<&'a RawValue>,
    #[serde(borrow)]
    thinking: Option<&'a RawValue>,
    #[serde(borrow)]
    summary: Option<&'a RawValue>,
    /// Gemini's mark on reasoning.
    thought: Option<bool>,
}

/// Calls `each` with every piece in one source, in order. None is empty.
pub fn for_each<'a>(choice: &Choice<'a>, source: Source, each: impl FnMut(Channel, Text<'a>)) {
    let mut walk = Walk { each, found: 0 };
    let delta = match source {
        Source::Text => return walk.value(choice.text, Channel::Content, 0),
        Source::Message => &choice.message,
        Source::Delta => &choice.delta,
    };
    if let Some(delta) = delta {
        walk.delta(delta);
    }
}

struct Walk<F> {
    each: F,
    found: usize,
}

impl<'a, F: FnMut(Channel, Text<'a>)> Walk<F> {
    fn delta(&mut self, delta: &Delta<'a>) {
        self.value(delta.reasoning, Channel::Reasoning, 0);
        self.value(delta.content, Channel::Content, 0);
        let before = self.found;
        for function in delta.tool_calls.iter().filter_map(|call| call.function) {
            self.piece(Channel::Calls, function.name);
            self.piece(Channel::Calls, function.arguments);
        }
        if let Some(function) = delta.function_call
            && self.found == before
        {
            self.piece(Channel::Calls, function.name);
            self.piece(Channel::Calls, function.arguments);
        }
    }

    fn value(&mut self, value: Option<&'a RawValue>, channel: Channel, depth: u32) {
        let Some(json) = value.map(RawValue::get) else { return };
        match json.as_bytes() {
            [b'"', .., b'"'] => self.piece(channel, Text(&json[1..json.len() - 1])),
            // Some gateways decode a token that looks like a number.
            [b'-' | b'0'..=b'9', ..] => self.piece(channel, Text(json)),
            [b'[', ..] if depth < DEEPEST => {
                for item in serde_json::from_str::<Vec<_>>(json).unwrap_or_default() {
                    self.value(item, channel, depth + 1);
                }
            }
            [b'{', ..] if depth < DEEPEST => {
                self.part(&serde_json::from_str(json).unwrap_or_default(), channel, depth + 1);
            }
            _ => {}
        }
    }

    /// A part with no text, such as an image or a citation, adds nothing.
    fn part(&mut self, part: &Part<'a>, mut channel: Channel, depth: u32) {
        let is_reasoning = part.kind.0.contains("thinking")
            || part.kind.0.contains("reasoning")
            || part.thought == Some(true);
        if is_reasoning {
            channel = Channel::Reasoning;
        }
        // These are names for one thing, so only the first that holds text is read.
        let before = self.found;
        for value in [part.text, part.thinking, part.summary, part.content, part.refusal] {
            if self.found == before {
                self.value(value, channel, depth);
            }
        }
    }

    fn piece(&mut self, channel: Channel, text: Text<'a>) {
        if !text.is_empty() {
            self.found += 1;
            (self.each)(channel, text);
        }
    }
}
