//! Which load to try next. A search climbs until the answer is bracketed, and then narrows to 10%,
//! going by what the curve so far predicts. Levels that the answer does not rest on are left early.

mod limit;
mod sweet_spot;

use crate::model::cell::Cell;
use crate::model::goals::Goals;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Level;
use crate::model::rigour::Rigour;
use crate::plan::Search;

/// The answer is close enough when the loads on either side of it are within this factor.
const CLOSE_ENOUGH: f64 = 1.1;
/// A search ends after this many levels, whatever they show.
const MOST_LEVELS: usize = 20;
/// No lower rate is tried, in requests a second.
const SLOWEST_RATE: f64 = 0.01;
/// The load is light while each request gets this share of what it got at the lowest level.
const LIGHT: f64 = 0.8;
/// The factor between levels while the answer is not yet bracketed...
const STEP: f64 = 2.0;
/// ...and where it seems far off: the load is light, or even the lowest rate fails.
const LONG_STEP: f64 = 4.0;

pub enum Aim {
    /// The smallest load that reaches this share of the best throughput.
    SweetSpot(f64),
    /// The highest load that passes.
    Limit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub load: f64,
    pub rigour: Rigour,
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

impl Step {
    fn new(rigour: Rigour, load: f64) -> Self {
        Self { load, rigour }
    }
}

/// Whether a cell that has been measured need not be again.
pub fn has_told_enough(cell: &CellResult, rigour: Rigour) -> bool {
    match rigour {
        Rigour::Scouting | Rigour::Full => true,
        Rigour::Verdict => !cell.only_seems_to_pass(),
        Rigour::Throughput => !cell.is_rough(),
    }
}

/// The cell that a search measures at this load.
pub fn cell_at(start: &Cell, load: f64) -> Cell {
    Cell { load: start.load.at_level(load), ..start.clone() }
}

pub fn first(search: Search) -> Step {
    Step::new(Rigour::Scouting, search.most.min(1.0))
}

/// `levels` are those measured so far, in order of load. A step at one of them measures it again.
pub fn next(search: Search, aim: &Aim, levels: &[Level], taken: &[Step]) -> Option<Step> {
    let as_new = |step: Step| {
        let rounded = if search.over_rate { to_three_digits(step.load) } else { step.load.round() };
        let load = rounded.min(search.most);
        let lowest = if search.over_rate { SLOWEST_RATE } else { 1.0 };
        let is_new = levels.iter().all(|level| level.load != load);
        (load >= lowest && is_new && levels.len() < MOST_LEVELS).then_some(Step { load, ..step })
    };
    let if_not_taken = |step: Step| (!taken.contains(&step)).then_some(step);
    match *aim {
        Aim::SweetSpot(share) => sweet_spot::scout(levels, share)
            .and_then(as_new)
            .or_else(|| sweet_spot::refine(levels, share).find_map(if_not_taken))
            .or_else(|| as_new(sweet_spot::further(search, share, levels)?)),
        Aim::Limit => limit::further(search, levels)
            .and_then(as_new)
            .or_else(|| if_not_taken(limit::confirm(levels)?)),
    }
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
    let is_light =
        yields(top).zip(yields(lowest)).is_some_and(|(top, lowest)| top > LIGHT * lowest);
    let step = if is_light { LONG_STEP } else { STEP };
    Some(top.load * step)
}

/// The load half way between two, by ratio, unless they are close enough.
fn between(low: &Level, high: &Level) -> Option<f64> {
    let are_adjacent = low.point.rate.is_none() && high.load - low.load <= 1.0;
    let are_apart = high.load / low.load > CLOSE_ENOUGH && !are_adjacent;
    are_apart.then(|| (low.load * high.load).sqrt())
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::answers::curve::curves;
    use crate::model::load::Load;
    use crate::model::results::verdict::Verdict;

    /// The levels that a search measures on a server that gives these cells.
    fn explore(over_rate: bool, aim: &Aim, measure: impl Fn(f64) -> CellResult) -> Vec<Level> {
        let search = Search { over_rate, most: 4096.0, time: Default::default() };
        let mut cells = vec![measure(1.0)];
        loop {
            let levels = curves(&cells).remove(0).levels;
            match next(search, aim, &levels, &[]) {
                Some(step) => cells.push(measure(step.load)),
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
