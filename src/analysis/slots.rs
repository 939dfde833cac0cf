//! Inferring a server's limit on running requests from the number of streams that generate tokens at the same
//! time.

use super::timeline::{Delivery, RequestTiming, Timeline};
use crate::model::results::distribution::mean;
use itertools::Itertools;

/// A limit can be detected only if the requests in flight were at least this multiple of the limit.
pub const OVERSUBSCRIBED: f64 = 1.1;
/// The number of streams is near a limit if it is at least this share of the limit, or one below the limit.
const NEAR_LIMIT_SHARE: f64 = 0.8;
/// At a real limit, the streams stay near the limit for at least this share of the time until the last stream
/// starts.
const MIN_TIME_NEAR_LIMIT: f64 = 0.6;
/// A prefill-bound server also runs few streams, but it starts its first requests no faster than its later
/// requests. A slot-bound server starts each first request in less than this share of the time for a later
/// request.
const OPENING_PACE: f64 = 0.8;
/// With a free slot, a request waits for the current step and for its own step. A longer wait means a queue.
pub const STEPS_WITHOUT_A_QUEUE: f64 = 2.0;
/// A slot generates no tokens between two requests. If replies have fewer steps than this, too many slots
/// look empty.
const MIN_STEPS: f64 = 8.0;
/// The largest share of held replies with which the number of running streams can still be counted.
const MAX_HELD: f64 = 0.05;

/// The end of one stream and the start of the next can get their timestamps in either order. So a stream
/// counts from this share of a step after its first token, until the same time before its last token.
const EDGE_MARGIN: f64 = 0.25;

/// A stream's start or its end.
struct Edge {
    at: f64,
    change: isize,
}

/// The number of streams from the time `from` until the start of the next stretch.
struct Stretch {
    from: f64,
    streams: usize,
}

/// What the streams of a cell show about the server.
#[derive(Clone, Copy, Default)]
pub struct Streams {
    /// The largest number of streams that generated tokens at the same time.
    pub peak: u64,
    /// The server's limit on running requests. None unless the streams show a limit.
    pub limit: Option<u64>,
}

pub fn streams(timeline: &Timeline, peak_in_flight: Option<u64>) -> Streams {
    let Some(occupancy) = Occupancy::new(timeline) else { return Streams::default() };
    Streams {
        peak: occupancy.peak_streams(),
        limit: peak_in_flight.and_then(|peak| occupancy.limit(peak)),
    }
}

/// How many streams were generating tokens at each time.
struct Occupancy {
    /// The stretches, in order of time.
    stretches: Vec<Stretch>,
    /// The time of each stream's first token, in ascending order.
    firsts: Vec<f64>,
    first_send: f64,
    /// The step time of the first stream, divided by the step time of a later stream.
    opening_step: f64,
    /// Whether requests queued, and replies were long enough to count the streams.
    may_show_a_limit: bool,
}

impl Occupancy {
    /// None if many replies were held, because a held reply ran for longer than its events show.
    fn new(timeline: &Timeline) -> Option<Self> {
        let served = || timeline.timings.iter().filter(|timing| timing.was_served());
        let held = served().filter(|timing| timing.delivery == Delivery::Held).count();
        if held as f64 > MAX_HELD * served().count() as f64 {
            return None;
        }
        let stretches = stretches(served());
        let mut firsts: Vec<f64> = served().map(|timing| timing.first).collect();
        firsts.sort_unstable_by(f64::total_cmp);
        let first_send = served().map(|timing| timing.sent).reduce(f64::min)?;
        let steps = || served().map(|timing| f64::from(timing.gap)).filter(|&gap| gap > 0.0);
        let step = steps().nth(steps().count() / 2)?;
        let opening_step = steps().next()? / step;
        let waits = || served().map(|timing| timing.first - timing.sent);
        let queueing = mean(waits())? - waits().reduce(f64::min)?;
        let measured = served().filter(|timing| timing.is_measured());
        let decoding = mean(measured.map(|timing| timing.last - timing.first))?;
        let may_show_a_limit =
            queueing > STEPS_WITHOUT_A_QUEUE * step && decoding >= MIN_STEPS * step;
        Some(Self { stretches, firsts, first_send, opening_step, may_show_a_limit })
    }

    fn peak_streams(&self) -> u64 {
        self.stretches.iter().map(|stretch| stretch.streams as u64).max().unwrap_or(0)
    }

    /// The limit, if `in_flight` requests were offered and the streams kept to a lower ceiling.
    fn limit(&self, in_flight: u64) -> Option<u64> {
        let ceiling = self.peak_streams() as usize;
        let later_starts = self.firsts.len().checked_sub(ceiling)?;
        let is_oversubscribed = in_flight as f64 >= OVERSUBSCRIBED * ceiling as f64;
        if ceiling == 0 || later_starts == 0 || !is_oversubscribed || !self.may_show_a_limit {
            return None;
        }
        let filled = self.firsts[ceiling - 1];
        // Chunked prefill is faster at the start only because the steps are still short.
        let opening_pace = (filled - self.first_send) / ceiling as f64 / self.opening_step.min(1.0);
        let later_pace = (self.firsts.last()? - filled) / later_starts as f64;
        let one_fewer = (ceiling - 1).max(1);
        let near = ((NEAR_LIMIT_SHARE * ceiling as f64) as usize).clamp(1, one_fewer);
        let is_limit = self.share_of_time_with(near) >= MIN_TIME_NEAR_LIMIT
            && opening_pace < OPENING_PACE * later_pace;
        is_limit.then_some(ceiling as u64)
    }

    /// The share of the time between the first start and the last start in which at least `streams` streams
    /// ran.
    fn share_of_time_with(&self, streams: usize) -> f64 {
        let last_start = self.firsts[self.firsts.len() - 1];
        let mut time = 0.0;
        for (stretch, next) in self.stretches.iter().tuple_windows() {
            if stretch.streams >= streams {
                time += next.from.min(last_start) - stretch.from.min(last_start);
            }
        }
        time / (last_start - self.firsts[0])
    }
}

fn stretches<'a>(served: impl Iterator<Item = &'a RequestTiming> + Clone) -> Vec<Stretch> {
    let mut edges = Vec::with_capacity(2 * served.clone().count());
    for timing in served.filter(|timing| timing.gap > 0.0) {
        let margin = f64::from(timing.gap) * EDGE_MARGIN;
        edges.push(Edge { at: timing.first + margin, change: 1 });
        edges.push(Edge { at: timing.last - margin, change: -1 });
    }
    edges.sort_unstable_by(|a, b| a.at.total_cmp(&b.at).then(a.change.cmp(&b.change)));
    let mut streams: usize = 0;
    let stretch = |edge: Edge| {
        streams = streams.saturating_add_signed(edge.change);
        Stretch { from: edge.at, streams }
    };
    // This reuses the memory of the edges.
    edges.into_iter().map(stretch).collect()
}
