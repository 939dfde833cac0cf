//! When each request is sent, and when sending stops. Times are arguments, counted from the
//! cell's start; nothing here reads a clock.

mod arrivals;

use crate::plan::cell::Load;
use crate::plan::shard::Shard;
use crate::plan::units::Warmup;
use crate::record::Phase;
use crate::sys::clock::{Nanos, SECOND};
use arrivals::Arrivals;

/// With no `--requests` or `--duration`, a cell sends this many, which is enough for a p99...
const ENOUGH_REQUESTS: u64 = 100;
/// ...or on a slow server stops after this long, once it has sent the fewest that are of use.
const PATIENCE: Nanos = 60 * SECOND;
const FEWEST_REQUESTS: u64 = 20;
/// Either way it lasts this many request times, since the steady window needs three.
const TURNOVERS: u64 = 5;
const SHORTEST_OPEN_LOOP: Nanos = 10 * SECOND;

/// Leave to send one request.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Ticket {
    pub phase: Phase,
    /// Counts from 0 in each phase.
    pub index: u64,
    /// In a closed loop there is none: it goes at once.
    pub due: Option<Nanos>,
}

pub struct Schedule {
    load: Load,
    shard: Shard,
    warmup: Warmup,
    arrivals: Option<Box<dyn Iterator<Item = Nanos> + Send>>,
    warmups: u64,
    measured: u64,
    measuring_since: Option<Nanos>,
    /// How long the first request to succeed took.
    first_latency: Option<Nanos>,
    stopped_at: Option<Nanos>,
}

impl Schedule {
    /// `times` are a trace's, one for each of the load's requests.
    pub fn new(load: &Load, seed: u64, times: Option<std::sync::Arc<[Nanos]>>) -> Self {
        Self {
            load: load.clone(),
            shard: Shard::WHOLE,
            warmup: warmup(load),
            arrivals: match (times, load.rate) {
                (Some(times), _) => Some(Box::new((0..times.len()).map(move |row| times[row]))),
                (None, Some(rate)) => {
                    Some(Box::new(Arrivals::new(load.arrival, rate, load.ramp, seed)))
                }
                (None, None) => None,
            },
            warmups: 0,
            measured: 0,
            measuring_since: None,
            first_latency: None,
            stopped_at: None,
        }
    }

    /// The same schedule, with the other shards' requests passed over.
    pub fn share(self, shard: Shard) -> Self {
        Self { shard, ..self }
    }

    /// The next request, for a slot that is free at `now`. None means that there are no more.
    pub fn next(&mut self, now: Nanos) -> Option<Ticket> {
        loop {
            let ticket = self.next_of_all(now)?;
            if self.shard.owns(&self.load, ticket.index) {
                return Some(ticket);
            }
        }
    }

    fn next_of_all(&mut self, now: Nanos) -> Option<Ticket> {
        if self.stopped_at.is_some() {
            return None;
        }
        let due = self.arrivals.as_mut().and_then(Iterator::next);
        let at = due.unwrap_or(now);
        let warm = at >= self.load.ramp.0
            && match self.warmup {
                Warmup::Requests(count) => self.warmups >= count,
                Warmup::Time(span) => at >= span.0,
            };
        if !warm && self.measuring_since.is_none() {
            self.warmups += 1;
            return Some(Ticket { phase: Phase::Warmup, index: self.warmups - 1, due });
        }
        let elapsed = at.saturating_sub(*self.measuring_since.get_or_insert(at));
        if self.has_enough(elapsed) {
            // If the next arrival lies past the duration, the duration still runs to its end.
            let by_count = self.load.requests.is_some_and(|count| self.measured >= count);
            self.stopped_at = self.deadline().filter(|_| !by_count).or(Some(now));
            return None;
        }
        self.measured += 1;
        Some(Ticket { phase: Phase::Measure, index: self.measured - 1, due })
    }

    /// When `--duration` ends. It counts from the first measured request.
    pub fn deadline(&self) -> Option<Nanos> {
        Some(self.measuring_since? + self.load.duration?.0)
    }

    /// When requests in flight are cut off, once that is known.
    pub fn cut_off(&self, last_due: Nanos) -> Option<Nanos> {
        Some(self.stopped_at.map(|at| at.max(last_due)).or(self.deadline())? + self.load.drain?.0)
    }

    pub fn note_latency(&mut self, latency: Nanos) {
        self.first_latency.get_or_insert(latency);
    }

    /// After the cell has ended at `end`: the arrivals that were due by then and never left.
    pub fn unsent(&mut self, end: Nanos) -> impl Iterator<Item = Ticket> {
        std::iter::from_fn(move || self.next(end))
            .take_while(move |ticket| ticket.due.is_some_and(|due| due <= end))
    }

    fn has_enough(&self, elapsed: Nanos) -> bool {
        let (load, sent) = (&self.load, self.measured);
        if load.requests.is_some() || load.duration.is_some() {
            return load.requests.is_some_and(|count| sent >= count)
                || load.duration.is_some_and(|span| elapsed >= span.0);
        }
        let sampled = sent >= ENOUGH_REQUESTS || (sent >= FEWEST_REQUESTS && elapsed >= PATIENCE);
        let steady = match load.closed_slots() {
            Some(streams) => sent >= TURNOVERS * u64::from(streams),
            // One more turnover, because the window opens only when the first request has ended.
            _ => {
                elapsed
                    >= self
                        .first_latency
                        .map_or(PATIENCE, |first| (TURNOVERS + 1) * first)
                        .max(SHORTEST_OPEN_LOOP)
            }
        };
        sampled && steady
    }
}

/// The warm-up in force.
pub fn warmup(load: &Load) -> Warmup {
    let slots = load.concurrency.map_or(u64::MAX, u64::from);
    let arrivals = |rate: f64| ((2.0 * rate).ceil() as u64).min(load.requests.unwrap_or(u64::MAX));
    load.warmup
        .unwrap_or(Warmup::Requests(load.rate.map_or(slots, |rate| arrivals(rate).min(slots))))
}

/// When slot number `slot` opens. An open loop ramps its rate instead.
pub fn slot_opens(load: &Load, slot: u32) -> Nanos {
    load.closed_slots().map_or(0, |slots| load.ramp.0 / u64::from(slots) * u64::from(slot))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::plan::units::{Arrival, Span};
    use crate::sys::clock::MILLISECOND;

    fn times(kind: Arrival, rate: f64, ramp: Nanos) -> Arrivals {
        Arrivals::new(kind, rate, Span(ramp), 1)
    }

    #[test]
    fn a_constant_rate_does_not_drift_in_a_day() {
        assert_eq!(times(Arrival::Constant, 200.0, 0).nth(200 * 86_400), Some(86_400 * SECOND));
        assert_eq!(times(Arrival::Constant, 3.0, 0).nth(300_000), Some(100_000 * SECOND));
    }

    #[test]
    fn gaps_have_the_asked_mean_and_burstiness() {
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
            rate: Some(10.0),
            arrival: Arrival::Constant,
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
    fn arrivals_left_behind_at_the_deadline_are_unsent() {
        let load = Load {
            rate: Some(10.0),
            arrival: Arrival::Constant,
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
    fn the_default_length_suits_fast_and_slow_servers() {
        let measured = |streams, gap: Nanos| {
            let mut schedule =
                Schedule::new(&Load { concurrency: Some(streams), ..Load::default() }, 0, None);
            (0..)
                .map_while(|step| schedule.next(step * gap))
                .filter(|ticket| ticket.phase == Phase::Measure)
                .count()
        };
        assert_eq!(
            [measured(1, MILLISECOND), measured(1, 10 * SECOND), measured(256, SECOND)],
            [100, 20, 1280]
        );
    }
}
