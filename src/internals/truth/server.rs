//! A simulated server and its ground truth.

use super::behaviour::Behaviour;
use super::long_run::{LongRun, Offer};
use super::model::Model;
use super::traffic::Traffic;
use super::trial::{Flags, Size};
use crate::model::time::seconds;
use crate::sim::speed::Slowdown;
use std::cell::OnceCell;

/// A server sustains a load if it rejects at most this share of the requests.
const MAX_REJECTED: f64 = 0.01;
/// The capacity is the rate that a server serves when it is offered this multiple of its saturated
/// rate.
const SLIGHT_OVERLOAD: f64 = 1.1;
/// If the queue has a limit, the search for the capacity starts at this share of the saturated rate.
const LOWEST_SHARE: f64 = 1.0 / 64.0;
/// The search for the capacity ends when its two bounds are within this factor.
const CAPACITY_TOLERANCE: f64 = 1.005;
/// A closed loop's long run has at least this many requests for each stream.
const MIN_TURNOVERS: u64 = 24;

pub struct Server {
    /// The server as a run sees it, including any change of speed.
    pub(super) model: Model,
    /// `last` is the ground truth after the change of speed. `first` is the ground truth before that
    /// change, or before the first pause.
    pub(super) last: Truth,
    first: OnceCell<Truth>,
}

/// The ground truth: long runs of a server whose speed does not change.
pub(super) struct Truth {
    model: Model,
    /// The number of requests in a long run.
    requests: u64,
    /// A long run in which a request is always waiting.
    pub saturated: LongRun,
    poisson_capacity: OnceCell<f64>,
    constant_capacity: OnceCell<f64>,
}

impl Server {
    /// Draws a server with any behaviours and any kind of workload.
    pub fn draw(seed: u64, size: Size) -> Self {
        Self::with(seed, size, &Behaviour::draw(seed), Traffic::draw(seed))
    }

    /// Draws a server with no behaviours, and with a workload of single requests.
    pub fn steady(seed: u64, size: Size) -> Self {
        Self::with(seed, size, &[], Traffic::Requests)
    }

    pub(super) fn with(seed: u64, size: Size, behaviours: &[Behaviour], traffic: Traffic) -> Self {
        let requests = match size {
            Size::Full => 40_000,
            Size::Small => 8000,
        };
        Self::new(Model { traffic, ..Model::draw(seed, size) }.with(behaviours), requests)
    }

    pub(super) fn new(model: Model, requests: u64) -> Self {
        let mut last = model.clone();
        let points = &mut last.engine.speed.slowdown;
        *points = Vec::from_iter(points.last().map(|point| Slowdown { at: 0, ..*point }));
        Self { last: Truth::new(last, requests), first: OnceCell::new(), model }
    }

    pub fn is_steady(&self) -> bool {
        self.model.behaviours.is_empty()
    }

    /// The ground truth for a run of this duration. A change of speed that begins after the run ends
    /// does not count. But a run with default flags must wait for the end of a slow start, and for the
    /// first pause.
    pub(super) fn truth_for(&self, run_seconds: f64, flags: Flags) -> &Truth {
        let speed = &self.model.engine.speed;
        let is_throttled = speed.slowdown.last().is_some_and(|point| point.factor > 1.0);
        let is_before = |time| run_seconds < seconds(time);
        let misses_the_change = speed.slowdown.first().is_some_and(|point| is_before(point.at))
            && (is_throttled || flags != Flags::Default);
        let misses_the_pauses = speed.pause_every.is_some_and(|working| is_before(working.0))
            && flags != Flags::Default;
        if !misses_the_change && !misses_the_pauses {
            return &self.last;
        }
        self.first.get_or_init(|| {
            let mut first = self.last.model.clone();
            if misses_the_change {
                first.engine.speed.slowdown = vec![speed.slowdown[0]];
            }
            if misses_the_pauses {
                first.engine.speed.pause = None;
            }
            Truth::new(first, self.last.requests)
        })
    }
}

impl Truth {
    fn new(model: Model, requests: u64) -> Self {
        let mut unlimited = model.clone();
        unlimited.engine.queue_limit = None;
        let offer = Offer::Streams(model.saturating_streams());
        Self {
            saturated: LongRun::new(&unlimited, offer, requests),
            model,
            requests,
            poisson_capacity: OnceCell::new(),
            constant_capacity: OnceCell::new(),
        }
    }

    /// The ground truth of the same server, with all its times multiplied by `factor`.
    pub fn slowed(&self, factor: f64) -> Self {
        Self::new(self.model.slowed(factor), self.requests)
    }

    pub fn under(&self, offer: Offer) -> LongRun {
        LongRun::new(&self.model, offer, self.requests)
    }

    /// A long run at this concurrency. None if the server would reject requests. The run is shorter
    /// than in `under`, because rates converge sooner than percentiles, especially with fixed lengths.
    pub fn with_streams(&self, streams: u32) -> Option<LongRun> {
        if streams > self.model.max_in_flight() {
            return None;
        }
        let is_plain = !self.model.has_natural_lengths() && self.model.traffic == Traffic::Requests;
        let shortening = if is_plain { 10 } else { 2 };
        let requests = (self.requests / shortening).max(MIN_TURNOVERS * u64::from(streams));
        Some(LongRun::new(&self.model, Offer::Streams(streams), requests))
    }

    /// The highest rate that the server sustains with this arrival process, in jobs per second.
    pub fn capacity(&self, offer: fn(f64) -> Offer) -> f64 {
        let is_poisson = matches!(offer(1.0), Offer::Poisson(_));
        let known = if is_poisson { &self.poisson_capacity } else { &self.constant_capacity };
        *known.get_or_init(|| self.find_capacity(offer))
    }

    fn find_capacity(&self, offer: fn(f64) -> Offer) -> f64 {
        let turns = f64::from(self.model.traffic.turns());
        let saturated_rate = self.saturated.requests_per_s / turns;
        let engine = &self.model.engine;
        if engine.queue_limit.is_none() && engine.jump.is_none() {
            // In an overload, the faster replicas would serve a higher rate than the slowest replica
            // sustains.
            if engine.replicas > 1 || turns > 1.0 {
                return saturated_rate;
            }
            // With chunked prefill, the throughput of a full server depends a little on how its slots
            // were filled.
            return self.under(offer(SLIGHT_OVERLOAD * saturated_rate)).requests_per_s;
        }
        let mut low = saturated_rate * LOWEST_SHARE;
        let mut high = saturated_rate * engine.jump.unwrap_or(1.0) * (1.0 + 2.0 * MAX_REJECTED);
        while high > CAPACITY_TOLERANCE * low {
            let rate = (low * high).sqrt();
            let run = self.under(offer(rate));
            let keeps_up = engine.queue_limit.is_some() || run.backlog_share <= MAX_REJECTED;
            if keeps_up && run.rejected_share <= MAX_REJECTED {
                low = rate;
            } else {
                high = rate;
            }
        }
        low
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sim::Settings;
    use clap::Parser;

    fn truth(flags: &str) -> Truth {
        let flags =
            format!("sim --slots 32 --step 20ms --step-per-request 0 --prefill 50us{flags}");
        let engine = Settings::parse_from(flags.split(' '));
        Truth::new(Model::plain(engine, 1000, 64), 2000)
    }

    #[test]
    fn the_long_run_agrees_with_arithmetic() {
        let steady = truth("");
        // Every 32 requests cost 32 prefills of 50 ms, and 63 steps of 20 ms.
        let expected = 32.0 / (32.0 * 0.05 + 63.0 * 0.02);
        assert!((steady.capacity(Offer::Poisson) / expected - 1.0).abs() < 0.005);
        let alone = steady.under(Offer::Constant(0.5));
        let p99_ms = |metric| (alone.percentile(metric, 99.0) * 1e3).round();
        assert_eq!(p99_ms(|times| times.ttft), 50.0);
        assert_eq!(p99_ms(|times| times.tpot), 20.0);
        assert_eq!(p99_ms(|times| times.e2e), 1310.0);

        let pausing = truth(" --pause 2s --pause-every 8s");
        assert!((pausing.saturated.requests_per_s / (0.8 * expected) - 1.0).abs() < 0.01);
        // Both replicas get the same number of requests, so the slower replica limits both.
        let uneven = truth(" --replicas 2 --slow-replica 2");
        assert!((uneven.capacity(Offer::Poisson) / expected - 1.0).abs() < 0.01);
    }
}
