//! Curves and their answers. A curve is a set of cells that differ only in load.

use super::capacity::{AtSpeed, Capacity, Sizing};
use super::cell::CellResult;
use super::headline::Basis;
use super::point::Point;
use super::reuse::CacheFit;
use super::verdict::{Reason, Validity, Verdict};
use super::warning::{Code, Warning};
use crate::model::counted::{Counted, HasThroughput};
use crate::model::dimension::Difference;
use crate::stats::estimate::{Estimate, Mean};
use crate::stats::policy::NEARBY_LOAD_RATIO;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Serialize, JsonSchema)]
pub struct Curve {
    /// The ids of the curve's cells.
    pub cells: Vec<String>,
    pub basis: Basis,
    pub levels: Vec<Level>,
    /// None if the sweet spot was not reached, or is inconclusive.
    pub sweet_spot: Option<SweetSpot>,
    /// The highest load that meets the SLO. In an open loop without an SLO, this is the highest sustained
    /// load.
    pub highest_within_slo: Option<Point>,
    /// The highest load that passed the output check and is below every corrupt load.
    pub correct_up_to: Option<Point>,
    /// The throughput at the standard per-user speeds and at the SLO's speed. A speed is listed only if it
    /// lies between two levels.
    pub at_speeds: Vec<AtSpeed>,
    /// None unless some level meets an SLO.
    pub capacity: Option<Capacity>,
    /// None unless the load consists of agent sessions, and their cache hits show the cache's size.
    pub cache_fit: Option<CacheFit>,
    /// The server's limit on running requests. None unless some level queued behind the limit and no level
    /// exceeded it.
    pub slot_limit: Option<u64>,
    /// The differences between cells that were joined from several runs.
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

    /// Whether a server may carry more users than `sizing` says, because no tested load fails its SLO. `sizing` is
    /// that of `capacity` under a stricter or a looser SLO.
    pub fn may_carry_more(&self, capacity: &Capacity, sizing: &Sizing) -> bool {
        let top = self
            .levels
            .iter()
            .rfind(|level| !level.exploration)
            .and_then(|top| top.point.concurrency);
        let users = sizing.users_per_server;
        top.is_some_and(|top| users >= top.into())
            || (capacity.at_best.is_none() && users >= capacity.sizing.users_per_server)
    }

    pub fn warns(&self, code: Code) -> bool {
        self.warnings.iter().any(|warning| warning.code() == code)
    }

    /// The highest level that meets the SLO or is sustained. If there is no SLO or rate to pass, this is the
    /// level with the highest throughput.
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

    /// Whether any level of the curve was measured. If no level was measured, each level has its own message.
    pub fn was_measured(&self) -> bool {
        self.levels.iter().any(|level| level.why_inconclusive() != Some(Reason::NotMeasured))
    }

    /// Any one of the curve's cells. Use it to read the settings that all the cells share.
    pub fn any_cell<'a>(&self, cells: &'a [CellResult]) -> &'a CellResult {
        &cells[self.levels[0].typical]
    }
}

/// One load of a curve, aggregated over its repeats.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Level {
    #[serde(flatten)]
    pub point: Point,
    pub cells: Vec<String>,
    pub basis: Basis,
    pub output_tokens_per_s: Option<Estimate>,
    pub requests_per_s: Option<Estimate>,
    pub ttft_p50_ms: Option<Estimate>,
    pub tpot_p50_ms: Option<Estimate>,
    /// Whether the level is valid, had at most 1% failures, and was measured in full and not only explored.
    pub usable: bool,
    /// Whether the output of this level or of a lower level is corrupt.
    pub corrupt: bool,
    /// Whether the level is usable, was sustained, and met any SLO.
    pub passes: Verdict,
    /// Whether a search explored the level without measuring it in full. Charts and conclusions exclude such
    /// a level.
    pub exploration: bool,
    #[serde(skip)]
    pub validity: Validity,
    /// The load as one number.
    #[serde(skip)]
    pub load: f64,
    /// The load in words.
    #[serde(skip)]
    pub name: String,
    /// The logarithm of the steady throughput. None unless the server served the load.
    #[serde(skip)]
    pub mean: Option<Mean>,
    /// The index of each repeat in `Results::cells`.
    #[serde(skip)]
    pub cell_indexes: Vec<usize>,
    /// The index in `Results::cells` of the repeat with the median throughput. With an even number of
    /// repeats, this is the slower of the two middle repeats.
    #[serde(skip)]
    pub typical: usize,
    #[serde(skip)]
    pub slot_limit: Option<u64>,
    /// Whether requests queued at the server all the time, so that more requests would only wait longer.
    #[serde(skip)]
    pub is_saturated: bool,
    /// Whether a search has explored the level and has not measured it again.
    #[serde(skip)]
    pub is_unconfirmed: bool,
    /// Whether the level passes by its point estimates, ignoring their intervals.
    #[serde(skip)]
    pub seems_to_pass: bool,
    /// The level's latency as a multiple of the SLO's limit.
    #[serde(skip)]
    pub share_of_limit: Option<f64>,
    /// The jobs per second that the server completed. None unless the offered rate was higher.
    #[serde(skip)]
    pub capacity: Option<f64>,
}

impl Level {
    /// The steady throughput, if the level passes by its point estimates.
    pub fn passing_throughput(&self) -> Option<f64> {
        self.throughput().filter(|_| self.seems_to_pass)
    }

    /// Whether a search would try a load between this level and a lower load.
    pub fn is_far_above(&self, load: f64) -> bool {
        self.load > (NEARBY_LOAD_RATIO * load).ceil()
    }

    /// Why the level has no throughput to compare with other levels. None if the level has one, or if the
    /// server refused the load or corrupted the output.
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

#[derive(Clone, Serialize, JsonSchema)]
pub struct SweetSpot {
    #[serde(flatten)]
    pub point: Point,
    pub basis: Basis,
    pub output_tokens_per_s: f64,
    pub requests_per_s: Option<f64>,
    /// The lowest concurrency whose throughput is close to the best throughput.
    pub close: Option<u32>,
    /// The throughput at `close`, as a share of the best throughput.
    pub close_share: Option<f64>,
}

/// The levels on both sides of the highest passing load, as indices into `Curve::levels`, which is sorted by
/// load.
#[derive(Clone, Copy, Default)]
pub struct Bracket {
    /// The highest level that passes and is below every failing level.
    pub passes: Option<usize>,
    /// The lowest level that fails.
    pub lowest_failing: Option<usize>,
    /// The level that makes the highest passing load inconclusive, and the reason.
    pub obstacle: Option<(usize, Reason)>,
}

/// The combined rates of several servers that were measured at the same time.
#[derive(Serialize, JsonSchema)]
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
