//! Adds a decoded event to a reply.

use super::Reply;
use crate::model::text::shorten;
use crate::model::time::Nanos;
use crate::protocol::event::{Carries, Channel, Event, Finish, Piece, TextSource};
use crate::protocol::fault;
use crate::protocol::pattern::Pattern;

/// The number of bytes reserved for each token's text.
const BYTES_PER_TOKEN: usize = 8;
/// A finish reason is a word or two. A longer one is cut to this many characters.
const LONGEST_REASON: usize = 60;

impl Reply {
    /// Adds `event`, which was decoded from `json`.
    pub(super) fn take_decoded(&mut self, json: &str, event: &Event, at: Nanos) {
        let count_before = self.output_tokens;
        let count = self.take_counts(event);
        if event.counts.is_some() || event.timings.is_some() {
            // The figures that the pattern assumes to be constant may have changed.
            self.pattern = None;
        }
        if let Some(extension) = event.extension {
            self.statistics.take_extension(extension.get());
        }
        let has_text = self.take_text(event, at);
        if event.opens_a_call {
            self.arguments_start = Some(self.calls.len());
        }
        if let Some(finish) = event.finish {
            self.finished_at.get_or_insert(at);
            self.take_finish(json, finish);
        }
        self.done |= event.is_last;
        self.has_sealed_reasoning |= event.seals_reasoning;
        if !has_text {
            return self.take_textless(event.carries, count_before, count, at);
        }
        self.pattern = Pattern::of(json, event).or(self.pattern);
        self.add_event(at, count);
    }

    /// Returns whether the event had any text that is new.
    fn take_text(&mut self, event: &Event, at: Nanos) -> bool {
        let is_repeated = event.repeats_arguments && self.arguments_start != Some(self.calls.len());
        if event.pieces.is_empty() || event.source < self.source || is_repeated {
            return false;
        }
        let bytes_before = self.text_bytes();
        let calls_before = self.calls.len();
        if event.source == TextSource::Message {
            self.append_message(event);
        } else {
            self.append(&event.pieces);
        }
        if self.text_bytes() == bytes_before {
            return false;
        }
        if event.source > self.source {
            self.source = event.source;
            self.pattern = None;
        }
        if self.calls.len() > calls_before {
            self.first_call.get_or_insert(at);
        }
        true
    }

    fn append(&mut self, pieces: &[Piece]) {
        let reserved_bytes = self.expected_events * BYTES_PER_TOKEN;
        for piece in pieces {
            let buffer = self.text_mut(piece.channel);
            if buffer.capacity() == 0 {
                buffer.reserve(reserved_bytes);
            }
            piece.text.append_to(buffer);
        }
    }

    /// Appends the text of a `message` field. Text that starts with the whole reply so far replaces the reply
    /// so far.
    fn append_message(&mut self, event: &Event) {
        let channels = [Channel::Content, Channel::Reasoning, Channel::Calls];
        let lengths = channels.map(|channel| self.text_mut(channel).len());
        self.append(&event.pieces);
        for (channel, length) in channels.into_iter().zip(lengths) {
            let buffer = self.text_mut(channel);
            let (old, new) = buffer.split_at(length);
            // Identical text in the middle of a stream is more likely to be a repeated token.
            if new.starts_with(old) && (new != old || event.finish.is_some()) {
                buffer.drain(..length);
            }
        }
    }

    /// Records a finish reason. A later reason replaces an earlier reason, unless the earlier reason was a
    /// failure.
    fn take_finish(&mut self, json: &str, finish: Finish) {
        if self.was_aborted {
            return;
        }
        self.finish_reason = Some(shorten(finish.reason, LONGEST_REASON));
        self.was_aborted = !finish.is_normal;
        if self.was_aborted
            && let Some(cause) = fault::cause_of_finish(json, finish.reason)
        {
            // The event itself may still be counted as a token.
            self.remark = Some((cause, self.events.len() + 1));
        }
    }

    /// Takes an event with no text. The event is a token if the server's running count rose with it. A total
    /// that appears only at the end does not mean that a token arrived at that time.
    fn take_textless(
        &mut self,
        carries: Carries,
        count_before: Option<u32>,
        count: u32,
        at: Nanos,
    ) {
        let in_mid_stream = carries != Carries::NoToken && self.finish_reason.is_none();
        let count_is_running = match self.events.last() {
            Some(latest) => self.keeps_up_with_events(latest.count),
            None => in_mid_stream || (carries != Carries::NoToken && count_before.is_some()),
        };
        if count_is_running && count > count_before.unwrap_or(0) {
            self.textless_events += 1;
            return self.add_event(at, count);
        }
        let only_opens = self.events.is_empty() && carries == Carries::Role;
        if in_mid_stream && count == 0 && !only_opens {
            self.add_blank(at);
        }
    }
}
