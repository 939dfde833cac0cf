//! The search for the highest load that is sustained and meets the SLO.

use super::step::{Progress, Step, confirm};
use crate::model::purpose::Purpose;
use crate::model::results::curve::Level;
use crate::model::results::verdict::{Reason, Verdict};
use crate::stats::policy::{LONG_STRIDE, MAX_UNDECIDED, NEARBY_LOAD_RATIO, SEARCH_STEP};

#[derive(Clone, Copy, PartialEq)]
enum LevelState {
    Passes,
    /// The level fails, or a higher load would give no more information.
    Fails,
    /// The level was measured in full, and is too near the limit to decide.
    Undecided,
    /// The level's given length was too short. A higher rate fits more requests into the same time.
    TooShort,
}

/// An explored level is judged by its estimates and by the server's `capacity`. A confirmed level is judged
/// by its verdict.
fn state(level: &Level, capacity: f64) -> LevelState {
    match level.passes {
        Verdict::No => LevelState::Fails,
        _ if level.validity.why_inconclusive().is_some() => LevelState::Fails,
        _ if level.is_unconfirmed && level.seems_to_pass && level.load < capacity => {
            LevelState::Passes
        }
        _ if level.is_unconfirmed => LevelState::Fails,
        Verdict::Yes => LevelState::Passes,
        Verdict::Unknown(Reason::TooShort) if level.point.rate.is_some() && level.seems_to_pass => {
            LevelState::TooShort
        }
        Verdict::Unknown(Reason::NoTpot | Reason::Unjudged) => LevelState::Fails,
        Verdict::Unknown(_) => LevelState::Undecided,
    }
}

pub fn next(progress: Progress) -> Option<Step> {
    let levels = progress.levels;
    let overloaded =
        levels.iter().filter(|level| !level.is_unconfirmed && level.passes == Verdict::No);
    let capacity = overloaded.filter_map(|level| level.capacity).reduce(f64::max);
    let state = |level: &Level| state(level, capacity.unwrap_or(f64::INFINITY));
    let is_confirmed = |level: &Level, wanted| !level.is_unconfirmed && state(level) == wanted;
    // Explored levels are ignored below a confirmed level that passes or is undecided.
    let end = levels
        .iter()
        .position(|level| is_confirmed(level, LevelState::Fails))
        .unwrap_or(levels.len());
    let last = |wanted| levels[..end].iter().rposition(|level| is_confirmed(level, wanted));
    let from = last(LevelState::Passes).max(last(LevelState::Undecided)).unwrap_or(0);
    let ceiling = (from..levels.len()).find(|&index| state(&levels[index]) == LevelState::Fails);
    let below = &levels[..ceiling.unwrap_or(levels.len())];
    let ceiling = ceiling.map(|index| &levels[index]);

    let above_confirmed = &below[last(LevelState::Passes).map_or(0, |index| index + 1)..];
    let undecided: Vec<&Level> =
        above_confirmed.iter().filter(|level| state(level) == LevelState::Undecided).collect();
    let lower_than = undecided.first().map_or(f64::INFINITY, |lowest| lowest.load);
    let passing =
        below.iter().rfind(|level| state(level) == LevelState::Passes && level.load < lower_than);
    match (&undecided[..], passing, ceiling) {
        ([], _, None) => progress.climb().or_else(|| confirm(passing?)),
        ([], None, Some(ceiling)) => descend(progress, ceiling).or_else(|| confirm(ceiling)),
        ([], Some(passing), Some(ceiling)) => narrow(progress, passing, ceiling)
            .or_else(|| confirm(passing))
            .or_else(|| confirm(ceiling)),
        // The limit is near the undecided levels. So first confirm one level below them. Then confirm the
        // highest level that keeps the bracket narrow enough, because its failure is the easiest to show.
        (&[lowest, .., highest] | &[lowest @ highest], ..) => {
            let lower = progress.step_below(lowest.load);
            match passing.filter(|passing| passing.load >= lower) {
                None if undecided.len() > MAX_UNDECIDED => confirm(passing?),
                None => measure_in_full(progress, lower),
                Some(passing) if passing.is_unconfirmed => confirm(passing),
                Some(passing) => {
                    let higher = progress.at_most(passing.load * NEARBY_LOAD_RATIO);
                    let is_bracketed =
                        ceiling.is_some_and(|it| it.load <= higher && !it.is_unconfirmed);
                    measure_in_full(progress, higher)
                        .filter(|_| !is_bracketed && higher > highest.load)
                }
            }
        }
    }
}

/// Measures a load in full, whether or not it has been explored.
fn measure_in_full(progress: Progress, load: f64) -> Option<Step> {
    match progress.levels.iter().find(|level| level.load == load) {
        Some(level) => confirm(level),
        None => progress.new_level(Purpose::Confirm, load),
    }
}

/// Explores a lower load, because even the lowest level so far fails.
fn descend(progress: Progress, ceiling: &Level) -> Option<Step> {
    let lowest = &progress.levels[0];
    let may_be_lower = ceiling.validity.why_inconclusive().is_none() && lowest.load == ceiling.load;
    let load = ceiling.capacity.unwrap_or(f64::INFINITY).min(lowest.load) / LONG_STRIDE;
    progress.new_level(Purpose::Explore, load).filter(|_| may_be_lower)
}

/// Chooses a level between `passing` and `ceiling`. A level exactly at the limit takes longest to judge. So
/// the target is half a step below the rate that an overloaded server served.
fn narrow(progress: Progress, passing: &Level, ceiling: &Level) -> Option<Step> {
    let capacity =
        ceiling.capacity.filter(|it| (passing.load / NEARBY_LOAD_RATIO..ceiling.load).contains(it));
    let is_exploring = passing.is_unconfirmed || ceiling.is_unconfirmed;
    let purpose = if is_exploring { Purpose::Explore } else { Purpose::Confirm };
    progress.between(
        purpose,
        [passing, ceiling],
        capacity.map(|capacity| capacity / SEARCH_STEP.sqrt()),
    )
}
