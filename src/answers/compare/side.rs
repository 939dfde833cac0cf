//! One run's side of a pair of matched levels.

use super::matching::Repeats;
use crate::model::metric::{E2E, TPOT, TTFT};
use crate::model::results::distribution::Distribution;
use crate::model::results::verdict::{Reason, Verdict};

/// What a gate needs to know about one run at one level.
pub struct Side {
    pub reason: Option<Reason>,
    pub sustained: Option<Verdict>,
    pub failed_repeats: usize,
    pub has_tpot: bool,
    /// The median TPOT, which is about the time of a step.
    pub step_ms: f64,
    pub hung_share: f64,
    pub invalid_share: f64,
    pub least_invalid_share: f64,
    pub has_unchecked_output: bool,
    /// The TTFT distribution of each repeat.
    pub ttfts: Vec<Distribution>,
    pub e2es: Vec<Distribution>,
    /// The start time of each repeat, which identifies the measurement.
    pub starts: Vec<Option<String>>,
}

impl Side {
    pub(super) fn new(repeats: &Repeats) -> Self {
        let cells = || repeats.good.iter().map(|measured| &measured.cell);
        Self {
            reason: cells().find_map(|cell| cell.verdicts.validity.why_inconclusive()),
            sustained: cells().filter_map(|cell| cell.verdicts.sustained).reduce(Verdict::and),
            failed_repeats: repeats.failed,
            has_tpot: cells().all(|cell| cell.figures.of(&TPOT).is_some()),
            step_ms: cells().filter_map(|cell| TPOT.value(cell)).fold(0.0, f64::max),
            hung_share: cells().map(|cell| cell.jobs.hung_share).fold(0.0, f64::max),
            invalid_share: cells().map(|cell| cell.figures.invalid_share()).fold(0.0, f64::max),
            least_invalid_share: cells()
                .map(|cell| cell.figures.least_invalid_share())
                .fold(0.0, f64::max),
            has_unchecked_output: cells().any(|cell| cell.has_unchecked_output()),
            ttfts: cells().filter_map(|cell| cell.figures.of(&TTFT)).collect(),
            e2es: cells().filter_map(|cell| cell.figures.of(&E2E)).collect(),
            starts: cells().map(|cell| cell.started_at.clone()).collect(),
        }
    }

    /// Whether the server sustained the offered rate. If it did, only its latencies show its speed.
    pub fn kept_up(&self) -> bool {
        self.sustained == Some(Verdict::Yes)
    }
}
