//! Figures of a single request.

use super::{Record, Status, Unseen};
use crate::model::results::detail::Bar;
use crate::model::time::ms_of_micros;

/// The gap before an event. If two gaps are equally long, the later gap ranks higher.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct RankedGap {
    length_us: u64,
    event: usize,
}

/// One of the engine's steps, as a stream shows it.
#[derive(Clone, Copy)]
pub struct Step {
    /// When the step's first event arrived, measured from `sent_us`.
    pub at_us: u64,
    /// The time since the previous step.
    pub time_us: u64,
    pub tokens: f64,
}

impl Record {
    pub fn ttft_us(&self) -> Option<u64> {
        self.events_us.first().copied()
    }

    /// The time from `sent_us` to the last token event, or to the reply's end if the reply was not streamed.
    pub fn e2e_us(&self) -> Option<u64> {
        let whole = self.sent_us.map(|sent| self.ended_us.saturating_sub(sent));
        self.events_us.last().copied().or(whole)
    }

    /// The request's bar in the timeline chart. None if the request was never sent.
    pub fn bar(&self) -> Option<Bar> {
        let seconds = |us: u64| us as f32 / 1e6;
        let sent_us = self.sent_us?;
        let first_us = self.ttft_us().map_or(self.ended_us, |ttft| sent_us.saturating_add(ttft));
        Some(Bar {
            sent_s: seconds(sent_us),
            first_token_s: seconds(first_us),
            ended_s: seconds(self.ended_us),
            succeeded: self.status == Status::Ok,
        })
    }

    /// The record, if the request succeeded. Use this for a figure that a cut-off request does not have.
    pub fn if_finished(&self) -> Option<&Self> {
        (self.status == Status::Ok).then_some(self)
    }

    /// Converts a time since the send to milliseconds since the planned time. The result includes any wait in
    /// the client, for a slot or for another reason.
    pub fn ms_from_planned(&self, from_sent_us: u64) -> f64 {
        let wait_us = self.sent_us.unwrap_or(self.ended_us).saturating_sub(self.planned_us);
        ms_of_micros(from_sent_us.saturating_add(wait_us))
    }

    /// The time from the first token event to the last token event.
    pub(super) fn decode_us(&self) -> u64 {
        match self.events_us[..] {
            [first, .., last] => last.saturating_sub(first),
            _ => 0,
        }
    }

    /// The output tokens that events carried.
    pub(super) fn streamed_tokens(&self) -> u32 {
        self.output_tokens.unwrap_or(0).saturating_sub(self.unstreamed_tokens)
    }

    /// The tokens that came after the first event.
    pub fn later_tokens(&self) -> u32 {
        match self.event_tokens.as_deref() {
            Some(&[first, ..]) => self.output_tokens.unwrap_or(0).saturating_sub(first.max(1)),
            _ => self.streamed_tokens().saturating_sub(1),
        }
    }

    pub fn tpot_ms(&self) -> Option<f64> {
        let decode_us = self.decode_us();
        let tokens = self.later_tokens();
        let tokens_are_unseen = self.unseen == Some(Unseen::Tokens);
        if decode_us == 0 || tokens == 0 || tokens_are_unseen || self.is_buffered() {
            return None;
        }
        Some(ms_of_micros(decode_us) / f64::from(tokens))
    }

    /// The times between the token events. A silent tail is excluded, because the server generated tokens
    /// during it.
    pub fn gaps_us(&self) -> impl Iterator<Item = u64> + '_ {
        let sent = self.events_us.len().saturating_sub(self.has_silent_tail().into());
        self.events_us[..sent].windows(2).map(|pair| pair[1].saturating_sub(pair[0]))
    }

    pub fn has_silent_tail(&self) -> bool {
        self.unseen == Some(Unseen::Tail)
    }

    /// The number of tokens in each event. Without per-event counts, the first event gets one token plus any
    /// tokens that were never streamed, and the later events share the rest of `total`.
    pub fn tokens_by_event(&self, total: f64) -> impl Iterator<Item = f64> + '_ {
        let events = self.events_us.len();
        let with_first = 1.0 + f64::from(self.unstreamed_tokens);
        let first = if events == 1 { total } else { total.min(with_first) };
        let share = (total - first) / events.saturating_sub(1) as f64;
        (0..events).map(move |event| match &self.event_tokens {
            Some(tokens) => tokens.get(event).copied().unwrap_or(0).into(),
            None if event == 0 => first,
            None if self.has_silent_tail() => {
                let gap_us = self.events_us[event].saturating_sub(self.events_us[event - 1]);
                (total - first) * gap_us as f64 / self.decode_us().max(1) as f64
            }
            None => share,
        })
    }

    /// Calls `step` with each engine step after the first token.
    ///
    /// Usually each event is one step. llama.cpp sends a step as a burst of events, and reports the number of
    /// steps. For llama.cpp, the longest gaps are therefore the boundaries between steps.
    pub fn for_each_step(&self, step: impl FnMut(Step)) {
        let gaps = self.events_us.len().saturating_sub(1);
        match self.server.steps.map(|steps| steps as usize) {
            Some(steps) if (1..gaps).contains(&steps) => self.for_each_burst(steps, step),
            _ => self.for_each_later_event(step),
        }
    }

    fn for_each_later_event(&self, mut step: impl FnMut(Step)) {
        let later = self.events_us.iter().skip(1).zip(self.gaps_us());
        for ((&at_us, time_us), tokens) in later.zip(self.tokens_by_later_event()) {
            // An event without a token is the second event of a step, or belongs to a hidden step.
            if tokens > 0.0 {
                step(Step { at_us, time_us, tokens });
            }
        }
    }

    /// Splits the events after the first event into `steps` bursts, at the longest gaps.
    fn for_each_burst(&self, steps: usize, mut step: impl FnMut(Step)) {
        let mut gaps: Vec<RankedGap> = self.ranked_gaps().collect();
        let gaps_within_bursts = gaps.len() - steps;
        let (_, &mut shortest_between, _) = gaps.select_nth_unstable(gaps_within_bursts);

        let mut burst: Option<Step> = None;
        let mut burst_start = self.events_us[0];
        for (gap, tokens) in self.ranked_gaps().zip(self.tokens_by_later_event()) {
            if gap >= shortest_between {
                if let Some(ended) = burst {
                    step(ended);
                }
                let at_us = self.events_us[gap.event];
                let time_us = at_us.saturating_sub(burst_start);
                burst = Some(Step { at_us, time_us, tokens: 0.0 });
                burst_start = at_us;
            }
            if let Some(burst) = &mut burst {
                burst.tokens += tokens;
            }
        }
        if let Some(last) = burst {
            step(last);
        }
    }

    fn ranked_gaps(&self) -> impl Iterator<Item = RankedGap> + '_ {
        self.gaps_us().zip(1..).map(|(gap, event)| {
            // The first token is a step by itself, even if it was read together with the next.
            let length_us = if event == 1 { u64::MAX } else { gap };
            RankedGap { length_us, event }
        })
    }

    fn tokens_by_later_event(&self) -> impl Iterator<Item = f64> + '_ {
        self.tokens_by_event(self.output_tokens.unwrap_or(0).into()).skip(1)
    }

    /// Uncached input tokens per second. If the server reports no cached tokens, `depth` tokens count as
    /// cached.
    pub fn prefill_rate(&self, depth: u32) -> Option<f64> {
        let hides_tokens = self.unstreamed_tokens > 0 || self.unseen == Some(Unseen::Tokens);
        let ms = match self.server.prefill_ms {
            Some(ms) => ms,
            // The wait for the first event also included decoding.
            None if hides_tokens || self.is_buffered() => return None,
            None => ms_of_micros(self.ttft_us()?),
        };
        let input = self.input_tokens.unwrap_or(0);
        per_second(input.saturating_sub(self.cached_tokens.unwrap_or(depth)), ms)
    }

    /// Output tokens per second, after the first token.
    pub fn decode_rate(&self) -> Option<f64> {
        match self.server.decode_ms {
            // A server's decode time starts at the first token, too.
            Some(ms) => per_second(self.output_tokens.unwrap_or(0).saturating_sub(1), ms),
            None => self.tpot_ms().map(|tpot| 1e3 / tpot),
        }
    }
}

fn per_second(tokens: u32, ms: f64) -> Option<f64> {
    (tokens > 0 && ms > 0.0).then(|| f64::from(tokens) * 1e3 / ms)
}

#[cfg(test)]
mod tests {
    use crate::model::record::{Record, ServerFigures};

    #[test]
    fn every_step_keeps_its_tokens_when_the_first_token_is_read_with_the_first_burst() {
        let record = Record {
            events_us: vec![20_000, 20_000, 20_000, 30_000, 30_000, 40_000, 40_000],
            output_tokens: Some(7),
            server: ServerFigures { steps: Some(3), ..ServerFigures::default() },
            ..Record::default()
        };
        let mut tokens = Vec::new();
        record.for_each_step(|step| tokens.push(step.tokens));
        assert_eq!(tokens, [2.0; 3]);
    }
}
