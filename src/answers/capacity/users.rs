//! The number of users that a server supports at a level of a curve, or between two levels.

use crate::answers::curve::{between, knot};
use crate::model::results::bottleneck::Cause;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Level;
use crate::model::results::verdict::{Reason, Validity, Verdict};
use crate::stats::estimate::Estimate;
use crate::stats::policy::TOLERANCE;

#[derive(Clone, Copy)]
pub struct ServedLoad {
    pub users: u64,
    pub throughput: Estimate,
}

/// A curve's levels in order of load, without the levels that were only explored.
pub struct Levels<'a> {
    all: Vec<&'a Level>,
    cells: &'a [CellResult],
}

impl<'a> Levels<'a> {
    pub fn new(levels: &'a [Level], cells: &'a [CellResult]) -> Self {
        Self { all: levels.iter().filter(|level| !level.exploration).collect(), cells }
    }

    fn cell(&self, level: &Level) -> &CellResult {
        &self.cells[level.typical]
    }

    /// The measured users and throughput of a level. None if it has no throughput, or less than one user.
    pub fn at(&self, level: &Level) -> Option<ServedLoad> {
        let users = self.cell(level).users().map(|users| users as u64);
        Some(ServedLoad {
            users: users.filter(|&users| users > 0)?,
            throughput: level.output_tokens_per_s?,
        })
    }

    /// The upper bound on the users and throughput, given a failing level and a lower level that passes.
    pub fn just_below(&self, lowest_failing: &Level, passing: &Level) -> Option<ServedLoad> {
        let known = self.at(passing)?;
        if self.cell(passing).settings.load.is_open() {
            return Some(in_proportion(known, lowest_failing.load / passing.load));
        }
        let users = lowest_failing.load - 1.0;
        let ends = knot(passing, passing.load).zip(knot(lowest_failing, lowest_failing.load));
        let throughput = ends.and_then(|ends| between::by_load(ends.into(), users));
        // If interpolation is not possible, assume that no user is faster than at the lower load.
        let at_most = known.throughput.divided_by(passing.load / users);
        Some(ServedLoad { users: users as u64, throughput: throughput.unwrap_or(at_most) })
    }

    /// The load to advise, given the highest passing level. A level can pass with latencies slightly above
    /// their limits. The number of users is then reduced by the same ratio.
    pub fn advised(&self, passing: &Level, lowest_failing: Option<&Level>) -> Option<ServedLoad> {
        let measured = self.at(passing)?;
        let reports = &self.cell(passing).verdicts.slo.as_ref()?.objectives;
        let worst_share_of_limit =
            reports.iter().filter_map(|report| report.share_of_limit?.high).fold(0.0, f64::max);
        if worst_share_of_limit > 1.0 && measured.users > 1 {
            return Some(in_proportion(
                measured,
                worst_share_of_limit.min(1.0 + TOLERANCE).recip(),
            ));
        }
        let next = self
            .after(passing)
            .filter(|next| lowest_failing.is_some_and(|it| it.load == next.load));
        Some(next.and_then(|next| self.interpolate(passing, next, 1.0)).unwrap_or(measured))
    }

    /// Estimates the load that meets the SLO if every latency limit is multiplied by `factor`. The estimate
    /// uses only the measured percentiles.
    pub fn within(&self, factor: f64) -> Option<ServedLoad> {
        let meets = |level: &&&Level| {
            let keeps_up = self.cell(level).verdicts.sustained != Some(Verdict::No);
            level.usable && keeps_up && level.share_of_limit.is_some_and(|share| share <= factor)
        };
        let conclusive = self
            .all
            .iter()
            .filter(|level| level.validity.why_inconclusive().is_none() && !is_too_short(level));
        let highest = conclusive.take_while(meets).last()?;
        self.after(highest)
            .and_then(|next| self.interpolate(highest, next, factor))
            .or_else(|| self.at(highest))
    }

    fn after(&self, level: &Level) -> Option<&'a Level> {
        self.all.iter().copied().find(|other| other.load > level.load)
    }

    /// Interpolates between two levels on a straight line in log-log. The result is the load at which the
    /// first latency comes within the tolerance of `factor` times its limit. None if that load is not above
    /// `lower`, or if there may be a cliff between the levels.
    fn interpolate(&self, lower: &Level, higher: &Level, factor: f64) -> Option<ServedLoad> {
        let [below, above] = [lower, higher].map(|level| self.cell(level));
        if below.settings.load.is_open()
            || higher.validity != Validity::Valid
            || is_too_short(higher)
            || may_be_past_a_cliff(above)
        {
            return None;
        }
        // Above its slot limit, a server runs at the same speed and only its queue grows.
        let slot_limit = higher.slot_limit.map(|slots| slots as f64);
        let end = Some(slot_limit.unwrap_or(higher.load).min(higher.load))
            .filter(|&end| end > lower.load)?;
        let reports = below.verdicts.slo.as_ref()?.objectives.iter();
        let mut users = end;
        for (from, to) in reports.zip(&above.verdicts.slo.as_ref()?.objectives) {
            let start = from.share_of_limit?.value;
            let allowed_rise = (1.0 - TOLERANCE) * factor / start;
            let rise = to.share_of_limit?.value / start;
            let has_queued = slot_limit.is_some() && !from.objective.metric.is_of_decoding();
            // Below the slot limit, assume that waiting time grows no faster than the load.
            let power = if has_queued { 1.0 } else { rise.ln() / (end / lower.load).ln() };
            if rise > allowed_rise {
                users = users.min(lower.load * allowed_rise.max(1.0).powf(power.recip()));
            }
        }
        let users = users.floor().min(higher.load - 1.0);
        let ends = [knot(lower, lower.load)?, knot(higher, end)?];
        let throughput = between::by_load(ends, users).filter(|_| users > lower.load)?;
        Some(ServedLoad { users: users as u64, throughput })
    }
}

/// Multiplies the number of users by about `factor`, and keeps the throughput per user.
fn in_proportion(known: ServedLoad, factor: f64) -> ServedLoad {
    let users = (known.users as f64 * factor) as u64;
    ServedLoad { users, throughput: known.throughput.divided_by(known.users as f64 / users as f64) }
}

/// Whether the level was so short that its latencies may have had no time to rise.
fn is_too_short(level: &Level) -> bool {
    level.passes == Verdict::Unknown(Reason::TooShort)
}

/// Whether performance may have dropped suddenly below this cell's load. A full cache, a throttled GPU or an
/// overloaded client can cause such a drop at any load.
fn may_be_past_a_cliff(cell: &CellResult) -> bool {
    let cause = cell.bottleneck.as_ref().map(|bottleneck| bottleneck.cause());
    cause.is_some_and(|cause| cause.is_a_limit() && cause != Cause::Slots)
        || cell.prefix_cache.as_ref().is_some_and(|reuse| reuse.falls_short)
}
