//! What one event of a stream says, in no API's spelling. It borrows from the read buffer.

use super::counts::{InputParts, TokenCounts};
use super::text::Text;
use serde::Deserialize;
use serde_json::value::RawValue;
use smallvec::SmallVec;

/// A whole reply that was not streamed is one event too.
#[derive(Default)]
pub struct Event<'a> {
    pub carries: Carries,
    /// In order, and none empty. Reasoning, content and a call's name fit without allocating.
    pub pieces: SmallVec<[Piece<'a>; 3]>,
    pub source: TextSource,
    pub finish: Option<Finish<'a>>,
    /// It names a tool call, whose arguments are still to come.
    pub opens_a_call: bool,
    /// Its text is all of the latest call's arguments, which earlier events may have had already.
    pub repeats_arguments: bool,
    /// It starts a reply, so no token may have come before it.
    pub is_first: bool,
    /// Nothing but the end of the body follows it.
    pub is_last: bool,
    /// The part of it that says what went wrong, if it reports an error.
    pub error: Option<&'a RawValue>,
    pub counts: Option<TokenCounts>,
    pub input_parts: Option<InputParts>,
    /// For each vector or score in it, the place of the text that it is for.
    pub results: Vec<u32>,
    /// The length of each vector in it.
    pub dimensions: Option<u32>,
    /// It closes reasoning of which the stream may have had only a summary, or nothing.
    pub seals_reasoning: bool,
    /// llama.cpp's.
    pub timings: Option<Timings>,
    /// vLLM's and SGLang's figures for the request.
    pub extension: Option<&'a RawValue>,
    /// Whether [`super::fault`] should look at it. An ordinary event is never suspect.
    pub is_suspect: bool,
}

/// Whether an event is of the sort that carries tokens. With no text it may still stand for one.
#[derive(Clone, Copy, Default, PartialEq)]
pub enum Carries {
    /// It is about the reply as a whole.
    #[default]
    NoToken,
    /// It says who speaks, as the first one does before any token.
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

/// Where in an event its text was, the most trusted last. A server that fills several places says
/// the same in each, so once a reply has had text from one, that from a lesser is a copy.
#[derive(Clone, Copy, Default, PartialEq, PartialOrd)]
pub enum TextSource {
    /// Beside the place for a message, as completions have it.
    Bare,
    /// It may be the next piece, or all of the reply so far.
    Message,
    #[default]
    Delta,
}

#[derive(Clone, Copy)]
pub struct Finish<'a> {
    /// In the server's words.
    pub reason: &'a str,
    /// Otherwise the reply was ended before its time, and has failed.
    pub is_normal: bool,
}

/// Counts are signed because llama.cpp gives -1 for those it does not have yet.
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

    /// Its one piece of text, if reading it changes nothing else about a reply but its counts.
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
