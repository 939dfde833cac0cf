//! The first pass over a cell's records. It collects the facts that must be known before any record can be
//! counted.

use super::engine::ClientTotals;
use crate::model::folder::CellFile;
use crate::model::record::{Phase, Record, Status};
use crate::model::results::distribution::ratio;
use std::ops::RangeInclusive;

/// After a request is cancelled, the server may generate its tokens this many times as fast, because the
/// batch empties.
const SPEEDUP_AFTER_CANCEL: f64 = 4.0;

#[derive(Default)]
pub struct FirstPass {
    /// The first send of any measured request.
    first_send: Option<u64>,
    /// The last end of any measured request.
    last_end: u64,
    /// The last end of any request.
    pub end: u64,
    pub totals: ClientTotals,
    /// This field and the next two are sums over the measured requests that succeeded.
    tokens: f64,
    events: f64,
    decoding_us: f64,
    /// Some reply showed that the chat template ends inside a think tag.
    replies_begin_thinking: bool,
    freed_after_us: Option<u64>,
    /// Whether any record says how much of its prompt was in an earlier prompt.
    pub has_reuse_counts: bool,
}

impl FirstPass {
    pub fn new(file: &CellFile) -> Self {
        Self { freed_after_us: file.freed_after_us, ..Self::default() }
    }

    pub fn add(&mut self, record: &Record) {
        self.has_reuse_counts |= record.requested.reusable_tokens.is_some();
        let Some(sent) = record.sent_us else { return };
        let tokens = record.output_tokens.unwrap_or(0);
        self.end = self.end.max(record.ended_us);
        self.replies_begin_thinking |= record.think_tag_unopened;
        if record.status == Status::Ok {
            self.totals.requests += 1;
            self.totals.output_limit += f64::from(tokens);
            if !record.tokens_estimated {
                self.totals.output_tokens += u64::from(tokens);
            }
        } else {
            let was_cancelled =
                record.phase == Phase::Cooldown || record.status == Status::Cancelled;
            self.totals.output_limit += self.most_generated_for(record);
            self.totals.cancelled += u64::from(was_cancelled && !record.events_us.is_empty());
        }
        if record.phase == Phase::Measure {
            self.first_send = Some(self.first_send.map_or(sent, |first| first.min(sent)));
            self.last_end = self.last_end.max(record.ended_us);
            if record.status == Status::Ok {
                self.tokens += f64::from(tokens);
                self.events += record.events_us.len() as f64;
                self.decoding_us += record.gaps_us().sum::<u64>() as f64;
            }
        }
    }

    /// The most tokens that the server can have generated for a request that did not finish.
    fn most_generated_for(&self, record: &Record) -> f64 {
        let limit = record.requested.output_tokens.map_or(f64::INFINITY, f64::from);
        let Some(freed_after_us) = self.freed_after_us else { return limit };
        // Cancelled requests are recorded last, after the requests that give the token rate.
        let Some(tokens_per_us) = ratio(self.tokens, self.decoding_us) else { return limit };
        let unseen =
            SPEEDUP_AFTER_CANCEL * tokens_per_us * freed_after_us as f64 + self.tokens_per_event();
        if record.status == Status::CutOff {
            let events = record.events_us.len() as f64;
            limit.min(
                (events * self.tokens_per_event()).max(record.counted_tokens().into()) + unseen,
            )
        } else {
            limit
        }
    }

    /// Marks a reply as all reasoning if replies begin inside a think tag, and this reply was stopped before
    /// it closed the tag. Such a reply contains no tag, so on its own it looks like an answer.
    pub fn correct(&self, record: &mut Record) {
        let was_stopped = record.reached_its_limit() || record.status == Status::CutOff;
        let showed_reasoning = record.think_tag_unopened || record.reasoning_tokens > Some(0);
        if self.replies_begin_thinking && was_stopped && !showed_reasoning {
            record.answer_us = None;
            record.reasoning_tokens = record.output_tokens;
        }
    }

    fn tokens_per_event(&self) -> f64 {
        ratio(self.tokens, self.events).unwrap_or(1.0)
    }

    /// The period from the first measured send to the end of the last measured request, in microseconds.
    pub fn measured(&self) -> RangeInclusive<u64> {
        self.first_send.unwrap_or(self.last_end)..=self.last_end
    }
}
