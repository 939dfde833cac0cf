//! The content of one stream event, independent of the API. An event borrows from the read buffer.

use super::counts::{InputParts, TokenCounts};
use super::text::Text;
use serde::Deserialize;
use serde_json::value::RawValue;
use smallvec::SmallVec;

/// One event of a stream. A whole reply that was not streamed is also one event.
#[derive(Default)]
pub struct Event<'a> {
    pub carries: Carries,
    /// The event's non-empty pieces of text, in order. Reasoning, content and a tool call's name fit without
    /// an allocation.
    pub pieces: SmallVec<[Piece<'a>; 3]>,
    pub source: TextSource,
    pub finish: Option<Finish<'a>>,
    /// Whether the event names a tool call whose arguments come later.
    pub opens_a_call: bool,
    /// Whether the event's text is the complete arguments of the latest tool call. Earlier events may already
    /// have carried the arguments.
    pub repeats_arguments: bool,
    /// Whether the event starts a reply. No token may come before such an event.
    pub is_first: bool,
    /// Whether this is the reply's last event. Only the end of the body follows it.
    pub is_last: bool,
    /// The part of the event that describes an error. None if the event reports no error.
    pub error: Option<&'a RawValue>,
    pub counts: Option<TokenCounts>,
    pub input_parts: Option<InputParts>,
    /// For each vector or score in the event, the index of the input text that it belongs to.
    pub results: Vec<u32>,
    /// The length of each vector in the event. None if the event has no vectors.
    pub dimensions: Option<u32>,
    /// Whether the event ends reasoning that the server may have summarised or left out of the stream.
    pub seals_reasoning: bool,
    /// llama.cpp's timings for the request.
    pub timings: Option<Timings>,
    /// vLLM's and SGLang's figures for the request.
    pub extension: Option<&'a RawValue>,
    /// Whether [`super::fault`] should check the event for an error. An ordinary event is never suspect.
    pub is_suspect: bool,
}

/// Whether an event is of a type that carries tokens. Such an event may represent a token even if it has no
/// text.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Carries {
    /// The event is about the reply as a whole.
    #[default]
    NoToken,
    /// The event names the role, as the first event does before any token.
    Role,
    Tokens,
}

#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub channel: Channel,
    pub text: Text<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Channel {
    Content,
    Reasoning,
    /// The names and arguments of tool calls.
    Calls,
}

/// Where an event's text was found, from the least trusted field to the most trusted. A server that fills
/// several fields puts the same text in each. So after a reply has had text from one field, text from a less
/// trusted field is a copy.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum TextSource {
    /// The choice's own `text` field, which the completions API uses.
    Bare,
    /// The `message` field. Its text may be the next piece, or the whole reply so far.
    Message,
    #[default]
    Delta,
}

#[derive(Clone, Copy)]
pub struct Finish<'a> {
    /// The finish reason exactly as the server sent it.
    pub reason: &'a str,
    /// False if the reply ended early, which makes it a failure.
    pub is_normal: bool,
}

/// llama.cpp's timings. Counts are signed because llama.cpp sends -1 for a count that it does not have yet.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Timings {
    pub cache_n: Option<i64>,
    pub prompt_n: Option<i64>,
    pub prompt_ms: Option<f64>,
    pub predicted_n: Option<i64>,
    pub predicted_ms: Option<f64>,
    pub draft_n: Option<u32>,
    pub draft_n_accepted: Option<u32>,
}

impl<'a> Event<'a> {
    pub fn add(&mut self, channel: Channel, text: Text<'a>) {
        if !text.is_empty() {
            self.pieces.push(Piece { channel, text });
        }
    }

    /// The event's only piece of text. None unless the event changes nothing in a reply except its text and
    /// its counts.
    pub fn only_text(&self) -> Option<Piece<'a>> {
        let [piece] = self.pieces[..] else { return None };
        let says_more = self.is_last
            || self.seals_reasoning
            || self.input_parts.is_some()
            || self.extension.is_some()
            || self.finish.is_some();
        let is_plain = piece.channel != Channel::Calls && self.source != TextSource::Message;
        (is_plain && !says_more).then_some(piece)
    }
}
