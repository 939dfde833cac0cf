//! Curves, which are the cells that differ only in load, and what they answer.

use super::capacity::{AtSpeed, Capacity};
use super::cell::CellResult;
use super::headline::Basis;
use super::point::Point;
use super::reuse::CacheFit;
use super::verdict::{Reason, Validity, Verdict};
use super::warning::{Code, Warning};
use crate::model::counted::{Counted, HasThroughput};
use crate::model::dimension::Difference;
use crate::stats::estimate::{Estimate, Mean};
use crate::stats::policy::WIDEST_BRACKET;
use serde::Serialize;

#[derive(Clone, Serialize)]
pub struct Curve {
    /// Their ids.
    pub cells: Vec<String>,
    pub basis: Basis,
    pub levels: Vec<Level>,
    /// None if it was not reached, or is inconclusive.
    pub sweet_spot: Option<SweetSpot>,
    /// The highest load that meets the SLO; in an open loop without one, that is sustained.
    pub highest_within_slo: Option<Point>,
    /// The highest load whose output check passed, below any that is corrupt.
    pub correct_up_to: Option<Point>,
    /// At the usual speeds and the SLO's, as far as they lie between two levels.
    pub at_speeds: Vec<AtSpeed>,
    /// None unless some level meets an SLO.
    pub capacity: Option<Capacity>,
    /// None unless its load is agents' sessions, and their hits tell.
    pub cache_fit: Option<CacheFit>,
    /// The limit on running requests, if some level queued behind it and none passed it.
    pub slot_limit: Option<u64>,
    /// Between cells that were joined from several runs.
    pub differences: Vec<Difference>,
    pub warnings: Vec<Warning>,
    /// None if there is no SLO or rate to pass.
    #[serde(skip)]
    pub bracket: Option<Bracket>,
    #[serde(skip)]
    pub counted: Counted,
}

impl Curve {
    pub fn is_sized_between_levels(&self) -> bool {
        self.capacity.as_ref().is_some_and(|capacity| capacity.interpolated)
    }

    pub fn warns(&self, code: Code) -> bool {
        self.warnings.iter().any(|warning| warning.code() == code)
    }

    /// The highest that passes an SLO or is sustained; or with nothing to pass, the fastest.
    pub fn best_level(&self) -> Option<&Level> {
        if let Some(bracket) = self.bracket {
            return Some(&self.levels[bracket.passes?]);
        }
        let rate = |level: &Level| {
            (level.basis == Basis::Steady, level.output_tokens_per_s.map(|it| it.value))
        };
        let usable = self.levels.iter().filter(|level| level.usable);
        usable.reduce(|best, level| if rate(level) > rate(best) { level } else { best })
    }

    /// Whether the level is the sweet spot, and does not fail an SLO.
    pub fn is_sweet_spot(&self, level: &Level) -> bool {
        self.sweet_spot.as_ref().is_some_and(|spot| spot.point == level.point)
            && level.passes != Verdict::No
    }

    /// Whether any of its levels was measured. If none was, each has its own message.
    pub fn was_measured(&self) -> bool {
        self.levels.iter().any(|level| level.why_inconclusive() != Some(Reason::NotMeasured))
    }

    /// One of its cells, for what they all share.
    pub fn any_cell<'a>(&self, cells: &'a [CellResult]) -> &'a CellResult {
        &cells[self.levels[0].typical]
    }
}

/// One load of a curve, over its repeats.
#[derive(Clone, Serialize)]
pub struct Level {
    #[serde(flatten)]
    pub point: Point,
    pub cells: Vec<String>,
    pub basis: Basis,
    pub output_tokens_per_s: Option<Estimate>,
    pub requests_per_s: Option<Estimate>,
    pub ttft_p50_ms: Option<Estimate>,
    pub tpot_p50_ms: Option<Estimate>,
    /// It can bear an answer, and had at most 1% failures.
    pub usable: bool,
    /// Its output is corrupt, or that of a lower level is.
    pub corrupt: bool,
    /// It was also sustained, and met any SLO.
    pub passes: Verdict,
    /// A search left it before its figures were known. It is in no chart and no conclusion.
    pub exploration: bool,
    #[serde(skip)]
    pub validity: Validity,
    /// The load as one number, and in words.
    #[serde(skip)]
    pub load: f64,
    #[serde(skip)]
    pub name: String,
    /// The logarithm of its steady throughput, if the server served the load.
    #[serde(skip)]
    pub mean: Option<Mean>,
    /// Where each of its repeats is in the results.
    #[serde(skip)]
    pub places: Vec<usize>,
    /// Where the repeat with the median throughput is in the results; the slower, if two share it.
    #[serde(skip)]
    pub typical: usize,
    #[serde(skip)]
    pub slot_limit: Option<u64>,
    /// Requests queued for the server all the time, so more of them would only wait for longer.
    #[serde(skip)]
    pub is_saturated: bool,
    /// A search has explored it, and has not measured it again.
    #[serde(skip)]
    pub is_unconfirmed: bool,
    /// Whether it passes, going by its estimates and not by their intervals.
    #[serde(skip)]
    pub seems_to_pass: bool,
    /// Its latency as a multiple of the SLO's limit.
    #[serde(skip)]
    pub share_of_limit: Option<f64>,
    /// The jobs a second that the server got through, if it was offered more.
    #[serde(skip)]
    pub capacity: Option<f64>,
}

impl Level {
    /// Whether a search would try a load between this level and a lower load.
    pub fn is_far_above(&self, load: f64) -> bool {
        self.load > (WIDEST_BRACKET * load).ceil()
    }

    /// Why it has no throughput to set against those of other levels, unless it was too much.
    pub fn why_inconclusive(&self) -> Option<Reason> {
        match self.validity {
            Validity::Excluded(reason) => Some(reason),
            Validity::Valid if self.basis != Basis::Steady => Some(Reason::TooShort),
            Validity::Valid | Validity::Refused | Validity::Corrupt => None,
        }
    }

    pub fn throughput(&self) -> Option<f64> {
        let counts = self.usable && self.basis == Basis::Steady;
        if counts { Some(self.output_tokens_per_s?.value) } else { None }
    }
}

#[derive(Clone, Serialize)]
pub struct SweetSpot {
    #[serde(flatten)]
    pub point: Point,
    pub basis: Basis,
    pub output_tokens_per_s: f64,
    pub requests_per_s: Option<f64>,
    /// The smallest level that comes close, and its share of the best.
    pub close: Option<u32>,
    pub close_share: Option<f64>,
}

/// Places among the levels, which are in order of load.
#[derive(Clone, Copy, Default)]
pub struct Bracket {
    /// The highest that passes, below any that is too much.
    pub passes: Option<usize>,
    /// The lowest that is too much.
    pub too_much: Option<usize>,
    /// The one that keeps the limit from being known, and why.
    pub obstacle: Option<(usize, Reason)>,
}

/// Several servers that were measured at once.
#[derive(Serialize)]
pub struct Together {
    #[serde(flatten)]
    pub point: Point,
    pub cells: Vec<String>,
    pub basis: Basis,
    pub output_tokens_per_s: Option<f64>,
    pub requests_per_s: Option<f64>,
    #[serde(skip)]
    pub counted: Counted,
}

impl HasThroughput for Curve {
    fn counted(&self) -> Counted {
        self.counted
    }
}

impl HasThroughput for Together {
    fn counted(&self) -> Counted {
        self.counted
    }
}
