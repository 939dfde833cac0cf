//! Which load to try next. A search explores levels briefly until the answer is bracketed and narrow,
//! and then confirms the levels that the answer rests on, with fresh requests.

mod limit;
mod sweet_spot;

use crate::model::cell::Cell;
use crate::model::goals::Goals;
use crate::model::purpose::Purpose;
use crate::model::results::curve::Level;
use crate::plan::Search;
use crate::stats::policy::{EXPLORING_MARGIN, LONG_STRIDE, MOST_LEVELS, SEARCH_STEP};

/// No lower rate is tried, in requests per second.
const SLOWEST_RATE: f64 = 0.01;

pub enum Aim {
    /// The smallest load that reaches this share of the best throughput.
    SweetSpot(f64),
    /// The highest load that passes.
    Limit,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Step {
    pub load: f64,
    pub purpose: Purpose,
}

/// The levels so far, in order of load, and the loads that may follow.
#[derive(Clone, Copy)]
struct Progress<'a> {
    search: Search,
    levels: &'a [Level],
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

/// `levels` are those measured so far, in order of load. A step at one of them measures it again.
pub fn next(search: Search, aim: &Aim, levels: &[Level]) -> Option<Step> {
    let progress = Progress { search, levels };
    match *aim {
        Aim::SweetSpot(share) => sweet_spot::next(progress, share),
        Aim::Limit => limit::next(progress),
    }
}

impl Progress<'_> {
    /// None if that load, once rounded, has been measured or is out of bounds.
    fn new_level(self, purpose: Purpose, load: f64) -> Option<Step> {
        let (rounded, lowest) = match self.search.over_rate {
            true => (to_three_digits(load), SLOWEST_RATE),
            false => (load.round(), 1.0),
        };
        let load = rounded.min(self.search.most);
        let is_new = self.levels.iter().all(|level| level.load != load);
        (load >= lowest && is_new && self.levels.len() < MOST_LEVELS)
            .then_some(Step { load, purpose })
    }

    /// A level near `aim` between two others, unless they are close enough. It is never needlessly
    /// close to either.
    fn between(self, purpose: Purpose, [low, high]: [&Level; 2], aim: Option<f64>) -> Option<Step> {
        if high.load <= SEARCH_STEP * low.load {
            return None;
        }
        let [above_low, below_high] = [self.step_above(low.load), self.step_below(high.load)];
        let aim = aim.unwrap_or((low.load * high.load).sqrt());
        self.new_level(purpose, aim.clamp(above_low.min(below_high), above_low.max(below_high)))
    }

    /// The highest load that is close enough to this one, after rounding.
    fn step_above(self, load: f64) -> f64 {
        let next = self.at_most(load * SEARCH_STEP);
        if next > load { next } else { load + 1.0 }
    }

    /// The highest load that a search can try, up to this.
    fn at_most(self, load: f64) -> f64 {
        if self.search.over_rate { round_to_three_digits(load, f64::floor) } else { load.floor() }
    }

    fn step_below(self, load: f64) -> f64 {
        match self.search.over_rate {
            true => round_to_three_digits(load / SEARCH_STEP, f64::ceil),
            false => (load / SEARCH_STEP).ceil().min(load - 1.0),
        }
    }

    /// Twice the top load; or four times, while requests are hardly slower than at the lowest.
    fn climb(self) -> Option<Step> {
        let [lowest, top] = [self.levels.first()?, self.levels.last()?];
        let per_request = |level: &Level| Some(level.mean?.value.exp() / level.load);
        let is_light = per_request(top)
            > per_request(lowest).map(|it| it * (1.0 - EXPLORING_MARGIN))
            && top.share_of_limit.is_none_or(|share| share < 2.0 / LONG_STRIDE);
        self.new_level(Purpose::Explore, top.load * if is_light { LONG_STRIDE } else { 2.0 })
    }
}

/// None unless the level was only explored.
fn confirm(level: &Level) -> Option<Step> {
    level.is_unconfirmed.then_some(Step { load: level.load, purpose: Purpose::Confirm })
}

fn to_three_digits(rate: f64) -> f64 {
    round_to_three_digits(rate, f64::round)
}

fn round_to_three_digits(rate: f64, round: fn(f64) -> f64) -> f64 {
    let scale = 10f64.powf(2.0 - rate.log10().floor());
    round(rate * scale) / scale
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::answers::curve::curves;
    use crate::model::load::Load;
    use crate::model::results::cell::CellResult;
    use crate::model::results::verdict::Verdict;

    /// The levels that a search measures on a server that gives these cells.
    fn explore(over_rate: bool, aim: &Aim, measure: impl Fn(f64) -> CellResult) -> Vec<Level> {
        let search = Search { over_rate, most: 4096.0, time: Default::default() };
        let mut cells = vec![measure(1.0)];
        loop {
            let levels = curves(&cells).remove(0).levels;
            match next(search, aim, &levels) {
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
                let mut cell = CellResult::serving(load as u32, throughput(load));
                cell.server.slot_limit = (load > slots).then_some(slots as u64);
                cell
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
