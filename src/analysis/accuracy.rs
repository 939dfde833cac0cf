//! The client's timing error, measured against the simulator's record of the true times.

use super::client::BUSIEST_THREAD;
use super::pooled::Pooled;
use crate::model::record::{Phase, Record};
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::{Distribution, ratio};
use crate::model::results::warning::Code;
use crate::model::time::{self, Nanos};
use itertools::Itertools;
use serde::Serialize;

/// Figures are trusted only if the p99 TTFT error is at most this many milliseconds.
const WORST_TTFT_ERROR_MS: f64 = 1.0;
/// Figures are trusted only if the p99 error of the gaps between events is at most this share of the mean
/// gap.
const WORST_GAP_SHARE: f64 = 0.1;

/// The differences between the times that the client recorded and the true times.
#[derive(Default)]
pub struct Errors {
    ttft: Pooled,
    gap: Pooled,
    /// The true gaps between events.
    step: Pooled,
    events: usize,
    end_us: u64,
}

/// One load of a calibration.
#[derive(Clone, Serialize)]
pub struct Stage {
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
    /// The turns per conversation. None if the load has no conversations.
    pub turns: Option<u32>,
    pub events_per_s: Option<f64>,
    pub step_ms: Option<f64>,
    pub ttft_error_ms: Option<Distribution>,
    pub gap_error_ms: Option<Distribution>,
    pub send_lag_ms: Option<Distribution>,
    pub busiest_thread_share: Option<f64>,
    pub timestamp_source: Option<&'static str>,
    /// The reasons not to trust figures at this load. Empty if the figures can be trusted.
    #[serde(rename = "doubts")]
    pub faults: Vec<Fault>,
}

/// Why the client failed a stage of the calibration.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Fault {
    RequestsFailed,
    NothingFinished,
    TtftError,
    GapError,
    FellBehind,
}

/// The event rate above which the timings of one worker thread cannot be trusted.
#[derive(Debug, PartialEq, Serialize)]
pub struct Ceiling {
    pub events_per_s: f64,
    /// The highest rate at which the worker's timings were verified to be accurate.
    pub verified_events_per_s: f64,
    /// False if the simulator reached its own limit first. The ceiling is then extrapolated from the worker's
    /// CPU time.
    pub reached: bool,
}

#[derive(Serialize)]
pub struct Calibration {
    pub stages: Vec<Stage>,
    pub ceiling: Option<Ceiling>,
}

/// What one closed-loop stage shows about the ceiling.
#[derive(Clone, Copy)]
struct Attempt {
    events_per_s: f64,
    /// The worker's CPU time, as a share of one core.
    busy_share: Option<f64>,
    is_trusted: bool,
}

impl Errors {
    /// `truth` has the time at which the simulator wrote each event, measured from when it received the
    /// request. `truth` is empty if the times are unknown.
    pub fn add(&mut self, record: &Record, truth: &[Nanos]) {
        self.events += record.events_us.len();
        self.end_us = self.end_us.max(record.ended_us);
        if record.phase == Phase::Warmup {
            return;
        }
        if let (Some(measured), Some(&real)) = (record.ttft_us(), truth.first()) {
            self.ttft.add(measured.abs_diff(time::micros(real)), 1);
        }
        let measured_gaps = record.events_us.iter().tuple_windows().map(|(&a, &b)| b.abs_diff(a));
        let real_times = truth.iter().map(|&at| time::micros(at));
        let real_gaps = real_times.tuple_windows().map(|(a, b)| b.abs_diff(a));
        for (measured, real) in measured_gaps.zip(real_gaps) {
            self.gap.add(measured.abs_diff(real), 1);
            self.step.add(real, 1);
        }
    }

    pub fn stage(&self, cell: &CellResult) -> Stage {
        let ttft = self.ttft.distribution();
        let gap = self.gap.distribution();
        let step_ms = self.step.distribution().map(|step| step.mean);
        let turns = Some(cell.settings.work.most_turns()).filter(|&turns| turns > 1);
        let mut faults = Vec::new();
        if cell.figures.requests.failed > 0 {
            faults.push(Fault::RequestsFailed);
        }
        match ttft {
            None => faults.push(Fault::NothingFinished),
            // For a long request, the simulator's timestamp is the arrival of the last part that it found
            // waiting. So the simulator's TTFT excludes some of the upload.
            Some(ttft) if ttft.p99 > WORST_TTFT_ERROR_MS && turns.is_none() => {
                faults.push(Fault::TtftError)
            }
            Some(_) => {}
        }
        if gap.zip(step_ms).is_some_and(|(gap, step)| gap.p99 > WORST_GAP_SHARE * step) {
            faults.push(Fault::GapError);
        }
        if cell.warns(Code::ClientBound) {
            faults.push(Fault::FellBehind);
        }
        Stage {
            concurrency: cell.point.concurrency,
            rate: cell.point.rate,
            turns,
            events_per_s: ratio(self.events as f64, self.end_us as f64 / 1e6),
            step_ms,
            ttft_error_ms: ttft,
            gap_error_ms: gap,
            send_lag_ms: cell.client.send_lag_ms,
            busiest_thread_share: cell.client.busiest_thread_share,
            timestamp_source: cell.client.timestamp_source,
            faults,
        }
    }
}

impl Calibration {
    pub fn new(stages: Vec<Stage>) -> Self {
        let closed_loops =
            stages.iter().filter(|stage| stage.rate.is_none() && stage.turns.is_none());
        let attempts: Vec<Attempt> = closed_loops.map(Attempt::of).collect();
        Self { ceiling: ceiling(&attempts), stages }
    }
}

impl Attempt {
    fn of(stage: &Stage) -> Self {
        Self {
            events_per_s: stage.events_per_s.unwrap_or(0.0),
            busy_share: stage.busiest_thread_share,
            is_trusted: stage.faults.is_empty(),
        }
    }
}

fn ceiling(attempts: &[Attempt]) -> Option<Ceiling> {
    // An untrusted load caps the ceiling, even if a faster load passed by chance.
    let untrusted = attempts.iter().filter(|attempt| !attempt.is_trusted);
    let cap = untrusted.map(|attempt| attempt.events_per_s).min_by(f64::total_cmp);
    let fastest = attempts
        .iter()
        .filter(|attempt| attempt.is_trusted && cap.is_none_or(|cap| attempt.events_per_s < cap))
        .max_by(|a, b| a.events_per_s.total_cmp(&b.events_per_s))?;
    let verified = fastest.events_per_s;
    let reached = cap.is_some();
    let with_a_whole_core = fastest.busy_share.and_then(|busy| ratio(verified, busy));
    let events_per_s = match with_a_whole_core {
        Some(rate) if !reached => (rate * BUSIEST_THREAD).max(verified),
        _ => verified,
    };
    Some(Ceiling { events_per_s, verified_events_per_s: verified, reached })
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
    fn errors_are_measured_against_the_true_times_and_large_errors_are_faults() {
        let close = stage(&[50_020, 60_010, 70_040]);
        let errors = [close.ttft_error_ms, close.gap_error_ms].map(|error| error.unwrap().max);
        assert_eq!((errors, close.faults), ([0.02, 0.03], vec![]));
        assert_eq!(stage(&[55_000, 65_000, 75_000]).faults, [Fault::TtftError]);
        assert_eq!(stage(&[50_000, 70_000, 70_000]).faults, [Fault::GapError]);
        assert_eq!(stage(&[]).faults, [Fault::NothingFinished]);
    }

    #[test]
    fn the_ceiling_is_below_the_first_untrusted_load_or_else_estimated() {
        let trusted =
            |events_per_s, busy| Attempt { events_per_s, busy_share: Some(busy), is_trusted: true };
        let untrusted = |rate, busy| Attempt { is_trusted: false, ..trusted(rate, busy) };
        let found = |attempts: &[Attempt]| {
            ceiling(attempts).map(|found| (found.events_per_s.round(), found.reached))
        };
        let slow = trusted(100.0, 0.01);
        let fast = trusted(50e3, 0.45);
        assert_eq!(found(&[slow, fast]), Some((100e3, false)));
        assert_eq!(found(&[slow, fast, untrusted(90e3, 1.0)]), Some((50e3, true)));
        assert_eq!(found(&[slow, untrusted(25e3, 0.2), fast]), Some((100.0, true)));
        assert_eq!(found(&[untrusted(100.0, 0.01), fast]), None);
    }
}
