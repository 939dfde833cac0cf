//! What a cell's requests show of the long run, with intervals. Its verdicts are decided from these.

use super::figures::Steady;
use super::slo::SloReport;
use super::verdict::Verdict;
use crate::model::stability::Pauses;
use crate::stats::change::Change;
use crate::stats::estimate::Mean;
use std::ops::Range;

/// Each mean is of a logarithm.
#[derive(Clone, Default)]
pub struct Estimates {
    /// None if the cell was too short to have a steady window.
    pub steady: Option<Steady>,
    pub throughput: Option<Mean>,
    /// The error that all the cell's requests share, which is that of the server's speed. Its value is 0.
    pub shared_error: Option<Mean>,
    /// Of the median TPOT and the median TTFT, in seconds.
    pub tpot: Option<Mean>,
    pub ttft: Option<Mean>,
    /// How many consecutive requests are correlated.
    pub overlap: f64,
    /// Whether the load is a closed loop of equal requests.
    pub is_regular: bool,
    /// Whether requests waited for a notable part of their time.
    pub has_queue: bool,
    /// The length of the steady window, in turnovers. Infinite for equal
    /// requests in a closed loop, whose every turnover is the same.
    pub turnovers: f64,
    /// None in a closed loop.
    pub sustained: Option<Sustained>,
    pub slo: Option<SloReport>,
    pub pauses: Pauses,
    /// A change of throughput within a closed loop.
    pub drift: Option<Drift>,
    /// How far a change of speed, or pauses that the cell did not meet, may have moved each logarithm.
    /// The means allow for it already.
    pub bias: f64,
}

#[derive(Clone, Copy)]
pub struct Sustained {
    pub verdict: Verdict,
    /// Whether the server kept up, going by the estimate and not by its interval.
    pub seems_so: bool,
}

#[derive(Clone)]
pub struct Drift {
    pub change: Change,
    /// When it happened, in seconds from the cell's start.
    pub during: Range<f64>,
    /// Whether even the quickest requests had slower steps afterwards. None if too few have ended since.
    pub has_slower_steps: Option<bool>,
}

impl Estimates {
    /// The margin of error of its throughput or of its per-user speed, whichever is wider, as a share.
    pub fn margin(&self) -> Option<f64> {
        let of_speed = self.tpot.and_then(Mean::relative_margin).unwrap_or(0.0);
        Some(self.throughput?.relative_margin()?.max(of_speed))
    }

    pub fn verdicts(&self) -> impl Iterator<Item = Verdict> {
        let sustained = self.sustained.map(|sustained| sustained.verdict);
        sustained.into_iter().chain(self.slo.as_ref().map(|slo| slo.met))
    }

    /// Whether the load passes, going by the estimates and not by their intervals.
    pub fn seems_to_pass(&self) -> bool {
        self.verdicts().all(|verdict| verdict != Verdict::No)
            && self.sustained.is_none_or(|sustained| sustained.seems_so)
            && self.slo.as_ref().and_then(SloReport::share_of_limit) <= Some(1.0)
    }
}

impl Drift {
    /// Whether the server itself became slower. Throughput also falls while a load is still settling.
    pub fn is_a_slowdown(&self) -> bool {
        self.change.to < self.change.from && self.has_slower_steps == Some(true)
    }
}
