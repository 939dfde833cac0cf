//! The users that a server carries at a level of a curve, and between two.

use crate::answers::curve::{between, knot};
use crate::model::results::bottleneck::Cause;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Level;
use crate::model::results::verdict::{Reason, Validity, Verdict};
use crate::stats::estimate::Estimate;
use crate::stats::policy::TOLERANCE;

#[derive(Clone, Copy)]
pub struct Carried {
    pub users: u64,
    pub throughput: Estimate,
}

/// A curve's levels in order of load, without those that were only explored.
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

    /// None if it has no rate, or less than one user.
    pub fn at(&self, level: &Level) -> Option<Carried> {
        let users = self.cell(level).users().map(|users| users as u64);
        Some(Carried {
            users: users.filter(|&users| users > 0)?,
            throughput: level.output_tokens_per_s?,
        })
    }

    /// The most that there can be, if one level is too much and a lower one passes.
    pub fn just_below(&self, too_much: &Level, passing: &Level) -> Option<Carried> {
        let known = self.at(passing)?;
        if self.cell(passing).settings.load.is_open() {
            return Some(in_proportion(known, too_much.load / passing.load));
        }
        let users = too_much.load - 1.0;
        let ends = knot(passing, passing.load).zip(knot(too_much, too_much.load));
        let throughput = ends.and_then(|ends| between::by_load(ends.into(), users));
        // Failing that: no user gets more than at the lighter load.
        let at_most = known.throughput.divided_by(passing.load / users);
        Some(Carried { users: users as u64, throughput: throughput.unwrap_or(at_most) })
    }

    /// What to advise, if this is the highest level that passes. A level can pass with latencies a
    /// little over their limits, and then has as many users fewer.
    pub fn advised(&self, passing: &Level, too_much: Option<&Level>) -> Option<Carried> {
        let measured = self.at(passing)?;
        let reports = &self.cell(passing).verdicts.slo.as_ref()?.objectives;
        let most =
            reports.iter().filter_map(|report| report.share_of_limit?.high).fold(0.0, f64::max);
        if most > 1.0 && measured.users > 1 {
            return Some(in_proportion(measured, most.min(1.0 + TOLERANCE).recip()));
        }
        let next =
            self.after(passing).filter(|next| too_much.is_some_and(|it| it.load == next.load));
        Some(next.and_then(|next| self.towards(passing, next, 1.0)).unwrap_or(measured))
    }

    /// An estimate for limits that are `factor` times as long, by the percentiles alone.
    pub fn within(&self, factor: f64) -> Option<Carried> {
        let meets = |level: &&&Level| {
            let keeps_up = self.cell(level).verdicts.sustained != Some(Verdict::No);
            level.usable && keeps_up && level.share_of_limit.is_some_and(|share| share <= factor)
        };
        let telling = self
            .all
            .iter()
            .filter(|level| level.validity.why_inconclusive().is_none() && !is_too_short(level));
        let highest = telling.take_while(meets).last()?;
        self.after(highest)
            .and_then(|next| self.towards(highest, next, factor))
            .or_else(|| self.at(highest))
    }

    fn after(&self, level: &Level) -> Option<&'a Level> {
        self.all.iter().copied().find(|other| other.load > level.load)
    }

    /// Where the first latency comes within the tolerance of `factor` times its limit, on a straight line
    /// in log-log. None if that is no further, or there may be a cliff on the way.
    fn towards(&self, lower: &Level, higher: &Level, factor: f64) -> Option<Carried> {
        let [below, above] = [lower, higher].map(|level| self.cell(level));
        if below.settings.load.is_open()
            || higher.validity != Validity::Valid
            || is_too_short(higher)
            || may_be_past_a_cliff(above)
        {
            return None;
        }
        // Past its slots a server runs as it does at them, and only its queue grows.
        let full = higher.slot_limit.map(|slots| slots as f64);
        let end =
            Some(full.unwrap_or(higher.load).min(higher.load)).filter(|&end| end > lower.load)?;
        let reports = below.verdicts.slo.as_ref()?.objectives.iter();
        let mut users = end;
        for (from, to) in reports.zip(&above.verdicts.slo.as_ref()?.objectives) {
            let start = from.share_of_limit?.value;
            let room = (1.0 - TOLERANCE) * factor / start;
            let rise = to.share_of_limit?.value / start;
            let has_queued = full.is_some() && !from.objective.metric.is_of_decoding();
            // Up to its slots, a wait is taken to grow no faster than the load.
            let power = if has_queued { 1.0 } else { rise.ln() / (end / lower.load).ln() };
            if rise > room {
                users = users.min(lower.load * room.max(1.0).powf(power.recip()));
            }
        }
        let users = users.floor().min(higher.load - 1.0);
        let ends = [knot(lower, lower.load)?, knot(higher, end)?];
        let throughput = between::by_load(ends, users).filter(|_| users > lower.load)?;
        Some(Carried { users: users as u64, throughput })
    }
}

/// About this many times the users, each of whom gets as much as before.
fn in_proportion(known: Carried, factor: f64) -> Carried {
    let users = (known.users as f64 * factor) as u64;
    Carried { users, throughput: known.throughput.divided_by(known.users as f64 / users as f64) }
}

/// Its latencies may have had no time to rise.
fn is_too_short(level: &Level) -> bool {
    level.passes == Verdict::Unknown(Reason::TooShort)
}

/// A full cache, a throttled GPU or the client can set in at any load, and then all at once.
fn may_be_past_a_cliff(cell: &CellResult) -> bool {
    let cause = cell.bottleneck.as_ref().map(|bottleneck| bottleneck.cause());
    cause.is_some_and(|cause| cause.is_a_limit() && cause != Cause::Slots)
        || cell.prefix_cache.as_ref().is_some_and(|reuse| reuse.falls_short)
}
