//! Finding the times for which a server paused every stream.

use super::timeline::{Delivery, Ending, RequestTiming, Timeline};
use crate::model::results::distribution::{median, ratio};
use crate::model::results::estimates::Estimates;
use crate::model::stability::Pauses;
use crate::stats::policy::{FEWEST_BLOCKS, PAUSE_FACTOR, SHORTEST_PAUSE, WATCH_SECONDS};
use std::ops::Range;

/// How long the server paused in a silence, if that is far longer than the work that it could be.
pub fn pause_in(silence: f64, expected: f64) -> Option<f64> {
    (silence - expected >= SHORTEST_PAUSE && silence >= PAUSE_FACTOR * expected)
        .then_some(silence - expected)
}

/// The pauses of a cell, from its first token on.
pub fn find(timeline: &Timeline) -> Pauses {
    let mut served: Vec<&RequestTiming> =
        timeline.timings.iter().filter(|timing| timing.was_served()).collect();
    served.sort_by(|a, b| a.first.total_cmp(&b.first));
    let Some(work) = Work::new(&served) else { return Pauses::default() };
    // While a cell runs, the tokens of requests that were sent later than these are not known yet.
    let known_until = match timeline.was_kept_up {
        true => served.iter().map(|timing| timing.sent).fold(served[0].first, f64::max),
        false => served.iter().map(|timing| timing.last).fold(0.0, f64::max),
    };
    let mut pauses = Pauses { watched_s: known_until - served[0].first, ..Pauses::default() };
    // For each place: the latest last token of the requests before it, and the earliest send from it on.
    let streaming_until = running(served.iter().map(|timing| timing.last), f64::max);
    let mut waiting_since = running(served.iter().rev().map(|timing| timing.sent), f64::min);
    waiting_since.reverse();

    for Range { start, end } in
        timeline.tokens_over_time.silences().into_iter().filter(|it| it.start < known_until)
    {
        let begun = served.partition_point(|timing| timing.first <= start);
        let sent = waiting_since.get(begun).copied().unwrap_or(f64::INFINITY);
        let is_streaming = begun > 0 && streaming_until[begun - 1] > start;
        // A server with no request in hand is idle, and not paused.
        let start = if is_streaming { start } else { start.max(sent) };
        let prefill = if sent < end { work.before_first_tokens(&served[begun..]) } else { 0.0 };
        if let Some(seconds) = pause_in(end - start, work.gap + prefill) {
            pauses = pauses.plus(Pauses::one(seconds));
            pauses.watched_s = pauses.watched_s.max(end - served[0].first);
        }
    }
    pauses
}

fn running(values: impl Iterator<Item = f64>, combine: fn(f64, f64) -> f64) -> Vec<f64> {
    let mut all: Vec<f64> = values.collect();
    for place in 1..all.len() {
        all[place] = combine(all[place - 1], all[place]);
    }
    all
}

/// How long the server's work keeps its streams silent, in seconds.
struct Work {
    /// The usual time between a stream's events.
    gap: f64,
    /// The most that the server can take for each token that comes before a first token. No request waited
    /// less, and the server worked through all of those tokens within the cell.
    per_token: f64,
    /// The most tokens of any request, which a server recomputes after it has preempted it.
    longest: f64,
}

impl Work {
    fn new(served: &[&RequestTiming]) -> Option<Self> {
        let per_token = |timing: &&RequestTiming| {
            ratio(timing.first - timing.sent, tokens_before_first(timing))
        };
        // A request that was cut off was never told how much of its prompt was cached.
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

    /// For the prompts whose first tokens come next. `waiting` is in the order of first tokens.
    fn before_first_tokens(&self, waiting: &[&RequestTiming]) -> f64 {
        let together =
            waiting.iter().take_while(|timing| timing.first - waiting[0].first <= self.gap / 2.0);
        self.per_token
            * together.map(|timing| tokens_before_first(timing)).sum::<f64>().max(self.longest)
    }
}

/// Its uncached prompt; or for a reply that comes all at once, its own tokens.
fn tokens_before_first(timing: &RequestTiming) -> f64 {
    if timing.delivery == Delivery::Held { timing.tokens.into() } else { timing.fresh_input() }
}

/// Whether a cell was too short to meet these pauses of its server as often as a long run would.
pub fn is_too_short_for(pauses: Pauses, own: &Estimates) -> bool {
    let needed =
        pauses.period().map_or(0.0, |period| FEWEST_BLOCKS as f64 * period.min(WATCH_SECONDS));
    own.steady.as_ref().map_or(0.0, |steady| steady.duration_s) < needed
}
