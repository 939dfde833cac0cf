//! What the engine's own metrics say of a cell. Counters cover all of it, warm-up too, since
//! some engines add to them only when a request ends.

use crate::model::results::distribution::{Gauge, ratio};
use crate::model::results::engine::EngineReport;
use crate::model::sample::{EngineReading, Quantity, Sample};
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

const GB_PER_GIB: f64 = 1.073_741_824;

/// A queue in fewer readings than this, or in less than half of them, may have been a passing one.
const FEWEST_QUEUED: usize = 3;
/// A batch at its limit is this full, allowing for requests that have just ended.
const FULL: f64 = 0.95;

/// All the requests of a cell, as its counters should have seen them.
#[derive(Clone, Copy, Default)]
pub struct Sent {
    pub requests: u64,
    pub output_tokens: u64,
    pub output_limit: f64,
}

/// How much each counter rose, and whether any started again from zero.
fn rises(readings: &[(u64, &EngineReading)]) -> (EngineReading, bool) {
    let (mut rises, mut latest, mut reset) = (EngineReading::default(), BTreeMap::new(), false);
    for (place, (_, reading)) in readings.iter().enumerate() {
        for (name, &value) in reading.counters() {
            // A counter that appears later began at zero.
            let Some(before) = latest.insert(name, value).or((place > 0).then_some(0.0)) else {
                continue;
            };
            reset |= value < before;
            *rises.0.entry(name.clone()).or_default() +=
                if value < before { value } else { value - before };
        }
    }
    (rises, reset)
}

/// Only readings with a queue count, since the batch empties as the cell drains.
fn full_batch(readings: &[&EngineReading], running: Option<Gauge>) -> Option<u64> {
    let most = running?.max;
    let queued: Vec<f64> = readings
        .iter()
        .filter(|reading| reading.get(Quantity::WAITING) >= Some(1.0))
        .filter_map(|reading| reading.get(Quantity::RUNNING))
        .collect();
    let queue_stood = queued.len() >= FEWEST_QUEUED.max(readings.len() / 2);
    let was_full = most > 0.0 && Gauge::of(queued.into_iter())?.mean >= FULL * most;
    (queue_stood && was_full).then_some(most as u64)
}

/// `kv_gib` is the cache's size where something else, such as the server's log, tells it.
pub fn report(
    samples: &[Sample],
    window: &RangeInclusive<u64>,
    sent: Sent,
    is_whole: bool,
    kv_gib: Option<f64>,
) -> Option<EngineReport> {
    let readings: Vec<(u64, &EngineReading)> =
        samples.iter().filter_map(|sample| Some((sample.at_us, sample.engine.as_ref()?))).collect();
    let (_, last) = readings.last()?;
    let (rises, counters_reset) = if is_whole { rises(&readings) } else { Default::default() };
    let rise = |name| rises.get(name);
    let over = |part, whole| ratio(rise(part)?, rise(whole)?);
    let measured: Vec<&EngineReading> = readings
        .iter()
        .filter(|(at, _)| *at > 0 && window.contains(at))
        .map(|&(_, reading)| reading)
        .collect();
    let level = |name| Gauge::of(measured.iter().filter_map(|reading| reading.get(name)));
    let mean_ms = |name| ratio(rise(name)? * 1e3, sent.requests as f64);
    let (kv_usage, capacity) = (
        level(Quantity::KV_USAGE),
        last.get(Quantity::KV_GIB).or(kv_gib).map(|gib| gib * GB_PER_GIB),
    );
    let cache_hit_rate = over(Quantity::CACHED, Quantity::INPUT)
        .or(over(Quantity::CACHE_HITS, Quantity::CACHE_QUERIES));
    let tiers = rises.parts(Quantity::CACHED_BY_TIER).filter(|&(_, tokens)| tokens > 0.0);
    let running = level(Quantity::RUNNING);
    Some(EngineReport {
        running,
        waiting: level(Quantity::WAITING),
        full_batch: full_batch(&measured, running),
        kv_usage,
        kv_capacity_tokens: last.get(Quantity::KV_TOKENS),
        kv_capacity_gb: capacity,
        kv_used_gb: kv_usage.zip(capacity).map(|(usage, capacity)| usage.max * capacity),
        cache_hit_rate,
        cached_tokens_by_tier: tiers.map(|(tier, tokens)| (tier.to_owned(), tokens)).collect(),
        preemptions: rise(Quantity::PREEMPTIONS),
        queue_ms: over(Quantity::QUEUE_SECONDS, Quantity::QUEUED).map(|seconds| seconds * 1e3),
        prefill_ms: mean_ms(Quantity::PREFILL_SECONDS),
        decode_ms: mean_ms(Quantity::DECODE_SECONDS),
        prefill_tokens_per_s: over(Quantity::INPUT, Quantity::PREFILL_SECONDS)
            .map(|rate| rate * (1.0 - cache_hit_rate.unwrap_or(0.0))),
        decode_tokens_per_s: rise(Quantity::OUTPUT)
            .zip(rise(Quantity::DECODE_SECONDS))
            .and_then(|(tokens, seconds)| ratio((tokens - sent.requests as f64).max(0.0), seconds)),
        input_tokens: rise(Quantity::INPUT),
        output_tokens: rise(Quantity::OUTPUT),
        client_output_tokens: sent.output_tokens,
        client_output_limit: sent.output_limit,
        rounding: last.get(Quantity::OUTPUT).map_or(0.0, |total| total * 1e-5),
        counters_reset,
        rises,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pair is the requests running and waiting, a second after the one before.
    fn batch_shown_by(gauges: &[(u8, u8)]) -> Option<u64> {
        let sample = |(second, &(running, waiting)): (u64, &(u8, u8))| Sample {
            at_us: second * 1_000_000,
            engine: Some(EngineReading(
                [("running".to_owned(), running.into()), ("waiting".to_owned(), waiting.into())]
                    .into(),
            )),
            ..Sample::default()
        };
        let samples: Vec<Sample> = (1..).zip(gauges).map(sample).collect();
        report(&samples, &(0..=u64::MAX), Sent::default(), true, None)?.full_batch
    }

    #[test]
    fn gauges_show_a_limit_in_spite_of_the_drain_but_not_from_a_passing_queue() {
        assert_eq!(batch_shown_by(&[(0, 0), (4, 4), (4, 4), (4, 4), (4, 1), (2, 0)]), Some(4));
        assert_eq!(batch_shown_by(&[(2, 6)]), None);
        assert_eq!(batch_shown_by(&[(2, 6), (4, 4), (6, 2), (8, 0)]), None);
    }
}
