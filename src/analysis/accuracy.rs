//! The client's own error, against the simulator's record of what really happened.

use super::client::BUSIEST_THREAD;
use super::pooled::Pooled;
use crate::model::record::{Phase, Record};
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::{Distribution, ratio};
use crate::model::results::warning::Code;
use crate::model::time::{self, Nanos};
use serde::Serialize;

/// Figures are trusted while the p99 errors are within this much of a TTFT and this share of a gap.
const WORST_TTFT_ERROR_MS: f64 = 1.0;
const WORST_GAP_SHARE: f64 = 0.1;

#[derive(Default)]
pub struct Errors {
    ttft: Pooled,
    gap: Pooled,
    /// Of the true gaps.
    step: Pooled,
    events: usize,
    end_us: u64,
}

/// One load of a calibration.
#[derive(Clone, Serialize)]
pub struct Stage {
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
    pub events_per_s: Option<f64>,
    pub step_ms: Option<f64>,
    pub ttft_error_ms: Option<Distribution>,
    pub gap_error_ms: Option<Distribution>,
    pub send_lag_ms: Option<Distribution>,
    pub busiest_thread_share: Option<f64>,
    pub timestamp_source: Option<&'static str>,
    /// Why figures at this load would not be trusted. Empty if they would.
    pub doubts: Vec<&'static str>,
}

/// The event rate above which one worker thread is not to be trusted.
#[derive(Debug, PartialEq, Serialize)]
pub struct Ceiling {
    pub events_per_s: f64,
    /// The highest rate at which it was seen to be right.
    pub verified_events_per_s: f64,
    /// False if the simulator gave out first, so that the ceiling comes from the worker's CPU time.
    pub reached: bool,
}

#[derive(Serialize)]
pub struct Calibration {
    pub stages: Vec<Stage>,
    pub ceiling: Option<Ceiling>,
}

impl Errors {
    /// `truth` is when each event was written, from the request's receipt; or empty if not known.
    pub fn add(&mut self, record: &Record, truth: &[Nanos]) {
        self.events += record.events_us.len();
        self.end_us = self.end_us.max(record.ended_us);
        if record.phase == Phase::Warmup {
            return;
        }
        let both: Vec<(u64, u64)> = record
            .events_us
            .iter()
            .zip(truth)
            .map(|(&ours, &ns)| (ours, time::micros(ns)))
            .collect();
        both.first().inspect(|(ours, real)| self.ttft.add(ours.abs_diff(*real), 1));
        for pair in both.windows(2) {
            let (ours, real) = (pair[1].0.abs_diff(pair[0].0), pair[1].1.abs_diff(pair[0].1));
            self.gap.add(ours.abs_diff(real), 1);
            self.step.add(real, 1);
        }
    }

    pub fn stage(&self, cell: &CellResult) -> Stage {
        let (ttft, gap) = (self.ttft.distribution(), self.gap.distribution());
        let step_ms = self.step.distribution().map(|step| step.mean);
        let doubts = [
            (cell.figures.requests.failed > 0, "requests failed"),
            (ttft.is_none(), "no request finished"),
            (ttft.is_some_and(|ttft| ttft.p99 > WORST_TTFT_ERROR_MS), "TTFT error"),
            (
                gap.zip(step_ms).is_some_and(|(gap, step)| gap.p99 > WORST_GAP_SHARE * step),
                "gap error",
            ),
            (cell.warnings.iter().any(|warning| warning.code == Code::ClientBound), "fell behind"),
        ];
        Stage {
            concurrency: cell.point.concurrency,
            rate: cell.point.rate,
            events_per_s: ratio(self.events as f64, self.end_us as f64 / 1e6),
            step_ms,
            ttft_error_ms: ttft,
            gap_error_ms: gap,
            send_lag_ms: cell.client.send_lag_ms,
            busiest_thread_share: cell.client.busiest_thread_share,
            timestamp_source: cell.client.timestamp_source,
            doubts: doubts
                .into_iter()
                .filter_map(|(holds, doubt)| holds.then_some(doubt))
                .collect(),
        }
    }
}

impl Calibration {
    pub fn new(stages: Vec<Stage>) -> Self {
        let rates = stages.iter().filter(|stage| stage.rate.is_none()).map(|stage| {
            (stage.events_per_s.unwrap_or(0.0), stage.busiest_thread_share, stage.doubts.is_empty())
        });
        Self { ceiling: ceiling(rates.collect()), stages }
    }
}

/// From each closed loop's event rate, its worker's share of a core, and whether it was trusted.
fn ceiling(mut loads: Vec<(f64, Option<f64>, bool)>) -> Option<Ceiling> {
    // A load in doubt caps the ceiling, even if a faster one happened to pass.
    let doubted = loads.iter().filter(|load| !load.2).map(|load| load.0).min_by(f64::total_cmp);
    loads.retain(|load| load.2 && doubted.is_none_or(|doubted| load.0 < doubted));
    let &(verified, busy, _) = loads.iter().max_by(|a, b| a.0.total_cmp(&b.0))?;
    let by_cpu = busy.filter(|_| doubted.is_none()).and_then(|busy| ratio(verified, busy));
    Some(Ceiling {
        events_per_s: by_cpu.map_or(verified, |rate| (rate * BUSIEST_THREAD).max(verified)),
        verified_events_per_s: verified,
        reached: doubted.is_some(),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn stage(events_us: &[u64]) -> Stage {
        let mut errors = Errors::default();
        let record = Record { events_us: events_us.to_vec(), ..Record::default() };
        errors.add(&record, &[50_000_000, 60_000_000, 70_000_000]);
        errors.stage(&CellResult::default())
    }

    #[test]
    fn errors_are_against_the_truth_and_large_ones_raise_doubts() {
        let close = stage(&[50_020, 60_010, 70_040]);
        let errors = [close.ttft_error_ms, close.gap_error_ms].map(|error| error.unwrap().max);
        assert_eq!((errors, close.doubts), ([0.02, 0.03], vec![]));
        assert_eq!(stage(&[55_000, 65_000, 75_000]).doubts, ["TTFT error"]);
        assert_eq!(stage(&[50_000, 70_000, 70_000]).doubts, ["gap error"]);
        assert_eq!(stage(&[]).doubts, ["no request finished"]);
    }

    #[test]
    fn the_ceiling_is_below_the_first_doubt_or_else_estimated() {
        let (slow, fast) = ((100.0, Some(0.01), true), (50e3, Some(0.45), true));
        let found = |loads| ceiling(loads).map(|found| (found.events_per_s.round(), found.reached));
        assert_eq!(found(vec![slow, fast]), Some((100e3, false)));
        assert_eq!(found(vec![slow, fast, (90e3, Some(1.0), false)]), Some((50e3, true)));
        assert_eq!(found(vec![slow, (25e3, Some(0.2), false), fast]), Some((100.0, true)));
        assert_eq!(found(vec![(100.0, Some(0.01), false), fast]), None);
    }
}
