//! The pieces of text in a choice, wherever the server has put them.

use super::choice::{Choice, Delta};
use crate::protocol::event::{Channel, Event, TextSource};
use crate::protocol::text::Text;
use serde::Deserialize;
use serde_json::value::RawValue;

/// The deepest nesting that is read. Mistral's reasoning is a list in a part in a list, and no real server
/// nests much deeper.
const MAX_DEPTH: u32 = 8;

/// One item of content that is sent as a list of parts.
#[derive(Default, Deserialize)]
#[serde(default)]
struct ContentPart<'a> {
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
    /// Gemini sets this to true on a part that is reasoning.
    thought: Option<bool>,
}

/// Adds the choice's text to the event. The text comes from the first of `delta`, `message` and `text` that
/// has any.
pub fn gather<'a>(choice: &Choice<'a>, event: &mut Event<'a>) {
    for (source, delta) in
        [(TextSource::Delta, &choice.delta), (TextSource::Message, &choice.message)]
    {
        if let Some(delta) = delta {
            PieceCollector(event).delta(delta);
        }
        if !event.pieces.is_empty() {
            event.source = source;
            return;
        }
    }
    event.source = TextSource::Bare;
    PieceCollector(event).value(choice.text, Channel::Content, 0);
}

struct PieceCollector<'e, 'a>(&'e mut Event<'a>);

impl<'a> PieceCollector<'_, 'a> {
    fn delta(&mut self, delta: &Delta<'a>) {
        self.value(delta.reasoning, Channel::Reasoning, 0);
        self.value(delta.content, Channel::Content, 0);
        let before = self.0.pieces.len();
        for function in delta.tool_calls.iter().flatten().flatten().filter_map(|call| call.function)
        {
            self.0.add(Channel::Calls, function.name);
            self.0.add(Channel::Calls, function.arguments);
        }
        if let Some(function) = delta.function_call
            && self.0.pieces.len() == before
        {
            self.0.add(Channel::Calls, function.name);
            self.0.add(Channel::Calls, function.arguments);
        }
    }

    fn value(&mut self, value: Option<&'a RawValue>, channel: Channel, depth: u32) {
        let Some(json) = value.map(RawValue::get) else { return };
        match json.as_bytes() {
            [b'"', .., b'"'] => self.0.add(channel, Text(&json[1..json.len() - 1])),
            // Some gateways decode a token that looks like a number.
            [b'-' | b'0'..=b'9', ..] => self.0.add(channel, Text(json)),
            [b'[', ..] if depth < MAX_DEPTH => {
                for item in serde_json::from_str::<Vec<_>>(json).unwrap_or_default() {
                    self.value(item, channel, depth + 1);
                }
            }
            [b'{', ..] if depth < MAX_DEPTH => {
                self.part(&serde_json::from_str(json).unwrap_or_default(), channel, depth + 1);
            }
            _ => {}
        }
    }

    /// A part with no text, such as an image or a citation, adds nothing.
    fn part(&mut self, part: &ContentPart<'a>, mut channel: Channel, depth: u32) {
        let is_reasoning = part.kind.0.contains("thinking")
            || part.kind.0.contains("reasoning")
            || part.thought == Some(true);
        if is_reasoning {
            channel = Channel::Reasoning;
        }
        // These fields are alternative names, so only the first field that holds text is read.
        let before = self.0.pieces.len();
        for value in [part.text, part.thinking, part.summary, part.content, part.refusal] {
            if self.0.pieces.len() == before {
                self.value(value, channel, depth);
            }
        }
    }
}
