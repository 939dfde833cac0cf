//! Finding the periods in which a server paused every stream.

use super::timeline::{Delivery, Ending, RequestTiming, Timeline};
use crate::model::results::distribution::{median, ratio};
use crate::model::results::estimates::Estimates;
use crate::model::stability::Pauses;
use crate::stats::policy::{MIN_BLOCKS, PAUSE_FACTOR, SHORTEST_PAUSE, WATCH_SECONDS};
use std::ops::Range;

/// The length of the pause within a silence, in seconds. None unless the silence is far longer than the
/// `expected` work.
pub fn pause_in(silence: f64, expected: f64) -> Option<f64> {
    (silence - expected >= SHORTEST_PAUSE && silence >= PAUSE_FACTOR * expected)
        .then_some(silence - expected)
}

/// The pauses in a cell after its first token.
pub fn find(timeline: &Timeline) -> Pauses {
    let mut served: Vec<&RequestTiming> =
        timeline.timings.iter().filter(|timing| timing.was_served()).collect();
    served.sort_by(|a, b| a.first.total_cmp(&b.first));
    let Some(work) = Work::new(&served) else { return Pauses::default() };
    // While a cell runs, the tokens of requests that were sent after the recorded requests are not known yet.
    let known_until = match timeline.was_kept_up {
        true => served.iter().map(|timing| timing.sent).fold(served[0].first, f64::max),
        false => served.iter().map(|timing| timing.last).fold(0.0, f64::max),
    };
    let mut pauses = Pauses { watched_s: known_until - served[0].first, ..Pauses::default() };
    // For each index in `served`: the latest last token up to that index, and the earliest send from that
    // index on.
    let streaming_until = cumulative(served.iter().map(|timing| timing.last), f64::max);
    let mut waiting_since = cumulative(served.iter().rev().map(|timing| timing.sent), f64::min);
    waiting_since.reverse();

    for Range { start, end } in
        timeline.tokens_over_time.silences().into_iter().filter(|it| it.start < known_until)
    {
        let begun = served.partition_point(|timing| timing.first <= start);
        let sent = waiting_since.get(begun).copied().unwrap_or(f64::INFINITY);
        let is_streaming = begun > 0 && streaming_until[begun - 1] > start;
        // A server without any request is idle, and not paused.
        let start = if is_streaming { start } else { start.max(sent) };
        let prefill = if sent < end { work.before_first_tokens(&served[begun..]) } else { 0.0 };
        if let Some(seconds) = pause_in(end - start, work.gap + prefill) {
            pauses = pauses.plus(Pauses::one(seconds));
            pauses.watched_s = pauses.watched_s.max(end - served[0].first);
        }
    }
    pauses
}

fn cumulative(values: impl Iterator<Item = f64>, combine: fn(f64, f64) -> f64) -> Vec<f64> {
    let mut all: Vec<f64> = values.collect();
    for index in 1..all.len() {
        all[index] = combine(all[index - 1], all[index]);
    }
    all
}

/// How long normal work can keep the server's streams silent, in seconds.
struct Work {
    /// The usual time between a stream's events.
    gap: f64,
    /// An upper bound on the time per token that is processed before a first token. No request waited less
    /// than the true time, and the server processed all such tokens within the cell.
    per_token: f64,
    /// The most tokens of any request. A server recomputes a request's tokens after it preempts the request.
    longest: f64,
}

impl Work {
    fn new(served: &[&RequestTiming]) -> Option<Self> {
        let per_token = |timing: &&RequestTiming| {
            ratio(timing.first - timing.sent, tokens_before_first(timing))
        };
        // For a cut-off request, the server never reported how much of the prompt was cached.
        let counted = served.iter().filter(|timing| timing.ending == Ending::Ok);
        let last = served.last()?.first;
        let all_tokens = served.iter().map(|timing| tokens_before_first(timing)).sum();
        Some(Self {
            gap: median(served.iter().map(|timing| timing.gap.into()))?,
            per_token: counted
                .clone()
                .filter_map(per_token)
                .fold(ratio(last, all_tokens)?, f64::min),
            longest: counted.map(|timing| tokens_before_first(timing)).fold(0.0, f64::max),
        })
    }

    /// The expected prefill time of the prompts whose first tokens come next. `waiting` is sorted by first
    /// token.
    fn before_first_tokens(&self, waiting: &[&RequestTiming]) -> f64 {
        let next_batch =
            waiting.iter().take_while(|timing| timing.first - waiting[0].first <= self.gap / 2.0);
        self.per_token
            * next_batch.map(|timing| tokens_before_first(timing)).sum::<f64>().max(self.longest)
    }
}

/// The tokens that the server processes before a request's first event: the uncached prompt, or the output
/// tokens of a reply that arrives all at once.
fn tokens_before_first(timing: &RequestTiming) -> f64 {
    if timing.delivery == Delivery::Held { timing.tokens.into() } else { timing.fresh_input() }
}

/// Whether a cell was too short to contain a representative number of the server's pauses.
pub fn is_too_short_for(pauses: Pauses, estimates: &Estimates) -> bool {
    let needed =
        pauses.period().map_or(0.0, |period| MIN_BLOCKS as f64 * period.min(WATCH_SECONDS));
    estimates.steady.as_ref().map_or(0.0, |steady| steady.duration_s) < needed
}
