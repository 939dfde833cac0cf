//! One response, built from its bytes and their arrival times. This is the token path: an ordinary event
//! allocates nothing.

mod batch;
mod blanks;
pub mod counts;
mod decoded;
pub mod outcome;
mod tail;

use super::api::Api;
use super::counts::InputParts;
use super::event::{Channel, Event, TextSource};
use super::pattern::Pattern;
use super::spec::RequestSpec;
use super::statistics::Statistics;
use super::vector_filter::VectorFilter;
use super::{fault, message, sse};
use crate::model::failure::{Failure, FailureKind};
use crate::model::reply_text::{ReplyText, THINK_END, THINK_START, split_thought};
use crate::model::text::shorten;
use crate::model::time::{MILLISECOND, Nanos};
use std::borrow::Cow;
use xxhash_rust::xxh3::Xxh3;

/// A reply with more events or more bytes of text than these limits is runaway output. The reply fails so
/// that it cannot exhaust the client's memory.
const MAX_EVENTS: usize = 1 << 21;
const LARGEST_TEXT: usize = 64 << 20;

/// The most bytes that are kept, for display, of an error body or of a body that is not an event stream.
const LARGEST_ERROR: usize = 64 << 10;

/// Memory is reserved for this many tokens if a reply has no limit, and never for more than `MAX_RESERVED`.
const USUAL_TOKENS: u32 = 1024;
const MAX_RESERVED: u32 = 1 << 17;
/// A server may send one or two more events than tokens.
const SPARE_EVENTS: usize = 2;
/// How many characters of an unreadable event are quoted in the failure message.
const QUOTED_CHARACTERS: usize = 200;
/// The packets of one write arrive closer together than this.
const PAUSE: Nanos = MILLISECOND;

#[derive(Clone, Copy, Debug)]
pub struct TokenEvent {
    pub at: Nanos,
    /// The server's running count of output tokens; 0 where this event had none.
    pub count: u32,
    /// The content's length in bytes after this event was added.
    pub content_end: u32,
}

/// How a response's body is divided into JSON documents.
#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Unknown,
    Events,
    /// One JSON document.
    Whole,
    /// One JSON document with a result for each text of a batch.
    Results,
}

/// The state of one response. The field order is fixed so that the fields that every token touches share a
/// few cache lines.
#[repr(C)]
pub struct Reply {
    pub status: u16,
    framing: Framing,
    seen_event: bool,
    done: bool,
    /// When the latest bytes arrived.
    pub latest: Option<Nanos>,
    failure: Option<Failure>,
    parser: sse::Parser,
    pattern: Option<Pattern>,
    api: &'static Api,
    pub events: Vec<TokenEvent>,
    pub content: String,
    pub reasoning: String,
    /// The names and arguments of tool calls, concatenated.
    pub calls: String,
    pub output_tokens: Option<u32>,
    total_tokens: Option<u32>,
    /// How many token events had arrived when `output_tokens` last changed.
    events_before_count: usize,
    pub statistics: Box<Statistics>,
    /// Memory for this many events is reserved at the first token. By then, the memory of the stream's previous
    /// reply is usually free again.
    expected_events: usize,
    pub first_call: Option<Nanos>,
    /// The offset in `calls` where the latest call's arguments start. None if no event has opened a call.
    arguments_start: Option<usize>,
    pub input_tokens: Option<u32>,
    pub cached_tokens: Option<u32>,
    pub reasoning_tokens: Option<u32>,
    pub finish_reason: Option<String>,
    finished_at: Option<Nanos>,
    /// Whether the last event represents tokens that the server generated but did not send.
    has_silent_tail: bool,
    /// Whether the finish reason makes the reply a failure.
    was_aborted: bool,
    /// Whether the reply's error says that the server is busy.
    pub asks_to_wait: bool,
    /// Whether the reply had reasoning that the server may shorten or hide.
    has_sealed_reasoning: bool,
    /// The body of an error or of a reply that is not streamed. For a stream, the bytes before the first
    /// event.
    pub body: Vec<u8>,
    input_parts: InputParts,
    /// The most trusted field in which text has arrived so far.
    source: TextSource,
    /// Events with no text and no count. The end of the reply may show that they were tokens.
    blanks: Vec<Blank>,
    /// How many of `events` had no text.
    textless_events: usize,
    /// A message that may describe an error, and how many token events arrived before the message.
    remark: Option<(String, usize)>,
    /// The number of pauses inside an event that started just after a token, minus the number of other pauses
    /// inside an event.
    cuts: i32,
    /// The number of input texts. The reply must have a result for each text.
    inputs: u32,
    /// The length that the vectors must have, if it is known. After the reply has ended, their actual length.
    pub dimensions: Option<u32>,
    vector_filter: Box<VectorFilter>,
}

impl Reply {
    /// Creates a reply of up to `tokens` tokens.
    pub fn new(api: &'static Api, tokens: Option<u32>) -> Self {
        let tokens = tokens.unwrap_or(USUAL_TOKENS).min(MAX_RESERVED) as usize + SPARE_EVENTS;
        Self {
            api,
            status: 0,
            events: Vec::new(),
            expected_events: tokens,
            content: String::new(),
            reasoning: String::new(),
            calls: String::new(),
            first_call: None,
            arguments_start: None,
            input_tokens: None,
            output_tokens: None,
            cached_tokens: None,
            reasoning_tokens: None,
            finish_reason: None,
            finished_at: None,
            has_silent_tail: false,
            was_aborted: false,
            asks_to_wait: false,
            has_sealed_reasoning: false,
            latest: None,
            body: Vec::new(),
            statistics: Box::default(),
            total_tokens: None,
            input_parts: InputParts::default(),
            events_before_count: 0,
            source: TextSource::Bare,
            blanks: Vec::new(),
            textless_events: 0,
            remark: None,
            cuts: 0,
            inputs: 1,
            dimensions: None,
            vector_filter: Box::default(),
            framing: if api.pooling.is_some() { Framing::Results } else { Framing::Unknown },
            parser: sse::Parser::default(),
            pattern: None,
            seen_event: false,
            done: false,
            failure: None,
        }
    }

    /// Creates the reply to a batch of `inputs` texts.
    pub fn of_batch(api: &'static Api, inputs: u32, dimensions: Option<u32>) -> Self {
        Self { inputs, dimensions, ..Self::new(api, Some(0)) }
    }

    /// Creates the reply to a single request that is not part of a load.
    pub fn awaiting(api: &'static Api, spec: &RequestSpec, limit: u32) -> Self {
        match api.pooling {
            Some(_) => Self::of_batch(api, spec.prompt.batch().texts.len() as u32, None),
            None => Self::new(api, Some(limit)),
        }
    }

    /// Whether the server has sent its last event. Only the end of the body follows that event.
    pub fn is_done(&self) -> bool {
        self.done
    }

    /// Whether the server has ended the reply, with its last event or with a finish reason.
    pub fn has_finished(&self) -> bool {
        self.done || self.finish_reason.is_some()
    }

    /// Takes the next bytes of the body. Returns false if the caller should stop reading.
    pub fn feed(&mut self, bytes: &[u8], at: Nanos) -> bool {
        if self.done {
            if self.finish_reason.is_none() {
                self.take_frames(bytes, at);
            }
            return self.failure.is_none();
        }
        let previous = self.latest.replace(at);
        if !(200..300).contains(&self.status) {
            return self.keep(bytes, LARGEST_ERROR);
        }
        if self.framing == Framing::Unknown {
            self.framing = match bytes.trim_ascii_start().first() {
                None => Framing::Unknown,
                Some(b'{') => Framing::Whole,
                Some(_) => Framing::Events,
            };
        }
        let fits = if self.framing == Framing::Whole {
            self.keep(bytes, sse::LARGEST_EVENT)
        } else if self.framing == Framing::Results {
            self.vector_filter.feed(bytes, &mut self.body);
            self.body.len() <= sse::LARGEST_EVENT
        } else if let Some(event) = self.parser.lone_event(bytes) {
            self.take_frame(&event, at);
            true
        } else {
            if let Some(previous) = previous {
                self.note_pause(previous, at);
            }
            let fits = self.take_frames(bytes, at);
            if !self.seen_event {
                self.keep(bytes, LARGEST_ERROR);
            }
            fits
        };
        if !fits {
            self.fail(
                FailureKind::TooLarge,
                format!("an event is larger than {} MiB", sse::LARGEST_EVENT >> 20),
            );
        }
        self.failure.is_none()
    }

    /// Returns false if an event is too large.
    fn take_frames(&mut self, bytes: &[u8], at: Nanos) -> bool {
        let mut parser = std::mem::take(&mut self.parser);
        let fits = parser.feed(bytes, |event| self.take_frame(&event, at)).is_ok();
        self.parser = parser;
        fits
    }

    /// Counts a pause inside an event, to detect buffering. A full buffer forwards the end of one event
    /// together with the start of the next event, and forwards the rest later. A slow link also pauses inside
    /// events, but usually not just after an event has ended.
    fn note_pause(&mut self, from: Nanos, until: Nanos) {
        if !self.parser.awaits_data() || until < from + PAUSE {
            return;
        }
        let follows_token = self.events.last().is_some_and(|event| from < event.at + PAUSE);
        self.cuts = self.cuts.saturating_add(if follows_token { 1 } else { -1 });
    }

    /// How many times the stream was cut inside an event in the way that a fixed-size buffer cuts it.
    pub fn block_ends(&self) -> u32 {
        self.cuts.try_into().unwrap_or(0)
    }

    /// When the first content outside reasoning, or the first tool call, arrived.
    pub fn answer_at(&self) -> Option<Nanos> {
        self.first_text_of_answer().into_iter().chain(self.first_call).min()
    }

    fn first_text_of_answer(&self) -> Option<Nanos> {
        let answer = self.answer();
        if answer.is_empty() {
            return None;
        }
        let start = self.content.len() - answer.len();
        let first = self.events.iter().find(|event| event.content_end as usize > start);
        // A reply that was not streamed has no events.
        first.map(|event| event.at).or(self.latest)
    }

    fn opens_think_tag(&self) -> bool {
        self.content.trim_start().starts_with(THINK_START)
    }

    /// The reply's content after any reasoning.
    pub fn answer(&self) -> &str {
        split_thought(&self.content).1.trim_start()
    }

    /// The reply's content, or its reasoning if it has no content.
    pub fn last_text(&self) -> &str {
        if self.content.is_empty() { &self.reasoning } else { &self.content }
    }

    pub fn text(&self) -> ReplyText {
        ReplyText {
            content: self.content.clone(),
            reasoning: self.reasoning.clone(),
            tool_calls: self.calls.clone(),
        }
    }

    /// A hash of the reply's reasoning, content and tool calls together.
    pub fn hash(&self) -> String {
        let mut hash = Xxh3::new();
        for text in [&self.reasoning, &self.content, &self.calls] {
            hash.update(text.as_bytes());
        }
        format!("{:016x}", hash.digest())
    }

    /// Whether the content closes a think tag that it did not open. This shows that the chat template opened
    /// the tag.
    pub fn closes_unopened_think_tag(&self) -> bool {
        self.content.contains(THINK_END) && !self.opens_think_tag()
    }

    fn keep(&mut self, bytes: &[u8], limit: usize) -> bool {
        let remaining = limit.saturating_sub(self.body.len());
        self.body.extend_from_slice(&bytes[..bytes.len().min(remaining)]);
        bytes.len() <= remaining
    }

    fn fail(&mut self, kind: FailureKind, message: String) {
        self.failure.get_or_insert(Failure::new(kind, message));
    }

    fn take_frame(&mut self, frame: &sse::Frame, at: Nanos) {
        self.seen_event = true;
        if self.failure.is_some() || (self.done && self.finish_reason.is_some()) {
            return;
        }
        let data = frame.data.trim_ascii();
        if frame.is_error {
            self.take_error_frame(data);
        } else if self.done {
            // A gateway may close the stream first, and say why afterwards.
            self.take_complaint(data);
        } else if data == b"[DONE]" {
            self.done = true;
        } else if let Some((piece, running)) =
            self.pattern.as_ref().and_then(|known| known.read(data))
        {
            piece.text.append_to(self.text_mut(piece.channel));
            let count = self.take_running(&running);
            self.add_event(at, count);
        } else {
            self.take_json(data, at);
        }
    }

    /// Fails the reply. The API's decoder may know which part of the data holds the error's message.
    fn take_error_frame(&mut self, data: &[u8]) {
        let text = String::from_utf8_lossy(data);
        let mut event = Event::default();
        let _ = (self.api.decode)(&text, &mut event);
        let error = event.error.map_or(data, |error| error.get().as_bytes());
        self.take_error(error);
    }

    fn take_error(&mut self, error: &[u8]) {
        self.asks_to_wait = fault::asks_to_wait(error);
        self.fail(FailureKind::ErrorEvent, message::of_error(error));
    }

    fn text_mut(&mut self, channel: Channel) -> &mut String {
        match channel {
            Channel::Content => &mut self.content,
            Channel::Reasoning => &mut self.reasoning,
            Channel::Calls => &mut self.calls,
        }
    }

    /// The bytes of content, reasoning and tool calls together.
    pub fn text_bytes(&self) -> usize {
        self.content.len() + self.reasoning.len() + self.calls.len()
    }

    fn take_json(&mut self, json: &[u8], at: Nanos) {
        // Validating UTF-8 is much faster than a lossy conversion, and nearly every event is valid.
        let text =
            str::from_utf8(json).map_or_else(|_| String::from_utf8_lossy(json), Cow::Borrowed);
        let text = &*text;
        if carries_nothing(text) {
            return;
        }
        let mut event = Event::default();
        if (self.api.decode)(text, &mut event).is_err() {
            self.take_complaint(json);
            let start = shorten(text, QUOTED_CHARACTERS);
            let message = format!("an event is not a completion chunk: {start}");
            return self.fail(FailureKind::Malformed, message);
        }
        if let Some(error) = event.error {
            self.take_error(error.get().as_bytes());
        } else if event.is_first && !self.events.is_empty() {
            // This happens when a gateway retries on another server. The times would then mix two replies.
            self.fail(
                FailureKind::Malformed,
                "the reply restarted in the middle of the stream".to_owned(),
            );
        } else if event.is_suspect {
            self.take_complaint(json);
        }
        if self.failure.is_none() {
            self.take_decoded(text, &event, at);
        }
    }

    fn take_complaint(&mut self, json: &[u8]) {
        match fault::find(json) {
            Some(fault::Complaint::Error(error_text)) => {
                self.asks_to_wait = fault::asks_to_wait(json);
                self.fail(FailureKind::ErrorEvent, error_text);
            }
            Some(fault::Complaint::Remark(error_text)) => {
                self.remark = Some((error_text, self.events.len()))
            }
            None => {}
        }
    }

    fn add_event(&mut self, at: Nanos, count: u32) {
        if self.events.is_empty() {
            self.events.reserve_exact(self.expected_events);
        }
        self.events.push(TokenEvent { at, count, content_end: self.content.len() as u32 });
        if self.events.len() > MAX_EVENTS || self.text_bytes() > LARGEST_TEXT {
            self.fail(
                FailureKind::TooLarge,
                format!(
                    "the reply has over {MAX_EVENTS} events or {} MiB of text",
                    LARGEST_TEXT >> 20
                ),
            );
        }
    }
}

/// Whether an event's data is only there to keep the stream open.
fn carries_nothing(data: &str) -> bool {
    if data.starts_with('{') {
        return false;
    }
    let word = data.trim_matches('"');
    // A gateway may wrap the comments of the server behind it as data.
    matches!(word, "" | "null") || data.starts_with(':') || sse::is_keep_alive(word.as_bytes())
}

/// An event with no text and no count. `content_end` is the length of the content so far, in bytes.
#[derive(Clone, Copy)]
pub struct Blank {
    at: Nanos,
    events_before: u32,
    content_end: u32,
}

#[cfg(test)]
mod tests;
