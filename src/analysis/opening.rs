//! How many tokens a closed loop's first requests generate while the server still prefills the other first
//! requests.
//!
//! A server with chunked prefill decodes during this time, and a server that prefills whole prompts does not.
//! The next level of a sweep allows for these tokens, so that none of its first requests ends too soon.

use super::timeline::Timeline;
use crate::model::load::Load;
use crate::model::record::{Phase, Record};
use crate::model::results::distribution::ratio;
use crate::model::time::seconds_of_micros;

pub struct Opening {
    /// The time of the first token of each slot's first request, in ascending order.
    firsts: Vec<f64>,
    /// The latest planned time of any slot's first request.
    last_planned: f64,
    /// The tokens generated during the opening, excluding first tokens. This is a sum over the requests that
    /// outlasted the opening.
    tokens: f64,
    /// The prompts that the server prefilled during those tokens, summed over the same requests.
    prompts: f64,
}

impl Opening {
    pub fn new(timeline: &Timeline, load: &Load) -> Self {
        let slots = load.closed_slots().unwrap_or(0) as usize;
        let mut firsts: Vec<f64> =
            timeline.timings.iter().take(slots).map(|timing| timing.first).collect();
        firsts.sort_unstable_by(f64::total_cmp);
        let last_planned =
            timeline.timings.iter().take(slots).map(|it| it.planned).fold(0.0, f64::max);
        Self { firsts, last_planned, tokens: 0.0, prompts: 0.0 }
    }

    /// `tokens` is what the request adds to throughput.
    pub fn add(&mut self, record: &Record, tokens: f64) {
        let (Some(sent), Some(&opened)) = (record.sent_us, self.firsts.last()) else { return };
        let is_first = record.phase == Phase::Warmup
            && seconds_of_micros(record.planned_us) <= self.last_planned;
        let times =
            record.events_us.iter().map(|after| seconds_of_micros(sent.saturating_add(*after)));
        let Some(first) = times.clone().next() else { return };
        if !is_first || seconds_of_micros(record.ended_us) <= opened {
            return;
        }
        let later_events = times.skip(1).take_while(|&at| at <= opened).count();
        self.tokens += tokens * later_events as f64 / record.events_us.len() as f64;
        self.prompts += (self.firsts.len() - self.firsts.partition_point(|&at| at <= first)) as f64;
    }

    /// The tokens that a running request generates while the server prefills one more prompt.
    pub fn tokens_per_prompt(&self) -> Option<f64> {
        ratio(self.tokens, self.prompts)
    }
}
