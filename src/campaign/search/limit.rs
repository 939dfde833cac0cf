//! The search for the highest load that is sustained and meets the SLO.

use super::{LONG_STEP, STEP, Step, between, higher};
use crate::model::results::curve::Level;
use crate::model::results::verdict::{Doubt, Standing, Verdict};
use crate::model::rigour::Rigour;
use crate::plan::Search;

/// After this many levels that cannot be told, more of them would not help.
const MOST_UNDECIDED: usize = 4;

/// The last two levels are to be this factor apart, which is close enough after any rounding.
const LAST_GAP: f64 = 1.092;

/// A guess from latencies stays this share of the way from either end, as curves can be cliffs.
const LEAST_ADVANCE: f64 = 0.25;

/// Latency may rise as fast as the load, so a long step is taken only below this share of the limit.
const RELAXED: f64 = 0.5;

/// It passes, or was left with nothing against it.
fn seems_to_pass(level: &Level) -> bool {
    level.passes == Verdict::Yes || level.only_seems_to_pass
}

/// Whether nothing is to be learnt at a higher load than this level's.
fn is_ceiling(level: &Level) -> bool {
    match level.passes {
        Verdict::Yes => false,
        _ if level.only_seems_to_pass => false,
        Verdict::Unknown(Doubt::TooClose | Doubt::FewSamples | Doubt::Disagreement) => false,
        // A higher rate puts more requests into a short cell.
        Verdict::Unknown(Doubt::TooShort) => level.point.rate.is_none(),
        Verdict::No | Verdict::Unknown(_) => true,
    }
}

/// The levels below the lowest ceiling, and the others.
fn split(levels: &[Level]) -> (&[Level], &[Level]) {
    let (below, above) =
        levels.split_at(levels.iter().position(is_ceiling).unwrap_or(levels.len()));
    // A short look can miss an overload that a higher level has since shown.
    let capacity = above.first().and_then(|ceiling| ceiling.capacity).unwrap_or(f64::INFINITY);
    let is_credible = |level: &Level| !level.only_seems_to_pass || level.load < capacity;
    (&below[..below.partition_point(is_credible)], above)
}

pub fn further(search: Search, levels: &[Level]) -> Option<Step> {
    let (below, above) = split(levels);
    let passing = below.iter().rposition(seems_to_pass);
    let undecided = match passing {
        Some(place) => &below[place + 1..],
        None => &[],
    };
    if undecided.len() >= MOST_UNDECIDED {
        return None;
    }
    let Some(ceiling) = above.first() else {
        return Some(Step::new(Rigour::Scouting, climb(levels)?));
    };
    let Some(passing) = passing else {
        let goes_lower =
            search.over_rate && ceiling.passes == Verdict::No && below.len() < MOST_UNDECIDED;
        let lower = ceiling.capacity.unwrap_or(f64::INFINITY).min(levels[0].load) / LONG_STEP;
        return goes_lower.then(|| Step::new(Rigour::Scouting, lower));
    };
    let passing = &below[passing];
    let load = match undecided {
        [] => narrow(passing, ceiling)?,
        // The limit is near these, so one level on each side of them is the most that can be had.
        [lowest, .., highest] | [lowest @ highest] => {
            beside(lowest, passing).or_else(|| beside(highest, ceiling))?
        }
    };
    Some(Step::new(Rigour::Verdict, load))
}

/// The answer must not rest on a level that only seems to pass.
pub fn confirm(levels: &[Level]) -> Option<Step> {
    let (below, _) = split(levels);
    let highest = below.iter().rfind(|level| seems_to_pass(level))?;
    highest.only_seems_to_pass.then(|| Step::new(Rigour::Verdict, highest.load))
}

fn climb(levels: &[Level]) -> Option<f64> {
    let top = levels.last()?;
    match top.strain {
        Some(strain) if strain >= RELAXED => Some(STEP * top.load),
        Some(_) => Some(LONG_STEP * top.load),
        // An overload is soon seen, and shows what the server can do.
        None if top.point.rate.is_some() => Some(LONG_STEP * top.load),
        None => higher(levels),
    }
}

/// A load just clear of an undecided level, toward one that is known.
fn beside(undecided: &Level, known: &Level) -> Option<f64> {
    if known.load < undecided.load {
        between(known, undecided)?;
        Some(inside(undecided.load, known, undecided))
    } else {
        between(undecided, known)?;
        Some(inside(undecided.load, undecided, known))
    }
}

/// A level at the limit itself takes longest to judge, so the last two are put on either side of it.
fn narrow(passing: &Level, ceiling: &Level) -> Option<f64> {
    let middle = between(passing, ceiling)?;
    let capacity = ceiling.capacity.filter(|&capacity| capacity * LAST_GAP.sqrt() > passing.load);
    let aim = match (capacity, ceiling.standing) {
        // A queue with a limit overflows well below what the server can do.
        (Some(capacity), Standing::Refused) => {
            (passing.load * ceiling.load.min(capacity * LAST_GAP)).sqrt()
        }
        (Some(capacity), _) if capacity < ceiling.load => capacity / LAST_GAP.sqrt(),
        _ => by_latency(passing, ceiling).map_or(middle, |limit| limit / LAST_GAP.sqrt()),
    };
    Some(inside(aim, passing, ceiling))
}

/// Where the latency reaches its limit, on a straight line in log-log.
fn by_latency(passing: &Level, ceiling: &Level) -> Option<f64> {
    let below = passing.strain?.ln();
    let above = ceiling.strain?.ln();
    let share = -below / (above - below);
    if !above.is_finite() || !share.is_finite() {
        return None;
    }
    let share = share.clamp(LEAST_ADVANCE, 1.0 - LEAST_ADVANCE);
    Some(passing.load * (ceiling.load / passing.load).powf(share))
}

/// The nearest to `aim` that is not needlessly close to either level.
fn inside(aim: f64, low: &Level, high: &Level) -> f64 {
    let mut above_low = low.load * LAST_GAP;
    let mut below_high = high.load / LAST_GAP;
    if low.point.rate.is_none() {
        above_low = above_low.floor().max(low.load + 1.0);
        below_high = below_high.ceil().min(high.load - 1.0);
    }
    aim.clamp(above_low.min(below_high), above_low.max(below_high))
}
