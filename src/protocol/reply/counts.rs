//! The server's token counts, and how they relate to the events that arrived.

use super::Reply;
use crate::model::record::Unseen;
use crate::model::reply_text::THINK_END;
use crate::model::time::Nanos;
use crate::protocol::counts::TokenCounts;
use crate::protocol::event::{Event, Timings};
use crate::protocol::pattern::Running;

/// The tags and headers around reasoning are counted but not shown. They take fewer tokens than this.
const MAX_MARKUP_TOKENS: usize = 16;

/// The typical number of bytes per token. It gives an estimate for a reply that has neither a stream nor a
/// count.
pub const BYTES_PER_TOKEN: usize = 4;

/// A count is impossible if it exceeds, by this factor, both the limit and what the reply shows.
const IMPOSSIBLE_FACTOR: usize = 2;

impl Reply {
    /// Whether the server's output count is far too high. A server that only ignores the limit still sends
    /// enough events or text to explain its count.
    pub fn has_impossible_count(&self, limit: Option<u32>) -> bool {
        let Some((limit, counted)) = limit.zip(self.output_tokens) else { return false };
        let shown = self.events.len().max(self.text_bytes() / BYTES_PER_TOKEN);
        let allowed = shown.max(limit as usize) + self.reasoning_tokens.unwrap_or(0) as usize;
        counted as usize > IMPOSSIBLE_FACTOR * allowed + MAX_MARKUP_TOKENS
    }

    pub fn forget_output_count(&mut self) {
        self.output_tokens = None;
    }

    /// Whether the server indicates that the model reasoned, whether or not it sent the reasoning.
    pub fn may_hide_reasoning(&self) -> bool {
        let shown = self.input_tokens.unwrap_or(0).saturating_add(self.output_tokens.unwrap_or(0));
        self.has_sealed_reasoning
            || self.reasoning_tokens > Some(0)
            || self.total_tokens > Some(shown)
    }

    /// Takes an event's counts. Returns the event's running count of output tokens, or 0 if it has none.
    pub(super) fn take_counts(&mut self, event: &Event) -> u32 {
        let by_timings = event.timings.and_then(|timings| self.take_timings(timings));
        let by_usage = event.counts.and_then(|usage| self.take_usage(usage));
        if let Some(parts) = event.input_parts
            && parts.total() > 0
        {
            self.input_parts = parts.or(self.input_parts);
            self.input_tokens = Some(self.input_parts.total());
            self.cached_tokens = self.input_parts.read_from_cache;
        }
        self.take_output_count(by_usage.or(by_timings))
    }

    /// Like [`Self::take_counts`], for an event that matched a pattern.
    pub(super) fn take_running(&mut self, running: &Running) -> u32 {
        if running.predicted.is_some() {
            self.statistics.take_running(running);
        }
        self.total_tokens = running.total.max(self.total_tokens);
        self.take_output_count(running.output.filter(|&tokens| tokens > 0).or(running.predicted))
    }

    fn take_output_count(&mut self, running: Option<u32>) -> u32 {
        if running.is_some() && running != self.output_tokens {
            self.output_tokens = running;
            self.events_before_count = self.events.len();
        }
        running.unwrap_or(0)
    }

    /// Takes llama.cpp's timings. Returns their count of output tokens.
    fn take_timings(&mut self, timings: Timings) -> Option<u32> {
        self.statistics.take_timings(timings);
        self.cached_tokens = count(timings.cache_n).or(self.cached_tokens);
        let cached = self.cached_tokens.unwrap_or(0);
        let input = count(timings.prompt_n).map(|fresh| fresh.saturating_add(cached));
        self.input_tokens = self.input_tokens.or(input);
        count(timings.predicted_n)
    }

    /// Takes a usage object, and returns its count of output tokens. Gateways send zeros for counts that they
    /// do not have, so a zero never replaces an earlier count.
    fn take_usage(&mut self, usage: TokenCounts) -> Option<u32> {
        self.input_tokens = usage.input.filter(|&tokens| tokens > 0).or(self.input_tokens);
        self.total_tokens = usage.total.max(self.total_tokens);
        self.cached_tokens = usage.cached.max(self.cached_tokens);
        self.reasoning_tokens = usage.reasoning.max(self.reasoning_tokens);
        let is_first = self.events.is_empty() && self.output_tokens.is_none();
        usage.output.filter(|&tokens| tokens > 0 || is_first)
    }

    /// Discards an output count that covers only part of the reply. That is a count sent at the start of the
    /// reply, as Anthropic does, or a count of one event's own tokens. A true total can also be below the
    /// number of events, if a gateway splits tokens, but a total arrives at the end.
    pub(super) fn drop_partial_count(&mut self) {
        let Some(output) = self.output_tokens else { return };
        let counted = output.saturating_add(self.reasoning_tokens.unwrap_or(0)) as usize;
        let is_early = self.events_before_count + 1 < self.events.len();
        let is_of_one_event = self.events.last().is_some_and(|last| last.count == output)
            && self.most_events_have_counts();
        if counted < self.events.len() && (is_early || is_of_one_event) {
            self.output_tokens = None;
        }
    }

    /// Whether the server counted any generated token. Gemini counts its reasoning only in the total.
    pub(super) fn counted_any(&self) -> bool {
        self.output_tokens > Some(0)
            || self.reasoning_tokens > Some(0)
            || (self.input_tokens.is_some() && self.total_tokens > self.input_tokens)
    }

    /// The number of tokens in each event. None unless the server sent a running count.
    pub fn event_tokens(&self) -> Option<Vec<u32>> {
        if !self.has_running_count() {
            return None;
        }
        let mut before = 0;
        let mut tokens = Vec::with_capacity(self.events.len());
        for event in &self.events {
            tokens.push(event.count.saturating_sub(before));
            before = before.max(event.count);
        }
        *tokens.last_mut()? += self.output_tokens?.checked_sub(before)?;
        Some(tokens)
    }

    fn has_running_count(&self) -> bool {
        let highest = self.events.iter().map(|event| event.count).max().unwrap_or(0);
        self.most_events_have_counts() && self.keeps_up_with_events(highest)
    }

    /// Whether `count` is more than half the number of events. That is true of a running count. It soon
    /// becomes false for a count of one event's own tokens.
    pub(super) fn keeps_up_with_events(&self, count: u32) -> bool {
        count as usize * 2 > self.events.len()
    }

    fn most_events_have_counts(&self) -> bool {
        self.events.iter().filter(|event| event.count > 0).count() * 2 > self.events.len()
    }

    fn shows_reasoning(&self) -> bool {
        !self.reasoning.is_empty() || self.content.contains(THINK_END) || self.opens_think_tag()
    }

    /// Estimates the number of tokens before the answer, for servers that do not count reasoning tokens. None
    /// if the reply has no events or shows no reasoning.
    pub fn reasoning_by_events(&self) -> Option<u32> {
        if self.events.is_empty() || !self.shows_reasoning() {
            return None;
        }
        let answer = self.answer_at().unwrap_or(Nanos::MAX);
        let before = self.events.iter().take_while(|event| event.at < answer).count();
        if let Some(tokens) = self.event_tokens() {
            return Some(tokens[..before].iter().sum());
        }
        let events = self.events.len() as u64;
        let tokens = self.output_tokens.map_or(events, u64::from);
        Some((tokens * before as u64 / events) as u32)
    }

    /// The reasoning tokens that are included in the output count. OpenAI includes them. Gemini and xAI count
    /// them separately, which is visible in the total, or in how few tokens would be left for the events.
    fn reasoning_within_output(&self) -> u32 {
        let reasoning = self.reasoning_tokens.unwrap_or(0);
        let output = self.output_tokens.unwrap_or(0);
        let sum = self.input_tokens.unwrap_or(0).saturating_add(output).saturating_add(reasoning);
        let is_separate = self.input_tokens.is_some() && self.total_tokens >= Some(sum);
        if is_separate || reasoning > output { 0 } else { reasoning }
    }

    /// The number of output tokens that were reasoning, if the server sent none of that reasoning. Otherwise
    /// 0.
    pub fn unstreamed_tokens(&self) -> u32 {
        let reasoning = self.reasoning_within_output();
        if reasoning == 0 || self.events.is_empty() || self.shows_reasoning() {
            return 0;
        }
        let answer_tokens = (self.output_tokens.unwrap_or(0) - reasoning) as usize;
        let events_with_text = self.events.len() - self.textless_events;
        if answer_tokens < events_with_text { 0 } else { reasoning }
    }

    /// The number of counted tokens that events carried. None if the server counted no output tokens.
    pub(super) fn streamed_tokens(&self) -> Option<u32> {
        let counted = self.output_tokens.filter(|&tokens| tokens > 0)?;
        Some(counted - self.unstreamed_tokens())
    }

    pub(super) fn characters(&self) -> usize {
        [&self.content, &self.reasoning, &self.calls].iter().map(|text| text.chars().count()).sum()
    }

    /// What the events cannot show because the server generated tokens without sending events for them. None
    /// if nothing is known to be missing.
    pub fn unseen(&self) -> Option<Unseen> {
        if self.has_silent_tail {
            return Some(Unseen::Tail);
        }
        // The count includes the end-of-text token, which has no event.
        let tokens = self.streamed_tokens()? as usize - 1;
        if self.events.is_empty() || tokens <= self.events.len() {
            return None;
        }
        if self.hides_unknown_share(tokens) && !self.has_running_count() {
            return Some(Unseen::Tokens);
        }
        let characters = self.characters();
        let splits_characters = characters < tokens && characters < self.text_bytes();
        let sends_every_step = self.textless_events > 1;
        (splits_characters && !sends_every_step).then_some(Unseen::Steps)
    }

    /// Whether an unknown number of `tokens` were reasoning that was not sent. A token has at least one byte,
    /// so text with fewer bytes than tokens is a summary.
    fn hides_unknown_share(&self, tokens: usize) -> bool {
        if self.has_sealed_reasoning && self.reasoning_tokens.is_none() {
            return self.reasoning.is_empty() || tokens > self.text_bytes() + MAX_MARKUP_TOKENS;
        }
        !self.reasoning.is_empty()
            && self.reasoning_within_output() as usize > self.reasoning.len() + MAX_MARKUP_TOKENS
    }
}

fn count(signed: Option<i64>) -> Option<u32> {
    signed?.try_into().ok()
}
