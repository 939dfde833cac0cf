//! One response, built up from its bytes and their times. This is the token path: an ordinary
//! event allocates nothing.

mod blanks;
mod chunk;
mod counts;
mod outcome;

use super::event::Chunk;
use super::pattern::Pattern;
use super::pieces::{Channel, Source};
use super::statistics::Statistics;
use super::{fault, message, sse};
use crate::model::failure::{Failure, FailureKind};
use crate::model::text::shorten;
use crate::model::time::{MILLISECOND, Nanos};

/// Past this a reply is runaway output, and fails rather than exhaust the client's memory.
const MOST_EVENTS: usize = 1 << 21;
const LARGEST_TEXT: usize = 64 << 20;

/// How much of an error body, or of a body that is no event stream, is kept to show.
const LARGEST_ERROR: usize = 64 << 10;

/// The packets of one write arrive closer together than this.
const PAUSE: Nanos = MILLISECOND;

#[derive(Clone, Copy, Debug)]
pub struct TokenEvent {
    pub at: Nanos,
    /// The server's running count of output tokens; 0 where this event had none.
    pub count: u32,
    /// The length of the content once this event was added.
    pub content_end: u32,
}

#[derive(Clone, Copy, PartialEq)]
enum Framing {
    Unknown,
    Events,
    /// One JSON document.
    Whole,
}

/// In this order, the fields that every token touches share a few cache lines.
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
    pub events: Vec<TokenEvent>,
    pub content: String,
    pub reasoning: String,
    /// The names and arguments of tool calls, run together.
    pub calls: String,
    pub first_call: Option<Nanos>,
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    pub cached_tokens: Option<u32>,
    pub reasoning_tokens: Option<u32>,
    pub finish_reason: Option<String>,
    /// The body, if it is an error or not streamed; else what came before the first event.
    pub body: Vec<u8>,
    pub statistics: Box<Statistics>,
    total_tokens: Option<u32>,
    /// How many token events had come when `output_tokens` last changed.
    events_before_count: usize,
    /// The best place in which text has come so far.
    source: Source,
    /// Events with no text and no count, which may yet turn out to have been tokens.
    blanks: Vec<blanks::Blank>,
    /// How many of `events` had no text.
    textless_events: usize,
    /// Words that may be an error's, and how many token events had come before them.
    remark: Option<(String, usize)>,
    /// Pauses inside an event that began with a token's end, less other pauses inside an event.
    cuts: i32,
}

impl Reply {
    /// Reserves room for a reply of up to `tokens` tokens.
    pub fn new(tokens: Option<u32>) -> Self {
        let tokens = tokens.map_or(1024, |tokens| tokens.min(1 << 17) as usize) + 2;
        Self {
            status: 0,
            events: Vec::with_capacity(tokens),
            content: String::new(),
            reasoning: String::new(),
            calls: String::new(),
            first_call: None,
            input_tokens: None,
            output_tokens: None,
            cached_tokens: None,
            reasoning_tokens: None,
            finish_reason: None,
            latest: None,
            body: Vec::new(),
            statistics: Box::default(),
            total_tokens: None,
            events_before_count: 0,
            source: Source::Text,
            blanks: Vec::new(),
            textless_events: 0,
            remark: None,
            cuts: 0,
            framing: Framing::Unknown,
            parser: sse::Parser::default(),
            pattern: None,
            seen_event: false,
            done: false,
            failure: None,
        }
    }

    /// Whether the server has said `[DONE]`, after which only the body's end is to come.
    pub fn is_done(&self) -> bool {
        self.done
    }

    /// Whether the server has said, in either way, that the reply is over.
    pub fn has_finished(&self) -> bool {
        self.done || self.finish_reason.is_some()
    }

    /// Takes the next bytes of the body. Returns false when there is no use in reading more.
    pub fn feed(&mut self, bytes: &[u8], at: Nanos) -> bool {
        if self.done {
            if self.finish_reason.is_none() {
                self.take_events(bytes, at);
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
        } else if let Some(event) = self.parser.lone_event(bytes) {
            self.take_event(&event, at);
            true
        } else {
            if let Some(previous) = previous {
                self.note_pause(previous, at);
            }
            let fits = self.take_events(bytes, at);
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

    /// False if an event is too large.
    fn take_events(&mut self, bytes: &[u8], at: Nanos) -> bool {
        let mut parser = std::mem::take(&mut self.parser);
        let fits = parser.feed(bytes, |event| self.take_event(&event, at)).is_ok();
        self.parser = parser;
        fits
    }

    /// A buffer that fills passes on the end of one event together with the start of the next, and
    /// the rest only later. A slow link pauses inside events too, but mostly with none just ended.
    fn note_pause(&mut self, from: Nanos, until: Nanos) {
        if !self.parser.awaits_data() || until < from + PAUSE {
            return;
        }
        let follows_token = self.events.last().is_some_and(|event| from < event.at + PAUSE);
        self.cuts = self.cuts.saturating_add(if follows_token { 1 } else { -1 });
    }

    /// How often the stream was cut inside an event, as a buffer of a fixed size cuts it.
    pub fn block_ends(&self) -> u32 {
        self.cuts.try_into().unwrap_or(0)
    }

    /// When the first content outside reasoning, or the first tool call, arrived.
    pub fn answer_at(&self) -> Option<Nanos> {
        let content = &self.content;
        // A chat template may have opened the tag already, so the closing one is enough.
        let after_thinking = match content.find("</think>") {
            Some(close) => close + "</think>".len(),
            None if content.trim_start().starts_with("<think>") => content.len(),
            None => 0,
        };
        let start = content.len() - content[after_thinking..].trim_start().len();
        let text = (start < content.len()).then(|| {
            self.events
                .iter()
                .find(|event| event.content_end as usize > start)
                .map(|event| event.at)
                .or(self.latest)
        });
        text.flatten().into_iter().chain(self.first_call).min()
    }

    fn keep(&mut self, bytes: &[u8], most: usize) -> bool {
        let room = most.saturating_sub(self.body.len());
        self.body.extend_from_slice(&bytes[..bytes.len().min(room)]);
        bytes.len() <= room
    }

    fn fail(&mut self, kind: FailureKind, message: String) {
        self.failure.get_or_insert(Failure::new(kind, message));
    }

    fn take_event(&mut self, event: &sse::Event, at: Nanos) {
        self.seen_event = true;
        match event.data.trim_ascii() {
            _ if self.failure.is_some() || (self.done && self.finish_reason.is_some()) => {}
            data if event.is_error => self.fail(FailureKind::ErrorEvent, message::of_error(data)),
            // A gateway may close the stream first, and say why afterwards.
            data if self.done => self.take_complaint(data),
            b"[DONE]" => self.done = true,
            data => match self.pattern.and_then(|pattern| pattern.text(data)) {
                Some((channel, text)) => {
                    text.append_to(self.text_mut(channel));
                    self.add_event(at, 0);
                }
                None => self.take_json(data, at),
            },
        }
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
        let lossy;
        let text = match std::str::from_utf8(json) {
            Ok(text) => text,
            Err(_) => {
                lossy = String::from_utf8_lossy(json);
                &lossy
            }
        };
        if carries_nothing(text) {
            return;
        }
        let mut chunk = Chunk::default();
        if chunk.read(text).is_err() {
            self.take_complaint(json);
            let start = shorten(text, 200);
            let message = format!("an event is not a completion chunk: {start}");
            return self.fail(FailureKind::Malformed, message);
        }
        if chunk.is_suspect() {
            self.take_complaint(json);
        }
        if self.failure.is_none() {
            self.take_chunk(text, &chunk, at);
        }
    }

    fn take_complaint(&mut self, json: &[u8]) {
        match fault::find(json) {
            Some(fault::Complaint::Error(words)) => self.fail(FailureKind::ErrorEvent, words),
            Some(fault::Complaint::Remark(words)) => self.remark = Some((words, self.events.len())),
            None => {}
        }
    }

    fn add_event(&mut self, at: Nanos, count: u32) {
        self.events.push(TokenEvent { at, count, content_end: self.content.len() as u32 });
        if self.events.len() > MOST_EVENTS || self.text_bytes() > LARGEST_TEXT {
            self.fail(
                FailureKind::TooLarge,
                format!(
                    "the reply has over {MOST_EVENTS} events or {} MiB of text",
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

#[cfg(test)]
mod tests;
