//! One response, built up from its bytes and their times. This is the token path: an ordinary
//! event allocates nothing.

use super::event::{Chunk, Text};
use super::pattern::{Channel, Pattern};
use super::statistics::Statistics;
use super::{message, sse};
use crate::record::{Failure, FailureKind};
use crate::sys::clock::Nanos;

/// Past this a reply is runaway output, and fails rather than exhaust the client's memory.
const MOST_EVENTS: usize = 1 << 21;
const LARGEST_TEXT: usize = 64 << 20;

/// How much of an error body, or of a body that is no event stream, is kept to show.
const LARGEST_ERROR: usize = 64 << 10;

const NORMAL_FINISHES: [&str; 11] = [
    "stop",
    "length",
    "tool_calls",
    "function_call",
    "eos",
    "eos_token",
    "stop_sequence",
    "end_turn",
    "max_tokens",
    "model_length",
    "repetition",
];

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

    /// Takes the next bytes of the body. Returns false when there is no use in reading more.
    pub fn feed(&mut self, bytes: &[u8], at: Nanos) -> bool {
        if self.done {
            return self.failure.is_none();
        }
        self.latest = Some(at);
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
            let mut parser = std::mem::take(&mut self.parser);
            let fits = parser.feed(bytes, |event| self.take_event(&event, at)).is_ok();
            self.parser = parser;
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

    /// Judges the reply once no more will come. `cut` is why, unless the body ended cleanly.
    pub fn end(&mut self, cut: Option<Failure>) -> Result<(), Failure> {
        if self.status != 0 && !(200..300).contains(&self.status) {
            self.fail(FailureKind::Http, message::of_error(&self.body));
        } else if self.framing == Framing::Whole && cut.is_none() {
            let body = std::mem::take(&mut self.body);
            self.take_json(&body, self.latest.unwrap_or_default());
            self.body = body;
            // Its one arrival says nothing about when tokens were made.
            self.events.clear();
            self.done = true;
        }
        let has_output = !(self.events.is_empty()
            && self.content.is_empty()
            && self.reasoning.is_empty()
            && self.calls.is_empty());
        let failure = match (self.failure.take(), self.finish_reason.as_deref(), cut) {
            (Some(failure), ..) => failure,
            (None, Some(reason), _) if is_normal(reason) => return Ok(()),
            (None, Some(reason), _) => Failure::new(
                FailureKind::Aborted,
                format!("the server ended the reply with finish reason {reason}"),
            ),
            (None, None, _) if self.done && has_output => return Ok(()),
            (None, None, _) if self.done && self.framing == Framing::Events => {
                Failure::new(FailureKind::Truncated, "the reply had no output and no finish reason")
            }
            (None, None, Some(cut)) => cut,
            (None, None, None) if self.seen_event || self.body.is_empty() => Failure::new(
                FailureKind::Truncated,
                "the reply ended with no finish reason and no [DONE]",
            ),
            (None, None, None) => Failure::new(
                FailureKind::Malformed,
                format!("the reply is not a completion: {}", message::of_error(&self.body)),
            ),
        };
        Err(Failure { http_status: (self.status != 0).then_some(self.status), ..failure })
    }

    /// The tokens in each event, if the server kept a running count.
    pub fn event_tokens(&self) -> Option<Vec<u32>> {
        let counted = self.events.iter().filter(|event| event.count > 0).count();
        if counted * 2 <= self.events.len() {
            return None;
        }
        let mut before = 0;
        let rise = |event: &TokenEvent| {
            let rise = event.count.saturating_sub(before);
            before += rise;
            rise
        };
        let mut tokens: Vec<u32> = self.events.iter().map(rise).collect();
        *tokens.last_mut()? += self.output_tokens?.checked_sub(before)?;
        Some(tokens)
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

    /// The tokens before the answer, if the reply reasons, for servers that do not count them.
    pub fn reasoning_by_events(&self) -> Option<u32> {
        let reasons = !self.reasoning.is_empty()
            || self.content.contains("</think>")
            || self.content.trim_start().starts_with("<think>");
        let (answer, events) = (self.answer_at().unwrap_or(Nanos::MAX), self.events.len() as u64);
        let before = self.events.iter().take_while(|event| event.at < answer).count();
        let spread = || {
            (u64::from(self.output_tokens.unwrap_or(events as u32)) * before as u64 / events) as u32
        };
        (reasons && events > 0).then(|| {
            self.event_tokens().map_or_else(spread, |tokens| tokens[..before].iter().sum())
        })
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
            _ if self.done || self.failure.is_some() => {}
            data if event.is_error => self.fail(FailureKind::ErrorEvent, message::of_error(data)),
            b"[DONE]" => self.done = true,
            b"" => {}
            data => match self.pattern.and_then(|pattern| pattern.text(data)) {
                Some((channel, text)) => self.take_text(channel, text, at),
                None => self.take_json(data, at),
            },
        }
    }

    fn take_text(&mut self, channel: Channel, text: Text, at: Nanos) {
        text.append_to(match channel {
            Channel::Content => &mut self.content,
            Channel::Reasoning => &mut self.reasoning,
        });
        self.add_event(at, 0);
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
        match serde_json::from_str::<Chunk>(text) {
            Ok(chunk) if chunk.error.is_some() || chunk.object.0 == "error" => {
                self.fail(FailureKind::ErrorEvent, message::of_error(json))
            }
            Ok(chunk) => {
                self.take_chunk(&chunk, at);
                self.pattern = Pattern::of(text, &chunk).or(self.pattern);
            }
            Err(_) => self.fail(
                FailureKind::Malformed,
                format!("an event is not a completion chunk: {}", message::shorten(text, 200)),
            ),
        }
    }

    fn take_chunk(&mut self, chunk: &Chunk, at: Nanos) {
        let before = self.output_tokens;
        let running = self.take_counts(chunk);
        chunk.metrics.or(chunk.sglext).inspect(|json| self.statistics.take_extension(json.get()));
        let mut has_text = false;
        if let Some(choice) = &chunk.choices {
            let room = self.events.capacity();
            has_text |= append(choice.text, &mut self.content, room);
            if let Some(delta) = &choice.delta {
                has_text |= append(delta.content, &mut self.content, room);
                has_text |= append(delta.refusal, &mut self.content, room);
                // Some servers send the same reasoning under both keys.
                let reasoning = if delta.reasoning.is_empty() {
                    delta.reasoning_content
                } else {
                    delta.reasoning
                };
                has_text |= append(reasoning, &mut self.reasoning, room);
                let call = delta
                    .tool_calls
                    .as_ref()
                    .and_then(|call| call.function)
                    .or(delta.function_call)
                    .unwrap_or_default();
                if append(call.name, &mut self.calls, room)
                    | append(call.arguments, &mut self.calls, room)
                {
                    has_text = true;
                    self.first_call.get_or_insert(at);
                }
            }
            if !choice.finish_reason.is_empty()
                && self.finish_reason.as_deref().is_none_or(is_normal)
            {
                self.finish_reason = Some(message::shorten(choice.finish_reason.0, 60));
            }
        }
        // A total that appears only at the end is not a token arriving then.
        let in_mid_stream = chunk.choices.is_some() && self.finish_reason.is_none();
        let count_rose = running > before.unwrap_or(0) && (before.is_some() || in_mid_stream);
        if has_text || count_rose {
            self.add_event(at, running);
        }
    }

    fn add_event(&mut self, at: Nanos, count: u32) {
        self.events.push(TokenEvent { at, count, content_end: self.content.len() as u32 });
        if self.events.len() > MOST_EVENTS
            || self.content.len() + self.reasoning.len() + self.calls.len() > LARGEST_TEXT
        {
            self.fail(
                FailureKind::TooLarge,
                format!(
                    "the reply has over {MOST_EVENTS} events or {} MiB of text",
                    LARGEST_TEXT >> 20
                ),
            );
        }
    }

    /// Returns this chunk's count of output tokens, or 0.
    fn take_counts(&mut self, chunk: &Chunk) -> u32 {
        let mut running = None;
        if let Some(timings) = chunk.timings {
            self.statistics.take_timings(timings);
            running = count(timings.predicted_n);
            self.cached_tokens = count(timings.cache_n).or(self.cached_tokens);
            let input = count(timings.prompt_n)
                .map(|fresh| fresh.saturating_add(self.cached_tokens.unwrap_or(0)));
            self.input_tokens = self.input_tokens.or(input);
        }
        if let Some(usage) = &chunk.usage {
            // Gateways fill in zeros for counts that they do not have.
            running = usage
                .completion_tokens
                .filter(|&tokens| tokens > 0 || self.events.is_empty())
                .or(running);
            self.input_tokens =
                usage.prompt_tokens.filter(|&tokens| tokens > 0).or(self.input_tokens);
            self.cached_tokens = usage
                .prompt_tokens_details
                .and_then(|details| details.cached_tokens)
                .or(self.cached_tokens);
            self.reasoning_tokens = usage
                .completion_tokens_details
                .and_then(|details| details.reasoning_tokens)
                .or(self.reasoning_tokens);
        }
        self.output_tokens = running.or(self.output_tokens);
        running.unwrap_or(0)
    }
}

/// Adds text to a buffer, first reserving room for `tokens` tokens. Returns whether there was any.
fn append(text: Text, buffer: &mut String, tokens: usize) -> bool {
    const BYTES_PER_TOKEN: usize = 8;
    if text.is_empty() {
        return false;
    }
    if buffer.capacity() == 0 {
        buffer.reserve(tokens * BYTES_PER_TOKEN);
    }
    text.append_to(buffer);
    true
}

fn is_normal(finish_reason: &str) -> bool {
    NORMAL_FINISHES.iter().any(|normal| normal.eq_ignore_ascii_case(finish_reason))
}

fn count(signed: Option<i64>) -> Option<u32> {
    signed?.try_into().ok()
}

#[cfg(test)]
mod tests;
