//! The smallest concurrency that comes close enough to the best throughput.

use super::answer::Answer;
use super::curve::inconclusive;
use super::finding::Fact;
use crate::analysis::bottleneck::describe_limit;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Curve, Level, SweetSpot};
use crate::model::results::verdict::{Reason, Verdict};
use crate::model::results::warning::{Code, Question, Warning};
use crate::stats::change::is_a_change;
use crate::stats::estimate::Mean;
use crate::stats::is_at_most;
use crate::stats::policy::{CLOSE, NEARBY_LOAD_RATIO, TOLERANCE};
use itertools::Itertools;
use std::cmp::Ordering;

pub struct BestConcurrency;

/// The level that makes an answer inconclusive, and the reason.
pub struct Inconclusive<'a> {
    pub level: &'a Level,
    reason: Reason,
}

/// A level that has a steady throughput. `mean` is the logarithm of that throughput.
#[derive(Clone, Copy)]
struct SteadyLevel<'a> {
    level: &'a Level,
    mean: Mean,
}

impl Answer for BestConcurrency {
    fn work_out(&self, results: &mut Results) {
        for curve in &mut results.curves {
            let cell = curve.any_cell(&results.cells);
            let searches_for_a_limit = cell.is_of_a_search() && !cell.goals.slo.is_empty();
            if !curve.was_measured()
                || cell.settings.load.is_open()
                || curve.levels.len() < 2
                || searches_for_a_limit
            {
                continue;
            }
            let share = cell.goals.sweet_spot;
            let change = change_of_server(curve, &results.cells);
            let found = match &change {
                Some((level, _)) => Err(Inconclusive { level, reason: Reason::Changed }),
                None => find(&curve.levels, share),
            };
            let change = change.map(|(_, warning)| warning);
            match found {
                Ok(spot) => {
                    curve.sweet_spot = spot;
                    curve.warnings.extend(ending(curve, &results.cells));
                    if curve.warns(Code::StillRising) {
                        curve.sweet_spot = None;
                    }
                }
                Err(Inconclusive { level, reason }) => {
                    let has_changed =
                        curve.levels.iter().any(|it| results.cells[it.typical].has_changed());
                    let reason =
                        if has_changed && matches!(reason, Reason::TooClose | Reason::Explored) {
                            Reason::Changed
                        } else {
                            reason
                        };
                    let warning = inconclusive(Question::SweetSpot, level, reason);
                    curve.warnings.extend(change.into_iter().chain([warning]));
                }
            }
        }
    }

    fn of_curve<'a>(&self, curve: &'a Curve, cells: &'a [CellResult]) -> Vec<Fact<'a>> {
        let is_about_the_sweet_spot = |warning: &&Warning| match warning {
            Warning::Inconclusive { question, .. } => *question == Question::SweetSpot,
            other => other.is_an_answer(),
        };
        let mut facts = curve
            .warnings
            .iter()
            .filter(is_about_the_sweet_spot)
            .map(Fact::SweetSpotUnresolved)
            .collect_vec();
        if let Some(spot) = curve.sweet_spot.as_ref().filter(|_| facts.is_empty()) {
            facts = findings(spot, curve, cells);
        }
        facts
    }
}

fn steady_levels(levels: &[Level]) -> Vec<SteadyLevel<'_>> {
    levels.iter().filter_map(|level| Some(SteadyLevel { level, mean: level.mean? })).collect()
}

/// Finds a level at which each request was faster than at a lower load. More load cannot cause that, so the
/// server changed in a way that the speed checks missed.
fn change_of_server<'a>(curve: &'a Curve, cells: &[CellResult]) -> Option<(&'a Level, Warning)> {
    let smallest = curve.any_cell(cells).settings.load.smallest_change();
    steady_levels(&curve.levels)
        .into_iter()
        .filter(|steady| steady.level.usable)
        .tuple_windows()
        .find_map(|(lower, higher)| {
            let total_gain = higher.mean.minus(lower.mean);
            // In logarithms, this is the ratio of the throughputs divided by the ratio of the loads.
            let gain =
                total_gain.at(total_gain.value - (higher.level.load / lower.level.load).ln());
            let warning = Warning::FasterUnderLoad {
                gain: gain.value.exp_m1(),
                lower_load: lower.level.name.clone(),
                higher_load: higher.level.name.clone(),
            };
            (gain.value > 0.0 && is_a_change(gain, smallest)).then_some((higher.level, warning))
        })
}

/// Finds the sweet spot. Returns `Ok(None)` if every level failed. `levels` must be in order of load.
pub fn find(levels: &[Level], share: f64) -> Result<Option<SweetSpot>, Inconclusive<'_>> {
    let measured = steady_levels(levels);
    // No level above a failing level can be the best.
    let within_reach = levels.iter().take_while(|level| !level.validity.is_failure());
    let mut unmeasured = within_reach.enumerate().filter_map(|(index, level)| {
        Some((index, Inconclusive { level, reason: level.why_inconclusive()? }))
    });
    let Some(&best) = measured.iter().max_by(|a, b| a.mean.value.total_cmp(&b.mean.value)) else {
        return unmeasured.next().map_or(Ok(None), |(_, inconclusive)| Err(inconclusive));
    };
    let share_of_best = |steady: &SteadyLevel| (steady.mean.value - best.mean.value).exp();
    let first_to_reach = |share: f64| {
        *measured.iter().find(|steady| share_of_best(steady) >= share).unwrap_or(&best)
    };
    let spot = first_to_reach(share);

    // A lower level must be clearly below `share` of the best. The sweet spot must clearly reach `share` of
    // every higher level.
    let agrees = |level: &Level, mean: Mean| match level.load.total_cmp(&spot.level.load) {
        Ordering::Less => is_at_most(mean.minus(best.mean).exp(), share) == Some(true),
        Ordering::Equal => true,
        Ordering::Greater => is_at_most(mean.minus(spot.mean).exp(), share.recip()) == Some(true),
    };
    // A level without a steady throughput matters only if its highest possible throughput could change the answer.
    for (index, inconclusive) in unmeasured {
        let next_measured =
            levels[index..].iter().find_map(Level::throughput).unwrap_or(f64::INFINITY);
        let upper_bound = throughput_bound_at(inconclusive.level.load, &levels[..index])
            .unwrap_or(f64::INFINITY)
            .min(next_measured);
        if !agrees(inconclusive.level, Mean::with_margin(upper_bound.ln() - TOLERANCE.ln_1p(), 0.0))
        {
            return Err(inconclusive);
        }
    }
    if let Some(explored) = [spot, best].into_iter().find(|steady| steady.level.exploration) {
        return Err(Inconclusive { level: explored.level, reason: Reason::Explored });
    }
    // An explored level is skipped if a usable level, which was measured in full, lies between it and the sweet spot.
    // Throughput rises there, so the explored level cannot be better.
    let highest_below =
        measured.iter().rfind(|steady| steady.level.load < spot.level.load && steady.level.usable);
    let matters = |steady: &&SteadyLevel| {
        steady.level.usable || highest_below.is_none_or(|it| steady.level.load > it.level.load)
    };
    if let Some(steady) =
        measured.iter().filter(matters).find(|steady| !agrees(steady.level, steady.mean))
    {
        let reason = match steady.mean.margin() {
            _ if steady.level.exploration => Reason::Explored,
            Some(_) => Reason::TooClose,
            None => Reason::TooShort,
        };
        return Err(Inconclusive { level: steady.level, reason });
    }
    let close =
        measured.iter().find(|steady| steady.level.usable && share_of_best(steady) >= CLOSE);
    let close = close.filter(|close| close.level.load < spot.level.load);
    Ok(Some(SweetSpot {
        point: spot.level.point,
        basis: spot.level.basis,
        output_tokens_per_s: spot.mean.value.exp(),
        requests_per_s: spot.level.requests_per_s.map(|rate| rate.value),
        close: close.and_then(|close| close.level.point.concurrency),
        close_share: close.map(share_of_best),
    }))
}

/// An upper bound on the throughput at a load above these levels. A curve flattens as it rises, so its slope
/// is at most the slope of the levels below.
pub fn throughput_bound_at(load: f64, below: &[Level]) -> Option<f64> {
    let below = steady_levels(below);
    let last = below.last()?;
    // The difference between two nearby levels is mostly noise, so the slope uses a more distant level.
    let power =
        match below.iter().rfind(|steady| steady.level.load * NEARBY_LOAD_RATIO <= last.level.load)
        {
            _ if last.level.is_saturated => 0.0,
            Some(before) => {
                (last.mean.value - before.mean.value) / (last.level.load / before.level.load).ln()
            }
            None => 1.0,
        };
    Some(last.mean.value.exp() * (load / last.level.load).powf(power.clamp(0.0, 1.0)))
}

/// A warning if something other than the hardware ends the curve: a slot limit, or the tested range.
fn ending(curve: &Curve, all: &[CellResult]) -> Option<Warning> {
    let sweet_spot = curve.sweet_spot.as_ref()?;
    let spot = sweet_spot.point.concurrency?;
    let top = curve.levels.last()?;
    let server = &all[top.typical].server.identity;
    let is_top = top.point.concurrency == Some(spot);
    let fills_the_slots = is_top && server.slots == Some(spot.into());
    let cap = curve.slot_limit.or(fills_the_slots.then_some(spot.into()));
    if let Some(cap) = cap
        && f64::from(spot) * NEARBY_LOAD_RATIO > cap as f64
    {
        let has_levelled_off = sweet_spot.close.is_some_and(|close| u64::from(close) <= cap / 2);
        if has_levelled_off {
            return None;
        }
        return Some(Warning::ServerCap(describe_limit(&all[top.typical], cap)));
    }
    if top.is_saturated || !(is_top || is_still_rising_at_top(sweet_spot, top)) {
        return None;
    }
    let cell = &all[top.typical];
    Some(Warning::StillRising {
        load: top.name.clone(),
        is_of_a_search: cell.is_of_a_search(),
        has_slo: !cell.goals.slo.is_empty(),
    })
}

/// Whether the top level is near the sweet spot, but clearly faster. A nearby level has almost the same throughput
/// even on a steep curve, so it does not show a plateau.
fn is_still_rising_at_top(spot: &SweetSpot, top: &Level) -> bool {
    let is_near = spot
        .point
        .concurrency
        .is_some_and(|streams| top.load < NEARBY_LOAD_RATIO * f64::from(streams));
    is_near
        && top.output_tokens_per_s.and_then(|it| it.low) > Some(spot.output_tokens_per_s)
        && top.throughput().is_some()
}

fn findings<'a>(spot: &'a SweetSpot, curve: &'a Curve, cells: &[CellResult]) -> Vec<Fact<'a>> {
    let concurrency = spot.point.concurrency.unwrap_or_default();
    let level = curve.levels.iter().find(|level| level.point == spot.point);
    let next = curve.levels.iter().find(|level| level.load > concurrency.into());
    let mut facts = vec![Fact::SweetSpot {
        spot,
        share: curve.any_cell(cells).goals.sweet_spot,
        next_failing: next.filter(|level| level.validity.is_failure()),
        fails_slo: level.is_some_and(|level| level.passes == Verdict::No),
    }];
    facts.extend(curve.slot_limit.map(|slots| Fact::SlotsAreEnough { slots }));
    let running = level
        .filter(|level| level.is_saturated)
        .map(|level| cells[level.typical].server.most_streams);
    let is_far_fewer = |&running: &u64| {
        running > 0 && f64::from(concurrency) >= NEARBY_LOAD_RATIO * running as f64
    };
    facts.extend(
        running
            .filter(is_far_fewer)
            .map(|running| Fact::QueuesAtSweetSpot { concurrency, running }),
    );
    facts
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::answers::results;

    fn with_failures(streams: u32, throughput: f64, failed: u64) -> CellResult {
        let mut cell = CellResult::serving(streams, throughput);
        cell.figures.requests.ok = 64 - failed;
        cell.figures.requests.failed = failed;
        cell
    }

    fn level(streams: u32, throughput: f64) -> CellResult {
        with_failures(streams, throughput, 0)
    }

    fn curve(cells: &[CellResult]) -> Curve {
        results(cells.to_vec()).curves.remove(0)
    }

    #[test]
    fn the_sweet_spot_is_the_last_level_before_a_plateau_or_failures() {
        let short = curve(&[
            level(1, 36.1),
            level(4, 75.7),
            level(8, 101.5),
            level(16, 132.4),
            level(24, 147.0),
            level(32, 147.1),
        ]);
        let long = curve(&[
            level(1, 36.8),
            level(4, 83.1),
            level(8, 112.6),
            level(16, 150.8),
            level(24, 163.2),
            with_failures(32, 149.7, 8),
        ]);
        assert!(short.warnings.is_empty() && long.warnings.is_empty());
        let short = short.sweet_spot.unwrap();
        let long = long.sweet_spot.unwrap();
        assert_eq!(short.point.concurrency, Some(24));
        assert_eq!(long.point.concurrency, Some(24));
        assert_eq!(long.close, Some(16));
        assert!((long.close_share.unwrap() - 0.924).abs() < 0.001);
    }

    #[test]
    fn slots_are_not_blamed_where_half_as_many_come_close() {
        let is_blamed = |single_stream: f64| {
            let rows = [(1, single_stream), (4, 30.4), (8, 30.7)];
            let mut cells = rows.map(|(streams, rate)| CellResult::serving(streams, rate));
            cells[2].server.slot_limit = Some(4);
            results(cells.into()).curves[0].warns(Code::ServerCap)
        };
        assert!(is_blamed(15.0));
        assert!(!is_blamed(28.6));
    }

    #[test]
    fn a_curve_that_an_unchanged_server_cannot_give_has_no_sweet_spot() {
        let curve = curve(&[level(8, 398.0), level(30, 199.0), level(32, 796.0), level(64, 795.0)]);
        assert!(curve.sweet_spot.is_none());
        assert!(curve.warns(Code::ServerChanged));
    }

    #[test]
    fn a_smaller_level_that_may_be_as_good_makes_the_sweet_spot_inconclusive() {
        let with_error = |error: f64| {
            let mut cells = [level(8, 92.0), level(16, 100.0), level(32, 100.0)];
            cells[0].estimates.throughput = Some(Mean::with_margin(92f64.ln(), error));
            curve(&cells)
        };
        assert_eq!(with_error(0.01).sweet_spot.unwrap().point.concurrency, Some(16));
        let noisy = with_error(0.2);
        assert!(noisy.sweet_spot.is_none() && noisy.warns(Code::Inconclusive));
    }

    #[test]
    fn levels_that_a_search_left_close_together_are_no_plateau() {
        let rising = |top: f64| {
            curve(&[level(4, 430.0), level(7, 578.0), level(8, top)]).warns(Code::StillRising)
        };
        assert!(rising(603.0) && !rising(580.0));
    }

    #[test]
    fn a_failing_level_is_never_the_best_and_a_short_sweep_is_still_rising() {
        let failing = curve(&[level(1, 10.0), level(2, 20.0), with_failures(4, 99.0, 1)]);
        assert_eq!(failing.sweet_spot.unwrap().point.concurrency, Some(2));
        assert_eq!(
            curve(&[level(8, 101.5), level(16, 132.4)]).warnings[0].code(),
            Code::StillRising
        );
    }
}
