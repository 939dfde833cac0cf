//! The users that a server carries at a level of a curve, and between two.

use crate::analysis::interval::NORMAL;
use crate::answers::curve::{between, knot};
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Level;
use crate::model::results::distribution::Estimate;
use crate::model::results::verdict::{Doubt, Standing, Verdict};
use crate::model::results::warning::Cause;

/// Latencies are to be only this share of their limits, as no level is known exactly.
const AIM: f64 = 0.965;

/// Just below a level, a latency is taken to go as this power of the load...
const USUAL_POWER: f64 = 0.5;
/// ...and at least this share of its users is kept.
const LEAST_KEPT: f64 = 0.92;
/// But past this share of a limit it is as likely to miss as not, and loses a user however few it has.
const ON_THE_EDGE: f64 = 0.99;

#[derive(Clone, Copy)]
pub struct Carried {
    pub users: u64,
    pub throughput: Estimate,
}

pub struct Levels<'a> {
    pub all: &'a [Level],
    pub cells: &'a [CellResult],
}

impl Levels<'_> {
    fn cell(&self, place: usize) -> &CellResult {
        &self.cells[self.all[place].typical]
    }

    /// None if it has no rate, or less than one user.
    pub fn at(&self, place: usize) -> Option<Carried> {
        let (level, cell) = (&self.all[place], self.cell(place));
        let users = cell.users().map(|users| users as u64);
        let value = level.output_tokens_per_s?.value;
        let factor = 1.0 + NORMAL * level.error;
        let throughput = Estimate { value, low: Some(value / factor), high: Some(value * factor) };
        Some(Carried { users: users.filter(|&users| users > 0)?, throughput })
    }

    /// The most that there can be, if one level is too much and a lower one passes.
    pub fn just_below(&self, too_much: usize, passing: usize) -> Option<Carried> {
        let (lower, higher) = (&self.all[passing], &self.all[too_much]);
        let known = self.at(passing)?;
        if self.cell(passing).settings.load.is_open() {
            let share = higher.load / lower.load;
            let users = (known.users as f64 * share) as u64;
            return Some(Carried { users, throughput: known.throughput.divided_by(share.recip()) });
        }
        let users = higher.load - 1.0;
        let ends = knot(lower, lower.load).zip(knot(higher, higher.load));
        let throughput = ends.and_then(|ends| between::by_load(ends.into(), users));
        // Failing that: no user gets more than at the lighter load.
        let at_most = known.throughput.divided_by(lower.load / users);
        Some(Carried { users: users as u64, throughput: throughput.unwrap_or(at_most) })
    }

    /// What to advise, if this is the highest level that passes.
    pub fn advised(&self, passing: usize, bracket_is_narrow: bool) -> Option<Carried> {
        let further = || self.above(passing, 1.0).filter(|_| !bracket_is_narrow);
        self.a_little_below(passing).or_else(further).or_else(|| self.at(passing))
    }

    /// A level that only just passes may miss in the long run. None if it has room, or has too few
    /// users to spare one.
    fn a_little_below(&self, place: usize) -> Option<Carried> {
        let (level, lower) = (&self.all[place], &self.all[place.checked_sub(1)?]);
        let most_strain = self.cell(place).verdicts.slo.as_ref()?.most_strain();
        let share = (AIM / level.strain?)
            .min(most_strain.recip())
            .powf(USUAL_POWER.recip())
            .max(LEAST_KEPT);
        let mut users = (level.load * share).floor().max((level.load * LEAST_KEPT).ceil());
        if level.strain > Some(ON_THE_EDGE) {
            users = users.min(level.load - 1.0);
        }
        if users >= level.load || self.cell(place).settings.load.is_open() {
            return None;
        }
        let ends = knot(lower, lower.load).zip(knot(level, level.load));
        let in_proportion = self.at(place)?.throughput.divided_by(level.load / users);
        let throughput = ends.and_then(|ends| between::by_load(ends.into(), users));
        Some(Carried { users: users as u64, throughput: throughput.unwrap_or(in_proportion) })
    }

    /// An estimate for limits that are `factor` times as long, by the percentiles alone.
    pub fn within(&self, factor: f64) -> Option<Carried> {
        let meets = |&place: &usize| {
            let level = &self.all[place];
            let keeps_up = self.cell(place).verdicts.sustained != Some(Verdict::No);
            level.usable && keeps_up && level.strain.is_some_and(|strain| strain <= factor)
        };
        let tells = |&place: &usize| {
            let level = &self.all[place];
            level.standing.doubt().is_none() && !is_too_short(level)
        };
        let telling = (0..self.all.len()).filter(tells);
        let highest = telling.take_while(meets).last()?;
        self.above(highest, factor).or_else(|| self.at(highest))
    }

    /// Where the first latency reaches `factor` times its limit, on the way to the next level. None if
    /// that is no further, or there may be a cliff on the way.
    fn above(&self, place: usize, factor: f64) -> Option<Carried> {
        let (lower, higher) = (&self.all[place], self.all.get(place + 1)?);
        let [below, above] = [place, place + 1].map(|place| self.cell(place));
        if below.settings.load.is_open()
            || higher.standing != Standing::Sound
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
            let room = AIM * factor / from.strain?;
            let rise = to.strain? / from.strain?;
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

/// Its latencies may have had no time to rise.
fn is_too_short(level: &Level) -> bool {
    level.passes == Verdict::Unknown(Doubt::TooShort)
}

/// A full cache, a throttled GPU or the client can set in at any load, and then all at once.
fn may_be_past_a_cliff(cell: &CellResult) -> bool {
    let cause = cell.bottleneck.as_ref().map(|bottleneck| bottleneck.cause);
    cause.is_some_and(|cause| cause.is_a_limit() && cause != Cause::Slots)
        || cell.prefix_cache.as_ref().is_some_and(|reuse| reuse.falls_short)
}
