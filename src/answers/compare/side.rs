//! What a gate needs to know of one side of a pair.

use super::matching::Repeats;
use crate::model::metric::{E2E, TPOT, TTFT};
use crate::model::results::distribution::Distribution;
use crate::model::results::verdict::{Reason, Verdict};

/// What a gate needs to know of one run's part in a pair.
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
    /// Of each repeat.
    pub ttfts: Vec<Distribution>,
    pub e2es: Vec<Distribution>,
    /// When each repeat began, which tells one measurement from another.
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

    /// Such a server gives the rate that it is offered, and only its latencies tell.
    pub fn kept_up(&self) -> bool {
        self.sustained == Some(Verdict::Yes)
    }
}
