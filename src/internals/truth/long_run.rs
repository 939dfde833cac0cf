//! The truth: what a model server does in the long run. It shares no code with the schedule, the
//! analysis or the answers.

use super::Size;
use super::model::Model;
use crate::model::time::{Nanos, SECOND, seconds};
use crate::random::Random;
use crate::sim::batch::{Batch, Totals};
use std::cell::OnceCell;

/// A load is served if at most this share of its requests is turned away.
const MOST_REJECTED: f64 = 0.01;
/// Capacity is what a server gives when it is offered this multiple of its saturated rate.
const SLIGHT_OVERLOAD: f64 = 1.1;
/// Where its queue has a limit, capacity is searched for from this share of that rate upward...
const LOWEST_SHARE: f64 = 1.0 / 64.0;
/// ...until it is known to within this factor.
const PRECISION: f64 = 1.005;
/// A closed loop's long run has at least this many requests for each stream.
const FEWEST_TURNOVERS: u64 = 24;

#[derive(Clone, Copy)]
pub enum Offer {
    /// So many in flight, which begin at different points of their replies.
    Streams(u32),
    /// The same, all beginning at once.
    Wave(u32),
    Poisson(f64),
    Constant(f64),
}

/// The requests after the first quarter, and before the last one was sent.
#[derive(Default)]
pub struct LongRun {
    pub tokens_per_s: f64,
    pub requests_per_s: f64,
    pub rejected_share: f64,
    times: Vec<RequestTimes>,
    pub spent: Spent,
}

/// The time of all those requests, in seconds, by what they were doing.
#[derive(Clone, Copy, Debug, Default)]
pub struct Spent {
    /// Waiting while every slot was taken.
    pub for_a_slot: f64,
    /// The rest of the wait for a first token.
    pub for_prefill: f64,
    pub clean: f64,
    pub stalled: f64,
}

/// In seconds.
pub struct RequestTimes {
    pub ttft: f64,
    pub tpot: f64,
    pub e2e: f64,
}

impl RequestTimes {
    const REJECTED: Self = Self { ttft: f64::INFINITY, tpot: f64::INFINITY, e2e: f64::INFINITY };
}

/// A request of a long run, and how far it has come.
struct Offered {
    at: Nanos,
    tokens: u32,
    produced: u32,
    first_token_at: Nanos,
}

/// A long run in progress.
struct Experiment<'a> {
    model: &'a Model,
    offer: Offer,
    random: Random,
    /// It knows each request by its place in `offered`.
    batch: Batch<usize>,
    offered: Vec<Offered>,
    now: Nanos,
    /// When the engine next has to be advanced.
    wake: Option<Nanos>,
    /// A closed loop has the first of these, and an open one the second.
    free_streams: u32,
    next_arrival: Option<Nanos>,
    /// The place of the first request that counts, when it was sent, and the tokens made since.
    counted_from: usize,
    counted_since: Nanos,
    tokens: u64,
    times: Vec<RequestTimes>,
    /// The engine's totals at that time, and how long requests have waited since.
    totals_before: Totals,
    waited_for_a_slot: Nanos,
    waited: Nanos,
    /// How many have had no token yet, and how many of those there is no slot for.
    waiting: u64,
    without_a_slot: u64,
}

impl LongRun {
    pub(super) fn new(model: &Model, offer: Offer, requests: u64) -> Self {
        let counted_from = requests / 4;
        let mut experiment = Experiment::new(model, offer, counted_from as usize);
        while (experiment.offered.len() as u64) < requests {
            experiment.step();
        }
        let spent = experiment.spent();
        let Experiment { now, counted_since, tokens, times, .. } = experiment;
        let counted = (requests - counted_from) as f64;
        let rejected = times.iter().filter(|times| times.ttft.is_infinite()).count() as f64;
        let length = |index| f64::from(model.request("long run", index, 0, ()).output_tokens);
        let mean_length = (counted_from..requests).map(length).sum::<f64>() / counted;
        let tokens_per_s = tokens as f64 / seconds(now - counted_since);
        Self {
            tokens_per_s,
            requests_per_s: tokens_per_s / mean_length,
            rejected_share: rejected / counted,
            times,
            spent,
        }
    }

    pub fn mean_tpot(&self) -> f64 {
        self.times.iter().map(|times| times.tpot).sum::<f64>() / self.times.len() as f64
    }

    pub fn percentile(&self, metric: fn(&RequestTimes) -> f64, percentile: f64) -> f64 {
        let mut values: Vec<f64> = self.times.iter().map(metric).collect();
        let rank = (percentile / 100.0 * values.len() as f64).ceil() as usize - 1;
        let (_, value, _) = values.select_nth_unstable_by(rank, f64::total_cmp);
        *value
    }
}

impl<'a> Experiment<'a> {
    fn new(model: &'a Model, offer: Offer, counted_from: usize) -> Self {
        let mut random = Random::new(model.seed, "long run", 0);
        let batch = Batch::new(model.engine.clone(), random.bits());
        let (free_streams, next_arrival) = match offer {
            Offer::Streams(streams) | Offer::Wave(streams) => (streams, None),
            Offer::Poisson(_) | Offer::Constant(_) => (0, Some(0)),
        };
        Self {
            model,
            offer,
            random,
            batch,
            offered: Vec::new(),
            now: 0,
            wake: None,
            free_streams,
            next_arrival,
            counted_from,
            counted_since: 0,
            tokens: 0,
            times: Vec::new(),
            totals_before: Totals::default(),
            waited_for_a_slot: 0,
            waited: 0,
            waiting: 0,
            without_a_slot: 0,
        }
    }

    fn spent(&self) -> Spent {
        let totals = self.batch.totals();
        let stalled = seconds(totals.stalled - self.totals_before.stalled);
        Spent {
            for_a_slot: seconds(self.waited_for_a_slot),
            for_prefill: seconds(self.waited - self.waited_for_a_slot),
            clean: seconds(totals.decode - self.totals_before.decode) - stalled,
            stalled,
        }
    }

    /// Sends a request if one is due, and otherwise moves on to whatever happens next.
    fn step(&mut self) {
        if self.free_streams > 0 || self.next_arrival == Some(self.now) {
            self.send();
            return;
        }
        let coming = self.wake.into_iter().chain(self.next_arrival);
        let next = coming.min().expect("something is always to come");
        self.waited += self.waiting * (next - self.now);
        self.waited_for_a_slot += self.without_a_slot * (next - self.now);
        self.now = next;
        if self.wake == Some(self.now) {
            self.advance();
        }
    }

    fn send(&mut self) {
        let now = self.now;
        let place = self.offered.len();
        let mut request = self.model.request("long run", place as u64, now, place);
        match self.offer {
            Offer::Streams(streams) if place < streams as usize => {
                request.output_tokens = 1 + self.random.below(request.output_tokens.into()) as u32;
            }
            Offer::Streams(_) | Offer::Wave(_) => {}
            Offer::Poisson(rate) => {
                self.next_arrival = Some(now + gap(self.random.exponential() / rate));
            }
            Offer::Constant(rate) => self.next_arrival = Some(now + gap(1.0 / rate)),
        }
        self.free_streams = self.free_streams.saturating_sub(1);
        let tokens = request.output_tokens;
        self.offered.push(Offered { at: now, tokens, produced: 0, first_token_at: 0 });
        if place == self.counted_from {
            self.counted_since = now;
            self.tokens = 0;
            self.totals_before = self.batch.totals();
            self.waited = 0;
            self.waited_for_a_slot = 0;
        }
        if !self.batch.is_full() {
            self.batch.submit(request);
            self.waiting += 1;
            self.wake = self.wake.or(Some(now));
        } else if place >= self.counted_from {
            self.times.push(RequestTimes::REJECTED);
        }
    }

    fn advance(&mut self) {
        let now = self.now;
        self.wake = self.batch.advance(now, |place, progress| {
            let request = &mut self.offered[*place];
            if request.produced == 0 {
                request.first_token_at = now;
                self.waiting -= 1;
            }
            self.tokens += u64::from(progress.produced - request.produced);
            request.produced = progress.produced;
            if request.produced == request.tokens {
                if self.next_arrival.is_none() {
                    self.free_streams += 1;
                }
                if *place >= self.counted_from {
                    self.times.push(request.times(now));
                }
            }
            true
        });
        let totals = self.batch.totals();
        let is_full = totals.running >= self.model.engine.slots.into();
        self.without_a_slot = if is_full { totals.waiting } else { 0 };
    }
}

impl Offered {
    fn times(&self, ended: Nanos) -> RequestTimes {
        let gaps = self.tokens.max(2) - 1;
        RequestTimes {
            ttft: seconds(self.first_token_at - self.at),
            tpot: seconds(ended - self.first_token_at) / f64::from(gaps),
            e2e: seconds(ended - self.at),
        }
    }
}

fn gap(seconds: f64) -> Nanos {
    ((seconds * SECOND as f64) as Nanos).max(1)
}

/// A model server, and what is true of it.
pub struct Server {
    pub(super) model: Model,
    /// How many requests a long run has.
    requests: u64,
    /// What it serves when it always has a request waiting.
    pub(super) saturated: LongRun,
    poisson_capacity: OnceCell<f64>,
    constant_capacity: OnceCell<f64>,
}

impl Server {
    pub fn draw(seed: u64, size: Size) -> Self {
        let requests = match size {
            Size::Full => 40_000,
            Size::Small => 8000,
        };
        Self::new(Model::draw(seed, size), requests)
    }

    pub(super) fn new(model: Model, requests: u64) -> Self {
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

    pub(super) fn under(&self, offer: Offer) -> LongRun {
        LongRun::new(&self.model, offer, self.requests)
    }

    /// None if it turns requests away. Rates settle sooner than percentiles, above all at one length.
    pub(super) fn with_streams(&self, streams: u32) -> Option<LongRun> {
        if streams > self.model.room() {
            return None;
        }
        let shortening = if self.model.spread > 0.0 { 3 } else { 20 };
        let requests = (self.requests / shortening).max(FEWEST_TURNOVERS * u64::from(streams));
        Some(LongRun::new(&self.model, Offer::Streams(streams), requests))
    }

    /// The highest rate that it sustains, with arrivals of this kind.
    pub(super) fn capacity(&self, offer: fn(f64) -> Offer) -> f64 {
        let is_poisson = matches!(offer(1.0), Offer::Poisson(_));
        let known = if is_poisson { &self.poisson_capacity } else { &self.constant_capacity };
        *known.get_or_init(|| self.find_capacity(offer))
    }

    fn find_capacity(&self, offer: fn(f64) -> Offer) -> f64 {
        let most = self.saturated.requests_per_s;
        if self.model.engine.queue_limit.is_none() {
            // With chunked prefill, what a full server gives depends a little on how it was filled.
            return self.under(offer(SLIGHT_OVERLOAD * most)).requests_per_s;
        }
        let mut low = most * LOWEST_SHARE;
        let mut high = most * (1.0 + 2.0 * MOST_REJECTED);
        while high > PRECISION * low {
            let rate = (low * high).sqrt();
            if self.under(offer(rate)).rejected_share <= MOST_REJECTED {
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

    #[test]
    fn the_long_run_agrees_with_arithmetic() {
        let flags = "sim --slots 32 --step 20ms --step-per-request 0 --prefill 50us";
        let engine = Settings::parse_from(flags.split(' '));
        let model = Model {
            engine,
            input_tokens: 1000,
            output_tokens: 64,
            spread: 0.0,
            ..Model::draw(0, Size::Full)
        };
        let server = Server::new(model, 2000);
        // Every 32 requests cost 32 prefills of 50 ms, and 63 steps of 20 ms.
        let expected = 32.0 / (32.0 * 0.05 + 63.0 * 0.02);
        assert!((server.capacity(Offer::Poisson) / expected - 1.0).abs() < 0.005);
        let alone = server.under(Offer::Constant(0.5));
        let p99_ms = |metric| (alone.percentile(metric, 99.0) * 1e3).round();
        assert_eq!(p99_ms(|times| times.ttft), 50.0);
        assert_eq!(p99_ms(|times| times.tpot), 20.0);
        assert_eq!(p99_ms(|times| times.e2e), 1310.0);
    }
}
