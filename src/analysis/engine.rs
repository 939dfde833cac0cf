//! What the engine's own metrics say of a cell. Counters cover all of it, warm-up too, since
//! some engines add to them only when a request ends.

use super::distribution::{Level, ratio};
use crate::model::sample::{EngineReading, Sample};
use serde::Serialize;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

const GB_PER_GIB: f64 = 1.073_741_824;

/// A queue in fewer readings than this, or in less than half of them, may have been a passing one.
const FEWEST_QUEUED: usize = 3;
/// A batch at its limit is this full, allowing for requests that have just ended.
const FULL: f64 = 0.95;

#[derive(Clone, Default, Serialize)]
pub struct EngineReport {
    pub running: Option<Level>,
    pub waiting: Option<Level>,
    /// How many requests ran whenever others waited, if a queue stood and that number held.
    #[serde(skip)]
    pub full_batch: Option<u64>,
    /// From 0 to 1.
    pub kv_usage: Option<Level>,
    pub kv_capacity_tokens: Option<f64>,
    pub kv_capacity_gb: Option<f64>,
    /// The most in use.
    pub kv_used_gb: Option<f64>,
    pub cache_hit_rate: Option<f64>,
    pub cached_tokens_by_tier: BTreeMap<String, f64>,
    pub preemptions: Option<f64>,
    /// Means for a request.
    pub queue_ms: Option<f64>,
    pub prefill_ms: Option<f64>,
    pub decode_ms: Option<f64>,
    pub prefill_tokens_per_s: Option<f64>,
    pub decode_tokens_per_s: Option<f64>,
    pub input_tokens: Option<f64>,
    pub output_tokens: Option<f64>,
    /// The output tokens of all our requests, to set against the server's count.
    pub client_output_tokens: u64,
    /// The most that they can have been, counting unfinished requests in full.
    #[serde(skip)]
    pub client_output_limit: f64,
    /// How far off the count may be only because it is printed to six digits.
    #[serde(skip)]
    pub rounding: f64,
    /// The server restarted, so counts may be short.
    pub counters_reset: bool,
    #[serde(skip)]
    pub rises: EngineReading,
}

/// All the requests of a cell, as its counters should have seen them.
#[derive(Clone, Copy, Default)]
pub struct Sent {
    pub requests: u64,
    pub output_tokens: u64,
    pub output_limit: f64,
}

/// How much each counter rose, and whether any started again from zero.
fn rises(readings: &[(u64, &EngineReading)]) -> (EngineReading, bool) {
    let (mut rises, mut latest, mut reset) = (EngineReading::new(), BTreeMap::new(), false);
    for (place, (_, reading)) in readings.iter().enumerate() {
        for (name, &value) in reading.iter().filter(|(name, _)| name.contains("_total")) {
            // A counter that appears later began at zero.
            let Some(before) = latest.insert(name, value).or((place > 0).then_some(0.0)) else {
                continue;
            };
            reset |= value < before;
            *rises.entry(name.clone()).or_default() +=
                if value < before { value } else { value - before };
        }
    }
    (rises, reset)
}

/// Only readings with a queue count, since the batch empties as the cell drains.
fn full_batch(readings: &[&EngineReading], running: Option<Level>) -> Option<u64> {
    let most = running?.max;
    let queued: Vec<f64> = readings
        .iter()
        .filter(|reading| reading.get("waiting") >= Some(&1.0))
        .filter_map(|reading| reading.get("running").copied())
        .collect();
    let queue_stood = queued.len() >= FEWEST_QUEUED.max(readings.len() / 2);
    let was_full = most > 0.0 && Level::of(queued.into_iter())?.mean >= FULL * most;
    (queue_stood && was_full).then_some(most as u64)
}

impl EngineReport {
    /// `kv_gib` is the cache's size where something else, such as the server's log, tells it.
    pub fn new(
        samples: &[Sample],
        window: &RangeInclusive<u64>,
        sent: Sent,
        is_whole: bool,
        kv_gib: Option<f64>,
    ) -> Option<Self> {
        let readings: Vec<(u64, &EngineReading)> = samples
            .iter()
            .filter_map(|sample| Some((sample.at_us, sample.engine.as_ref()?)))
            .collect();
        let (_, last) = readings.last()?;
        let (rises, counters_reset) = if is_whole { rises(&readings) } else { Default::default() };
        let rise = |name: &str| rises.get(name).copied();
        let over = |part: &str, whole: &str| ratio(rise(part)?, rise(whole)?);
        let measured: Vec<&EngineReading> = readings
            .iter()
            .filter(|(at, _)| *at > 0 && window.contains(at))
            .map(|&(_, reading)| reading)
            .collect();
        let level = |name: &str| {
            Level::of(measured.iter().filter_map(|reading| reading.get(name).copied()))
        };
        let mean_ms = |name: &str| ratio(rise(name)? * 1e3, sent.requests as f64);
        let (kv_usage, capacity) =
            (level("kv_usage"), last.get("kv_gib").copied().or(kv_gib).map(|gib| gib * GB_PER_GIB));
        let cache_hit_rate =
            over("cached_total", "input_total").or(over("cache_hits_total", "cache_queries_total"));
        let tier = |(name, &tokens): (&String, &f64)| {
            Some((name.strip_prefix("tier_total/")?.to_owned(), tokens)).filter(|_| tokens > 0.0)
        };
        let running = level("running");
        Some(Self {
            running,
            waiting: level("waiting"),
            full_batch: full_batch(&measured, running),
            kv_usage,
            kv_capacity_tokens: last.get("kv_tokens").copied(),
            kv_capacity_gb: capacity,
            kv_used_gb: kv_usage.zip(capacity).map(|(usage, capacity)| usage.max * capacity),
            cache_hit_rate,
            cached_tokens_by_tier: rises.iter().filter_map(tier).collect(),
            preemptions: rise("preemptions_total"),
            queue_ms: over("queue_s_total", "queued_total").map(|seconds| seconds * 1e3),
            prefill_ms: mean_ms("prefill_s_total"),
            decode_ms: mean_ms("decode_s_total"),
            prefill_tokens_per_s: over("input_total", "prefill_s_total")
                .map(|rate| rate * (1.0 - cache_hit_rate.unwrap_or(0.0))),
            decode_tokens_per_s: rise("output_total").zip(rise("decode_s_total")).and_then(
                |(tokens, seconds)| ratio((tokens - sent.requests as f64).max(0.0), seconds),
            ),
            input_tokens: rise("input_total"),
            output_tokens: rise("output_total"),
            client_output_tokens: sent.output_tokens,
            client_output_limit: sent.output_limit,
            rounding: last.get("output_total").map_or(0.0, |total| total * 1e-5),
            counters_reset,
            rises,
        })
    }

    /// Whether the server made tokens that we did not ask for.
    pub fn served_others(&self) -> bool {
        self.output_tokens
            .is_some_and(|theirs| theirs > self.client_output_limit * 1.02 + self.rounding)
    }

    pub fn kv_is_full(&self) -> bool {
        self.kv_usage.is_some_and(|usage| usage.max >= 0.9)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Each pair is the requests running and waiting, a second after the one before.
    fn batch_shown_by(gauges: &[(u8, u8)]) -> Option<u64> {
        let sample = |(second, &(running, waiting)): (u64, &(u8, u8))| Sample {
            at_us: second * 1_000_000,
            engine: Some(EngineReading::from([
                ("running".to_owned(), running.into()),
                ("waiting".to_owned(), waiting.into()),
            ])),
            ..Sample::default()
        };
        let samples: Vec<Sample> = (1..).zip(gauges).map(sample).collect();
        EngineReport::new(&samples, &(0..=u64::MAX), Sent::default(), true, None)?.full_batch
    }

    #[test]
    fn gauges_show_a_limit_in_spite_of_the_drain_but_not_from_a_passing_queue() {
        assert_eq!(batch_shown_by(&[(0, 0), (4, 4), (4, 4), (4, 4), (4, 1), (2, 0)]), Some(4));
        assert_eq!(batch_shown_by(&[(2, 6)]), None);
        assert_eq!(batch_shown_by(&[(2, 6), (4, 4), (6, 2), (8, 0)]), None);
    }
}
