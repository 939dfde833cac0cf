//! Adding a decoded event to a reply.

use super::Reply;
use super::outcome::is_normal;
use crate::model::text::shorten;
use crate::model::time::Nanos;
use crate::protocol::event::{Choice, Chunk, Text};
use crate::protocol::fault;
use crate::protocol::pattern::Pattern;
use crate::protocol::pieces::{self, Channel, Source};

/// The room reserved for each token's text.
const BYTES_PER_TOKEN: usize = 8;

/// The text that a choice added.
enum Added<'a> {
    Nothing,
    One(Channel, Text<'a>),
    Several,
}

impl Reply {
    /// `chunk` is what `json` decodes to.
    pub(super) fn take_chunk(&mut self, json: &str, chunk: &Chunk, at: Nanos) {
        let count_before = self.output_tokens;
        let count = self.take_counts(chunk);
        if let Some(extension) = chunk.extension {
            self.statistics.take_extension(extension.get());
        }
        let mut added = Added::Nothing;
        if let Some(choice) = &chunk.choice {
            added = self.take_text(choice, at);
            self.take_finish_reason(json, choice);
        }
        match added {
            Added::Nothing => self.take_textless(chunk, count_before, count, at),
            Added::One(channel, text) if channel != Channel::Calls && chunk.has_only_text() => {
                self.pattern = Pattern::of(json, channel, text).or(self.pattern);
                self.add_event(at, count);
            }
            _ => self.add_event(at, count),
        }
    }

    /// Reads the best source that has text. One that a better source has been seen beside is a copy.
    fn take_text<'a>(&mut self, choice: &Choice<'a>, at: Nanos) -> Added<'a> {
        let calls_before = self.calls.len();
        let mut added = Added::Nothing;
        for source in [Source::Delta, Source::Message, Source::Text] {
            if source < self.source {
                break;
            }
            added = match source {
                Source::Message => self.append_message(choice),
                _ => self.append(choice, source),
            };
            if !matches!(added, Added::Nothing) {
                if source > self.source {
                    self.source = source;
                    self.pattern = None;
                }
                break;
            }
        }
        if self.calls.len() > calls_before {
            self.first_call.get_or_insert(at);
        }
        added
    }

    fn append<'a>(&mut self, choice: &Choice<'a>, source: Source) -> Added<'a> {
        let room = self.events.capacity() * BYTES_PER_TOKEN;
        let mut added = Added::Nothing;
        pieces::for_each(choice, source, |channel, text| {
            let buffer = self.text_mut(channel);
            if buffer.capacity() == 0 {
                buffer.reserve(room);
            }
            text.append_to(buffer);
            added = match added {
                Added::Nothing => Added::One(channel, text),
                _ => Added::Several,
            };
        });
        added
    }

    /// In a stream a `message` may be the next piece, or all of the reply so far.
    fn append_message<'a>(&mut self, choice: &Choice<'a>) -> Added<'a> {
        let channels = [Channel::Content, Channel::Reasoning, Channel::Calls];
        let lengths = channels.map(|channel| self.text_mut(channel).len());
        let bytes_before = self.text_bytes();
        self.append(choice, Source::Message);
        for (channel, length) in channels.into_iter().zip(lengths) {
            let buffer = self.text_mut(channel);
            let (old, new) = buffer.split_at(length);
            // The very same text in mid-stream is more likely a repeated token.
            if new.starts_with(old) && (new != old || choice.finish_reason.is_some()) {
                buffer.drain(..length);
            }
        }
        if self.text_bytes() > bytes_before { Added::Several } else { Added::Nothing }
    }

    fn take_finish_reason(&mut self, json: &str, choice: &Choice) {
        let Some(reason) = choice.finish_reason else { return };
        if !self.finish_reason.as_deref().is_none_or(is_normal) {
            return;
        }
        self.finish_reason = Some(shorten(reason, 60));
        if !is_normal(reason)
            && let Some(cause) = fault::cause_of_finish(json, reason)
        {
            // The event itself may still be counted as a token.
            self.remark = Some((cause, self.events.len() + 1));
        }
    }

    /// An event with no text is a token if the server's running count rose with it. A total that
    /// appears only at the end is not a token arriving then.
    fn take_textless(&mut self, chunk: &Chunk, count_before: Option<u32>, count: u32, at: Nanos) {
        let in_mid_stream = chunk.choice.is_some() && self.finish_reason.is_none();
        let count_is_running = match self.events.last() {
            Some(latest) => self.keeps_up_with_events(latest.count),
            None => in_mid_stream || (chunk.choice.is_some() && count_before.is_some()),
        };
        if count_is_running && count > count_before.unwrap_or(0) {
            self.textless_events += 1;
            self.add_event(at, count);
            return;
        }
        let delta = chunk.choice.as_ref().and_then(|choice| choice.delta.as_ref());
        let only_opens =
            self.events.is_empty() && delta.is_some_and(|delta| !delta.role.is_empty());
        if in_mid_stream && count == 0 && !only_opens {
            self.add_blank(at);
        }
    }
}
