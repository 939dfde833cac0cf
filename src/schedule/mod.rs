//! When each request is sent, and when sending stops. Times are arguments, counted from the
//! cell's start; nothing here reads a clock.

mod arrivals;
mod settling;
mod stagger;

use crate::model::cell::Cell;
use crate::model::load::{Load, Warmup};
use crate::model::record::Phase;
use crate::model::shard::Shard;
use crate::model::time::{self, Nanos};
use crate::stats::policy::{
    FIRST_STRETCH, FIRST_STRETCH_SECONDS, MIN_BLOCKS, MIN_REQUESTS, SETTLING_TURNOVERS,
    WARMUP_SECONDS,
};
use arrivals::Arrivals;
pub use settling::Evidence;
use settling::Settling;
pub use stagger::Stagger;
use std::sync::Arc;

/// Permission to send one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ticket {
    pub phase: Phase,
    /// Counts from 0 in each phase.
    pub index: u64,
    /// When to send the request. None in a closed loop, where it is sent immediately.
    pub due: Option<Nanos>,
}

/// The source of the times at which requests are due.
enum Timing {
    /// Requests have no due time.
    Closed,
    Rate(Arrivals),
    Trace(Arc<[Nanos]>),
}

pub struct Schedule {
    load: Load,
    shard: Shard,
    warmup: Warmup,
    /// The time limit on the warm-up of session slots. Without it, long pauses could make the warm-up much
    /// longer than a short cell.
    longest_warmup: Option<Nanos>,
    /// The time of the first request, from which `longest_warmup` counts.
    warming_since: Option<Nanos>,
    timing: Timing,
    settling: Option<Settling>,
    evidence: Evidence,
    warmups: u64,
    measured: u64,
    measuring_since: Option<Nanos>,
    /// When the latest request was due.
    last_due: Nanos,
    stopped_at: Option<Nanos>,
}

impl Schedule {
    /// The schedule of a cell. Its warm-up may depend on the evidence passed to [`Self::note`]. With session
    /// slots, it schedules single requests, and the feed counts the sessions.
    pub fn of(cell: &Cell, times: Option<Arc<[Nanos]>>) -> Self {
        let Cell { load, work, .. } = cell;
        let Some(session_slot_count) = cell.load.session_slots() else {
            return Self { settling: Settling::new(cell), ..Self::new(load, work.seed, times) };
        };
        // With a given number of sessions, a few short sessions could all end during a warm-up.
        let turns = if load.requests.is_some() { 0 } else { SETTLING_TURNOVERS as u64 };
        let warmup = load.warmup.or(Some(Warmup::Requests(turns * u64::from(session_slot_count))));
        let longest_warmup = load.duration.filter(|_| load.warmup.is_none()).map(|span| span.0);
        let of_requests = Load { requests: None, warmup, ..load.clone() };
        Self { longest_warmup, ..Self::new(&of_requests, work.seed, None) }
    }

    /// `times` are the due times from a trace, one for each of the load's requests.
    pub fn new(load: &Load, seed: u64, times: Option<Arc<[Nanos]>>) -> Self {
        Self {
            load: load.clone(),
            shard: Shard::WHOLE,
            warmup: warmup(load),
            timing: match (times, load.rate()) {
                (Some(times), _) => Timing::Trace(times),
                (None, Some(rate)) => Timing::Rate(Arrivals::new(
                    load.arrival().unwrap_or_default(),
                    rate,
                    load.ramp,
                    seed,
                )),
                (None, None) => Timing::Closed,
            },
            longest_warmup: None,
            warming_since: None,
            settling: None,
            evidence: Evidence::default(),
            warmups: 0,
            measured: 0,
            measuring_since: None,
            last_due: 0,
            stopped_at: None,
        }
    }

    /// Whether each ticket is for a single request of a session, and not for a whole session.
    pub fn is_of_requests(&self) -> bool {
        self.load.session_slots().is_some()
    }

    /// Restricts the schedule to this shard's requests.
    pub fn share(self, shard: Shard) -> Self {
        Self { shard, ..self }
    }

    /// A ticket for a warm-up request that starts a session in its middle. It does not count toward the
    /// number of warm-up requests.
    pub fn next_of_opening(&mut self) -> Ticket {
        self.warmups += 1;
        if let Warmup::Requests(count) = &mut self.warmup {
            *count += 1;
        }
        Ticket { phase: Phase::Warmup, index: self.warmups - 1, due: None }
    }

    /// The next request, for a slot that is free at `now`. None means that there are no more.
    pub fn next(&mut self, now: Nanos) -> Option<Ticket> {
        loop {
            let ticket = self.next_of_all(now)?;
            if self.shard.owns(&self.load, ticket.index) {
                self.last_due = ticket.due.unwrap_or(0);
                // The drain must start now. If every slot hangs, `next` is never called again.
                if self.is_shards_last(ticket) {
                    self.stopped_at = Some(now);
                }
                return Some(ticket);
            }
        }
    }

    /// The next request, whichever shard it belongs to.
    fn next_of_all(&mut self, now: Nanos) -> Option<Ticket> {
        if self.stopped_at.is_some() {
            return None;
        }
        self.begin_stretch_if_due();
        let due = match &mut self.timing {
            Timing::Closed => None,
            Timing::Rate(arrivals) => Some(arrivals.next()),
            Timing::Trace(times) => times.get((self.warmups + self.measured) as usize).copied(),
        };
        let at = due.unwrap_or(now);
        if self.measuring_since.is_none() && !self.is_warm(at) {
            self.warmups += 1;
            return Some(Ticket { phase: Phase::Warmup, index: self.warmups - 1, due });
        }
        let elapsed = at.saturating_sub(*self.measuring_since.get_or_insert(at));
        if self.has_its_count() {
            self.stopped_at = Some(now);
            return None;
        }
        if self.load.duration.is_some_and(|span| elapsed >= span.0) {
            // If the next arrival lies past the duration, the duration still runs to its end.
            self.stopped_at = Some(self.deadline().unwrap_or(now));
            return None;
        }
        self.measured += 1;
        Some(Ticket { phase: Phase::Measure, index: self.measured - 1, due })
    }

    /// Whether a request sent at this time comes after the ramp and the warm-up.
    fn is_warm(&mut self, at: Nanos) -> bool {
        let so_far = at.saturating_sub(*self.warming_since.get_or_insert(at));
        let has_warmed_up = match self.warmup {
            _ if self.longest_warmup.is_some_and(|longest| so_far >= longest) => true,
            Warmup::Requests(count) => self.warmups >= count,
            Warmup::Time(span) => at >= span.0,
        };
        let has_settled =
            |settling: &mut Settling| settling.is_over(&self.load, self.evidence, self.warmups, at);
        has_warmed_up && at >= self.load.ramp.0 && self.settling.as_mut().is_none_or(has_settled)
    }

    /// Whether this is the shard's last request of `--requests`.
    fn is_shards_last(&self, ticket: Ticket) -> bool {
        let Some(count) = self.load.requests else { return false };
        let mut later = ticket.index + 1..count;
        ticket.phase == Phase::Measure && !later.any(|index| self.shard.owns(&self.load, index))
    }

    /// Whether all of `--requests` have been given out.
    fn has_its_count(&self) -> bool {
        self.load.requests.is_some_and(|count| self.measured >= count)
    }

    /// Starts a new stretch of measured arrivals if the last stretch has ended. At the end of each stretch,
    /// an open loop has sent exactly its rate.
    fn begin_stretch_if_due(&mut self) {
        let Timing::Rate(arrivals) = &mut self.timing else { return };
        let Some(rate) = self.load.rate() else { return };
        if self.measured == 0 || !arrivals.is_between_stretches() {
            return;
        }
        let gaps_in = |seconds: f64| (rate * seconds).ceil() as u64;
        let by_count = self.load.requests.map(|count| count.saturating_sub(1));
        let by_time = self.load.duration.map(|span| gaps_in(time::seconds(span.0)));
        let to_the_end = by_count.into_iter().chain(by_time).min();
        let mut gaps = to_the_end.map_or(u64::MAX, |gaps| gaps.saturating_sub(self.measured - 1));
        if self.load.margin_of_error().is_some() {
            let latency = time::seconds(self.evidence.first_latency.unwrap_or(0));
            let sampled = gaps_in(FIRST_STRETCH_SECONDS).clamp(MIN_REQUESTS - 1, FIRST_STRETCH - 1);
            let first = sampled.max(gaps_in((SETTLING_TURNOVERS + MIN_BLOCKS as f64) * latency));
            let rest_of_first = first.saturating_sub(self.measured - 1);
            // Each later stretch is as long as all earlier stretches together, so that most of a cell can
            // have bursts of any length.
            gaps = gaps.min(if rest_of_first > 0 { rest_of_first } else { self.measured });
        }
        arrivals.begin_stretch(gaps);
    }

    /// When `--duration` ends. It counts from the first measured request.
    pub fn deadline(&self) -> Option<Nanos> {
        Some(self.measuring_since? + self.load.duration?.0)
    }

    /// When requests in flight are cut off. None until that is known, or if the load has no drain limit.
    pub fn cut_off(&self) -> Option<Nanos> {
        let last_send = match self.stopped_at {
            Some(at) => at.max(self.last_due),
            None => self.deadline()?,
        };
        Some(last_send + self.load.drain?.0)
    }

    pub fn note(&mut self, evidence: Evidence) {
        self.evidence = evidence;
    }

    /// The arrivals that were due by `end` but were never sent. Call this after the cell has ended at `end`.
    pub fn unsent(&mut self, end: Nanos) -> impl Iterator<Item = Ticket> {
        std::iter::from_fn(move || self.next(end))
            .take_while(move |ticket| ticket.due.is_some_and(|due| due <= end))
    }
}

/// The load's warm-up: the given one, or else the default.
pub fn warmup(load: &Load) -> Warmup {
    if let Some(given) = load.warmup {
        return given;
    }
    let slots = load.concurrency().map_or(u64::MAX, u64::from);
    let Some(rate) = load.rate() else { return Warmup::Requests(slots) };
    let arrivals = (WARMUP_SECONDS * rate).ceil() as u64;
    let measured = load.requests.unwrap_or(u64::MAX);
    Warmup::Requests(arrivals.min(measured).min(slots))
}

/// When slot number `slot` opens. An open loop ramps its rate instead.
pub fn slot_opens(load: &Load, slot: u32) -> Nanos {
    load.closed_slots().map_or(0, |slots| load.ramp.0 / u64::from(slots) * u64::from(slot))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::load::{Arrival, Pacing};
    use crate::model::span::Span;
    use crate::model::time::{MILLISECOND, SECOND};

    fn times(kind: Arrival, rate: f64, ramp: Nanos) -> impl Iterator<Item = Nanos> {
        let mut arrivals = Arrivals::new(kind, rate, Span(ramp), 1);
        std::iter::repeat_with(move || arrivals.next())
    }

    /// When the measured requests are due, in seconds from the first.
    fn measured_arrivals(load: &Load, seed: u64) -> Vec<f64> {
        let mut schedule = Schedule::new(load, seed, None);
        let measured =
            std::iter::from_fn(|| schedule.next(0)).filter(|ticket| ticket.phase == Phase::Measure);
        let due: Vec<Nanos> = measured.filter_map(|ticket| ticket.due).collect();
        due.iter().map(|at| time::seconds(at - due[0])).collect()
    }

    #[test]
    fn random_arrivals_offer_the_requested_rate() {
        for (seed, arrival) in (0..20).zip([Arrival::Poisson, Arrival::Gamma(0.2)].iter().cycle()) {
            let open = Load {
                pacing: Pacing::Open { rate: 5.8, arrival: *arrival, most: None },
                ..Load::default()
            };
            for within in [None, Some(0.01)] {
                let due =
                    measured_arrivals(&Load { requests: Some(12), within, ..open.clone() }, seed);
                let offered = (due.len() - 1) as f64 / due.last().unwrap();
                assert!((offered - 5.8).abs() < 1e-6, "{offered} for seed {seed}");
            }
            let timed = Load { duration: Some(Span(10 * SECOND)), ..open };
            assert!((56..=59).contains(&measured_arrivals(&timed, seed).len()));
        }
    }

    #[test]
    fn a_constant_rate_does_not_drift_in_a_day() {
        assert_eq!(times(Arrival::Constant, 200.0, 0).nth(200 * 86_400), Some(86_400 * SECOND));
        assert_eq!(times(Arrival::Constant, 3.0, 0).nth(300_000), Some(100_000 * SECOND));
    }

    #[test]
    fn gaps_have_the_requested_mean_and_burstiness() {
        for (kind, spread) in
            [(Arrival::Poisson, 1.0), (Arrival::Gamma(0.25), 2.0), (Arrival::Gamma(4.0), 0.5)]
        {
            let times: Vec<Nanos> = times(kind, 1000.0, 0).take(100_001).collect();
            let gaps =
                || times.windows(2).map(|pair| (pair[1] - pair[0]) as f64 / MILLISECOND as f64);
            let mean = gaps().sum::<f64>() / 1e5;
            let deviation = (gaps().map(|gap| (gap - mean).powi(2)).sum::<f64>() / 1e5).sqrt();
            assert!(
                (mean - 1.0).abs() < 0.03 && (deviation / spread - 1.0).abs() < 0.05,
                "{kind}: {mean} {deviation}"
            );
        }
    }

    #[test]
    fn a_seed_gives_the_same_arrivals_in_every_release() {
        assert_eq!(
            times(Arrival::Poisson, 1.0, 0).take(3).collect::<Vec<_>>(),
            [0, 108_412_770, 5_515_622_939]
        );
    }

    #[test]
    fn a_ramp_sends_half_the_rate_and_counts_as_warmup() {
        let load = Load {
            pacing: Pacing::Open { rate: 10.0, arrival: Arrival::Constant, most: None },
            ramp: Span(10 * SECOND),
            requests: Some(5),
            ..Load::default()
        };
        let mut schedule = Schedule::new(&load, 0, None);
        let tickets: Vec<Ticket> = std::iter::from_fn(|| schedule.next(0)).collect();
        assert_eq!(tickets.len(), 55);
        assert_eq!(tickets[50], Ticket { phase: Phase::Measure, index: 0, due: Some(10 * SECOND) });
        assert_eq!(tickets[51].due, Some(10_100 * MILLISECOND));
    }

    #[test]
    fn session_slots_warm_up_for_two_turns_each_or_as_long_as_they_are_measured() {
        let warm_ups = |seconds: u64| {
            let mut cell = Cell { load: Load::closed(2), ..Cell::default() };
            cell.load.duration = Some(Span(seconds * SECOND));
            cell.load.pacing = Pacing::Sessions { slots: 2 };
            let mut schedule = Schedule::of(&cell, None);
            schedule.next_of_opening();
            let tickets = (1..).map_while(|turn| schedule.next(turn * 10 * SECOND));
            tickets.filter(|ticket| ticket.phase == Phase::Warmup).count()
        };
        assert_eq!([warm_ups(300), warm_ups(15)], [4, 2]);
    }

    #[test]
    fn arrivals_left_behind_at_the_deadline_are_unsent() {
        let load = Load {
            pacing: Pacing::Open { rate: 10.0, arrival: Arrival::Constant, most: None },
            duration: Some(Span(SECOND)),
            warmup: Some(Warmup::Requests(0)),
            ..Load::default()
        };
        let mut schedule = Schedule::new(&load, 0, None);
        assert!((0..3).all(|_| schedule.next(0).is_some()));
        assert_eq!(
            schedule.unsent(5 * SECOND).map(|ticket| ticket.index).collect::<Vec<_>>(),
            [3, 4, 5, 6, 7, 8, 9]
        );
    }

    #[test]
    fn the_drain_counts_from_a_shards_last_request_without_another_being_asked_for() {
        let load = Load {
            requests: Some(4),
            warmup: Some(Warmup::Requests(0)),
            drain: Some(Span(SECOND)),
            ..Load::closed(4)
        };
        for (shard, its_requests) in [(Shard::WHOLE, 4), (Shard { index: 0, count: 2 }, 2)] {
            let mut schedule = Schedule::new(&load, 0, None).share(shard);
            for second in 1..=its_requests {
                assert_eq!(schedule.cut_off(), None);
                assert!(schedule.next(second * SECOND).is_some());
            }
            let cut_off = Some((its_requests + 1) * SECOND);
            assert_eq!(schedule.cut_off(), cut_off);
            assert_eq!(schedule.next(60 * SECOND), None);
            assert_eq!(schedule.cut_off(), cut_off);
        }
    }
}
