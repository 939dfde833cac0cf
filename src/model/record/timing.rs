//! Figures of a single request.

use super::{Record, Status, Unseen};
use crate::model::time::ms_of_micros;

impl Record {
    pub fn ttft_us(&self) -> Option<u64> {
        self.events_us.first().copied()
    }

    /// Seconds to its send, its first token and its end; and whether it succeeded.
    pub fn bar(&self) -> Option<(f32, f32, f32, bool)> {
        let (sent, seconds) = (self.sent_us?, |us: u64| us as f32 / 1e6);
        let first = self.ttft_us().map_or(self.ended_us, |ttft| sent.saturating_add(ttft));
        Some((
            seconds(sent),
            seconds(first),
            seconds(self.ended_us),
            self.status == crate::model::record::Status::Ok,
        ))
    }

    /// Itself, for a figure that a request which was cut off does not have.
    pub fn if_finished(&self) -> Option<&Self> {
        (self.status == Status::Ok).then_some(self)
    }

    /// A time from its send, with the wait in the client before that, for a slot or otherwise.
    pub fn ms_from_planned(&self, from_sent_us: u64) -> f64 {
        let wait_us = self.sent_us.unwrap_or(self.ended_us).saturating_sub(self.planned_us);
        ms_of_micros(from_sent_us.saturating_add(wait_us))
    }

    /// From the first token event to the last.
    pub(super) fn decode_us(&self) -> u64 {
        self.events_us
            .last()
            .zip(self.ttft_us())
            .map_or(0, |(last, first)| last.saturating_sub(first))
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
        if decode_us == 0 || tokens == 0 || self.unseen == Some(Unseen::Tokens) {
            return None;
        }
        (!self.is_buffered()).then(|| ms_of_micros(decode_us) / f64::from(tokens))
    }

    pub fn gaps_us(&self) -> impl Iterator<Item = u64> + '_ {
        self.events_us.windows(2).map(|pair| pair[1].saturating_sub(pair[0]))
    }

    /// The tokens in each event. Without counts the first has one, and any that were never
    /// streamed; the rest share the others.
    pub fn tokens_by_event(&self, total: f64) -> impl Iterator<Item = f64> + '_ {
        let events = self.events_us.len();
        let with_first = 1.0 + f64::from(self.unstreamed_tokens);
        let first = if events == 1 { total } else { total.min(with_first) };
        let share = (total - first) / events.saturating_sub(1) as f64;
        (0..events).map(move |event| match &self.event_tokens {
            Some(tokens) => tokens.get(event).copied().unwrap_or(0).into(),
            None if event == 0 => first,
            None => share,
        })
    }

    /// Calls `step` with the time and the tokens of each engine step after the first token.
    ///
    /// An event is a step, except on llama.cpp, which sends a step as a burst of events and says
    /// how many steps there were. Its longest gaps are then the ones between steps.
    pub fn for_each_step(&self, mut step: impl FnMut(u64, f64)) {
        let mut tokens = self.tokens_by_event(self.output_tokens.unwrap_or(0).into()).skip(1);
        let gaps = self.events_us.len().saturating_sub(1);
        let Some(steps) =
            self.server.steps.map(|steps| steps as usize).filter(|steps| (1..gaps).contains(steps))
        else {
            // An event that adds no token is the second of one step, or one that was hidden.
            return self
                .gaps_us()
                .zip(tokens)
                .filter(|&(_, tokens)| tokens > 0.0)
                .for_each(|(gap, tokens)| step(gap, tokens));
        };
        // The first token is a step by itself, even if it was read together with the next.
        let rank = |(gap, event)| (if event == 1 { u64::MAX } else { gap }, event);
        let mut ranked: Vec<(u64, usize)> = self.gaps_us().zip(1..).map(rank).collect();
        let shortest_between = *ranked.select_nth_unstable(gaps - steps).1;
        let (mut burst, mut burst_start) = (None, self.events_us[0]);
        for (gap, event) in self.gaps_us().zip(1..) {
            if rank((gap, event)) >= shortest_between {
                burst.inspect(|&(time, tokens)| step(time, tokens));
                burst = Some((self.events_us[event].saturating_sub(burst_start), 0.0));
                burst_start = self.events_us[event];
            }
            let tokens = tokens.next().unwrap_or(0.0);
            burst = burst.map(|(time, so_far)| (time, so_far + tokens));
        }
        burst.inspect(|&(time, tokens)| step(time, tokens));
    }

    /// Uncached input tokens a second, and output tokens a second.
    pub fn phase_rates(&self) -> (Option<f64>, Option<f64>) {
        let per_second =
            |tokens: u32, ms: f64| (tokens > 0 && ms > 0.0).then(|| f64::from(tokens) * 1e3 / ms);
        let uncached =
            self.input_tokens.unwrap_or(0).saturating_sub(self.cached_tokens.unwrap_or(0));
        let prefill = match self.server.prefill_ms {
            Some(ms) => Some(ms),
            // The wait for the first event held decoding, too.
            None if self.unstreamed_tokens > 0 || self.is_buffered() => None,
            None => self.ttft_us().map(ms_of_micros),
        };
        let decode = match self.server.decode_ms {
            // A server's decode time starts at the first token, too.
            Some(ms) => per_second(self.output_tokens.unwrap_or(0).saturating_sub(1), ms),
            None => self.tpot_ms().map(|tpot| 1e3 / tpot),
        };
        (prefill.and_then(|ms| per_second(uncached, ms)), decode)
    }
}

#[cfg(test)]
mod tests {
    use crate::model::record::{Record, ServerFigures};

    #[test]
    fn a_first_token_read_with_the_first_burst_loses_no_step_its_tokens() {
        let record = Record {
            events_us: vec![20_000, 20_000, 20_000, 30_000, 30_000, 40_000, 40_000],
            output_tokens: Some(7),
            server: ServerFigures { steps: Some(3), ..ServerFigures::default() },
            ..Record::default()
        };
        let mut tokens = Vec::new();
        record.for_each_step(|_, in_step| tokens.push(in_step));
        assert_eq!(tokens, [2.0; 3]);
    }
}
