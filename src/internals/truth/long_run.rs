//! The truth: what a model server does in the long run. It shares no code with the schedule, the
//! analysis or the answers.

use super::Size;
use super::model::Model;
use crate::model::time::{Nanos, SECOND, seconds};
use crate::random::Random;
use crate::sim::batch::Batch;
use std::cell::OnceCell;

/// A load is served if at most this share of its requests is turned away.
const MOST_REJECTED: f64 = 0.01;
const SLIGHT_OVERLOAD: f64 = 1.1;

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
    /// In seconds, for each request: its TTFT, TPOT and E2E. A rejected one's are infinite.
    latencies: Vec<[f64; 3]>,
}

#[derive(Clone, Copy)]
struct Sent {
    index: u64,
    at: Nanos,
    tokens: u32,
}

impl LongRun {
    fn new(model: &Model, offer: Offer, requests: u64) -> Self {
        let mut random = Random::new(model.seed, "long run", 0);
        let mut batch = Batch::<Sent>::new(model.engine.clone(), random.bits());
        let mut run = Self::default();
        let mut first_tokens: Vec<(Nanos, u32)> = Vec::new();
        let (mut free, mut arrival) = match offer {
            Offer::Streams(streams) | Offer::Wave(streams) => (streams, None),
            Offer::Poisson(_) | Offer::Constant(_) => (0, Some(0)),
        };
        let counted_from = requests / 4;
        let (mut now, mut wake, mut start, mut tokens) = (0, None, 0, 0);
        while (first_tokens.len() as u64) < requests {
            let index = first_tokens.len() as u64;
            if free > 0 || arrival == Some(now) {
                let mut request =
                    model.request("long run", index, now, Sent { index, at: now, tokens: 0 });
                match offer {
                    Offer::Streams(streams) if index < streams.into() => {
                        request.output_tokens =
                            1 + random.below(request.output_tokens.into()) as u32;
                    }
                    Offer::Poisson(rate) => arrival = Some(now + gap(random.exponential() / rate)),
                    Offer::Constant(rate) => arrival = Some(now + gap(1.0 / rate)),
                    _ => {}
                }
                free = free.saturating_sub(1);
                first_tokens.push((0, 0));
                request.owner.tokens = request.output_tokens;
                if index == counted_from {
                    (start, tokens) = (now, 0);
                }
                if !batch.is_full() {
                    batch.submit(request);
                    wake = wake.or(Some(now));
                } else if index >= counted_from {
                    run.latencies.push([f64::INFINITY; 3]);
                }
                continue;
            }
            now = wake.into_iter().chain(arrival).min().expect("something is always to come");
            if wake != Some(now) {
                continue;
            }
            wake = batch.advance(now, |sent, progress| {
                let (first, so_far) = &mut first_tokens[sent.index as usize];
                if *so_far == 0 {
                    *first = now;
                }
                tokens +=
                    u64::from(progress.produced - std::mem::replace(so_far, progress.produced));
                if progress.produced == sent.tokens {
                    free += u32::from(arrival.is_none());
                    if sent.index >= counted_from {
                        let tpot = seconds(now - *first) / f64::from(sent.tokens.max(2) - 1);
                        run.latencies.push([
                            seconds(*first - sent.at),
                            tpot,
                            seconds(now - sent.at),
                        ]);
                    }
                }
                true
            });
        }
        let counted = (requests - counted_from) as f64;
        let rejected = run.latencies.iter().filter(|times| times[0].is_infinite()).count() as f64;
        let length = |index| f64::from(model.request("long run", index, 0, ()).output_tokens);
        let mean_length = (counted_from..requests).map(length).sum::<f64>() / counted;
        run.tokens_per_s = tokens as f64 / seconds(now - start);
        run.requests_per_s = run.tokens_per_s / mean_length;
        run.rejected_share = rejected / counted;
        run
    }

    /// `metric` is 0 for TTFT, 1 for TPOT and 2 for E2E.
    pub fn percentile(&self, metric: usize, percentile: f64) -> f64 {
        let mut values: Vec<f64> = self.latencies.iter().map(|times| times[metric]).collect();
        let rank = (percentile / 100.0 * values.len() as f64).ceil() as usize - 1;
        *values.select_nth_unstable_by(rank, f64::total_cmp).1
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
        Self::new(Model::draw(seed, size), if size == Size::Full { 40_000 } else { 8000 })
    }

    fn new(model: Model, requests: u64) -> Self {
        let mut unlimited = model.clone();
        unlimited.engine.queue_limit = None;
        Self {
            saturated: LongRun::new(
                &unlimited,
                Offer::Streams(2 * model.engine.slots + 2),
                requests,
            ),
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
        let requests = self.requests / if self.model.spread > 0.0 { 3 } else { 20 };
        let requests = requests.max(24 * u64::from(streams));
        (streams <= self.model.room())
            .then(|| LongRun::new(&self.model, Offer::Streams(streams), requests))
    }

    /// The highest rate that it sustains, with arrivals of this kind.
    pub(super) fn capacity(&self, offer: fn(f64) -> Offer) -> f64 {
        let most = self.saturated.requests_per_s;
        let is_poisson = matches!(offer(1.0), Offer::Poisson(_));
        let known = if is_poisson { &self.poisson_capacity } else { &self.constant_capacity };
        *known.get_or_init(|| {
            if self.model.engine.queue_limit.is_none() {
                // With chunked prefill, what a full server gives depends a little on how it was filled.
                return self.under(offer(SLIGHT_OVERLOAD * most)).requests_per_s;
            }
            let mut low = most / 64.0;
            let mut high = most * (1.0 + 2.0 * MOST_REJECTED);
            while high > 1.005 * low {
                let rate = (low * high).sqrt();
                let is_served = self.under(offer(rate)).rejected_share <= MOST_REJECTED;
                *if is_served { &mut low } else { &mut high } = rate;
            }
            low
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use clap::Parser;

    #[test]
    fn the_long_run_agrees_with_arithmetic() {
        let flags = "sim --slots 32 --step 20ms --step-per-request 0 --prefill 50us";
        let engine = crate::sim::Settings::parse_from(flags.split(' '));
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
        let latencies = [0, 1, 2].map(|metric| (alone.percentile(metric, 99.0) * 1e3).round());
        assert_eq!(latencies, [50.0, 20.0, 1310.0]);
    }
}
