//! Which load to try next. It doubles until the answer is bracketed, and then narrows to 10%.

use crate::model::cell::Cell;
use crate::model::goals::Goals;
use crate::model::results::curve::Level;
use crate::model::results::verdict::{Doubt, Standing, Verdict};
use crate::plan::Search;

/// The answer is close enough when the loads on either side of it are within this factor.
const CLOSE_ENOUGH: f64 = 1.1;
/// A search ends after this many levels, whatever they show.
const MOST_LEVELS: usize = 20;
/// No lower rate is tried, in requests a second.
const SLOWEST_RATE: f64 = 0.01;
/// After this many levels that cannot be told, more of them would not help.
const MOST_UNDECIDED: usize = 4;
/// The load is light while each request gets this share of what it got at the lowest level.
const LIGHT: f64 = 0.8;
/// A curve that gains more than this from its last doubling may gain several times as much yet.
const FLAT: f64 = 1.015;
/// That gain is taken from a level at least this many times lower, as narrowing leaves some close.
const WELL_BELOW: f64 = 1.5;
/// The factor between levels while the answer is not yet bracketed...
const STEP: f64 = 2.0;
/// ...and where it seems far off: the load is light, or even the lowest rate fails.
const LONG_STEP: f64 = 4.0;
/// A guess at the sweet spot is raised by this factor, so that it most likely becomes the answer.
const JUST_OVER: f64 = 1.02;

pub enum Aim {
    /// The smallest load that reaches this share of the best throughput.
    SweetSpot(f64),
    /// The highest load that passes.
    Limit,
}

impl Aim {
    pub fn of(search: Search, goals: &Goals) -> Self {
        if search.over_rate || !goals.slo.is_empty() {
            Self::Limit
        } else {
            Self::SweetSpot(goals.sweet_spot)
        }
    }
}

/// The cell that a search measures at this load.
pub fn cell_at(start: &Cell, load: f64) -> Cell {
    Cell { load: start.load.at_level(load), ..start.clone() }
}

/// `levels` are those measured so far, in order of load.
pub fn next(search: Search, aim: &Aim, levels: &[Level]) -> Option<f64> {
    if levels.len() >= MOST_LEVELS {
        return None;
    }
    let exact = match *aim {
        Aim::SweetSpot(share) => toward_sweet_spot(search, share, levels)?,
        Aim::Limit => toward_limit(search, levels)?,
    };
    let rounded = if search.over_rate { to_three_digits(exact) } else { exact.round() };
    let load = rounded.min(search.most);
    let lowest = if search.over_rate { SLOWEST_RATE } else { 1.0 };
    let is_new = levels.iter().all(|level| level.load != load);
    (load >= lowest && is_new).then_some(load)
}

fn to_three_digits(rate: f64) -> f64 {
    let scale = 10f64.powf(2.0 - rate.log10().floor());
    (rate * scale).round() / scale
}

/// A step above the top load: a long one while requests are hardly slower than at the lowest.
fn higher(levels: &[Level]) -> Option<f64> {
    let lowest = levels.first()?;
    let top = levels.last()?;
    let yields = |level: &Level| level.throughput().map(|throughput| throughput / level.load);
    let is_light = levels.len() > 1
        && yields(top).zip(yields(lowest)).is_some_and(|(top, lowest)| top > LIGHT * lowest);
    let step = if is_light { LONG_STEP } else { STEP };
    Some(top.load * step)
}

/// The load half way between two, by ratio, unless they are close enough.
fn between(low: &Level, high: &Level) -> Option<f64> {
    let are_adjacent = low.point.rate.is_none() && high.load - low.load <= 1.0;
    let are_apart = high.load / low.load > CLOSE_ENOUGH && !are_adjacent;
    are_apart.then(|| (low.load * high.load).sqrt())
}

/// Whether nothing is to be learnt at a higher load than this level's.
fn is_ceiling(level: &Level) -> bool {
    match level.passes {
        Verdict::Yes | Verdict::Unknown(Doubt::TooClose | Doubt::Disagreement) => false,
        // A higher rate puts more requests into a short cell.
        Verdict::Unknown(Doubt::TooShort) => level.point.rate.is_none(),
        Verdict::No | Verdict::Unknown(_) => true,
    }
}

fn toward_limit(search: Search, levels: &[Level]) -> Option<f64> {
    let ceiling_at = levels.iter().position(is_ceiling).unwrap_or(levels.len());
    let (below, above) = levels.split_at(ceiling_at);
    let passing = below.iter().rposition(|level| level.passes == Verdict::Yes);
    let undecided = match passing {
        Some(place) => &below[place + 1..],
        None => &[],
    };
    if undecided.len() >= MOST_UNDECIDED {
        return None;
    }
    let Some(ceiling) = above.first() else { return higher(levels) };
    let Some(passing) = passing else {
        let goes_lower =
            search.over_rate && ceiling.passes == Verdict::No && below.len() < MOST_UNDECIDED;
        return goes_lower.then(|| levels[0].load / LONG_STEP);
    };
    let from_below = between(&below[passing], undecided.first().unwrap_or(ceiling));
    from_below.or_else(|| between(undecided.last()?, ceiling))
}

fn toward_sweet_spot(search: Search, share: f64, levels: &[Level]) -> Option<f64> {
    let counted = levels.iter().take_while(|level| level.throughput().is_some()).count();
    let (levels, above) = levels.split_at(counted);
    let top = levels.last()?;
    let best = levels.iter().filter_map(Level::throughput).reduce(f64::max)?;
    let target = share * best;
    let reaches = levels.iter().position(|level| level.throughput() >= Some(target))?;
    let only_top_reaches = reaches + 1 == levels.len();
    let has_free_slots = top.slot_limit.is_none();
    if only_top_reaches || (has_free_slots && is_gaining(top, levels)) {
        let further = match above.first() {
            None if top.load < search.most => higher(levels),
            Some(level) if server_failed(level) => between(top, level),
            // The cell's length or the client is the limit, and finding that says nothing of the server.
            Some(_) if only_top_reaches && has_free_slots => return None,
            _ => None,
        };
        if further.is_some() {
            return further;
        }
    }
    narrow(&levels[..reaches], &levels[reaches], target)
}

/// Whether the curve is not yet flat at its `top` level. It is taken to gain if no level is well below.
fn is_gaining(top: &Level, levels: &[Level]) -> bool {
    let well_below = levels.iter().rfind(|level| WELL_BELOW * level.load <= top.load);
    top.throughput() > well_below.and_then(Level::throughput).map(|rate| FLAT * rate)
}

fn server_failed(level: &Level) -> bool {
    matches!(level.standing, Standing::Refused | Standing::Aside(Doubt::ServerStopped))
}

/// A load between the highest of those `below` the target and `high`, which reaches it.
fn narrow(below: &[Level], high: &Level, target: f64) -> Option<f64> {
    let (low, lower) = below.split_last()?;
    let middle = between(low, high)?;
    // The levels below are the better guide, as the one above may be past a cap.
    let guess = load_that_gives(target, low, lower.last().unwrap_or(high))?;
    let is_inside = guess > low.load && guess < high.load;
    let load = if is_inside { guess * JUST_OVER } else { middle };
    // Never next to a known end.
    let least = (low.load * CLOSE_ENOUGH).floor().max(low.load + 1.0);
    let most = (high.load / CLOSE_ENOUGH).ceil().min(high.load - 1.0);
    Some(load.ceil().max(least).min(most))
}

/// A step's time is a fixed part plus a part for each request, so 1 ÷ throughput is a straight line
/// in 1 ÷ load. This draws it through two levels.
fn load_that_gives(throughput: f64, one: &Level, other: &Level) -> Option<f64> {
    let slope = (1.0 / other.load - 1.0 / one.load)
        / (1.0 / other.throughput()? - 1.0 / one.throughput()?);
    Some(1.0 / (1.0 / one.load + slope * (1.0 / throughput - 1.0 / one.throughput()?)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::answers::curve::curves;
    use crate::model::load::Load;
    use crate::model::results::cell::CellResult;

    /// The levels that a search measures on a server that gives these cells.
    fn explore(over_rate: bool, aim: &Aim, measure: impl Fn(f64) -> CellResult) -> Vec<Level> {
        let search = Search { over_rate, most: 4096.0, time: Default::default() };
        let mut cells = vec![measure(1.0)];
        loop {
            let levels = curves(&cells).remove(0).levels;
            match next(search, aim, &levels) {
                Some(load) => cells.push(measure(load)),
                None => return levels,
            }
        }
    }

    fn sweet_spot(levels: &[Level]) -> f64 {
        let best = levels.iter().filter_map(Level::throughput).fold(0.0, f64::max);
        levels.iter().find(|level| level.throughput() >= Some(0.95 * best)).unwrap().load
    }

    #[test]
    fn the_search_goes_on_between_the_last_good_level_and_one_that_failed() {
        let levels = explore(false, &Aim::SweetSpot(0.95), |load| {
            let mut cell = CellResult::serving(load as u32, load);
            cell.figures.requests.failed = if load > 24.0 { 100 } else { 0 };
            cell
        });
        assert!((22.0..=24.0).contains(&sweet_spot(&levels)));
        assert!(levels.len() <= 12);
    }

    #[test]
    fn the_sweet_spot_is_found_to_a_tenth_in_twelve_cells() {
        for (slots, per_request) in [
            (4.0, 0.01),
            (16.0, 0.01),
            (16.0, 0.3),
            (24.0, 0.1),
            (100.0, 0.02),
            (256.0, 0.03),
            (256.0, 0.001),
        ] {
            let throughput =
                |streams: f64| streams.min(slots) / (1.0 + per_request * streams.min(slots));
            let truth = (1..)
                .map(f64::from)
                .find(|&streams| throughput(streams) >= 0.95 * throughput(slots))
                .unwrap();
            let levels = explore(false, &Aim::SweetSpot(0.95), |load| {
                CellResult::serving(load as u32, throughput(load))
            });
            let found = sweet_spot(&levels);
            assert!(
                (found / truth - 1.0).abs() <= 0.1 && levels.len() <= 12,
                "{found} for {truth} in {}",
                levels.len()
            );
        }
    }

    #[test]
    fn a_limit_is_found_to_a_tenth_in_twelve_cells() {
        for (over_rate, limit) in
            [(false, 3.0), (false, 37.0), (false, 700.0), (true, 0.3), (true, 12.5), (true, 900.0)]
        {
            let levels = explore(over_rate, &Aim::Limit, |load| {
                let mut cell = CellResult::serving(load as u32, load);
                if over_rate {
                    cell.point.rate = Some(load);
                    cell.settings.load = Load::open(load);
                }
                cell.verdicts.sustained =
                    Some(if load <= limit { Verdict::Yes } else { Verdict::No });
                cell
            });
            let found = levels.iter().rfind(|level| level.passes == Verdict::Yes).unwrap().load;
            assert!(
                found >= limit / 1.1 && levels.len() <= 12,
                "{found} for {limit} in {}",
                levels.len()
            );
        }
    }
}
