//! Curves, which are the cells that differ only in load, and what they answer.

mod bracket;
mod grouping;
mod level;
mod sweet_spot;

use super::bottleneck::{slots_caveat, slots_setting};
use super::headline::{Basis, Headline};
use super::result::CellResult;
use super::setup::Difference;
use super::verdict::Doubt;
use super::warning::{Code, Warning};
use crate::model::cell::{Cell, SERVER_LABEL};
use crate::model::group::group_by;
pub use bracket::Bracket;
use grouping::Parts;
use level::Placed;
pub use level::{Level, Point};
use serde::Serialize;
use sweet_spot::{Obstacle, SweetSpot};

/// A sweet spot at this share of the server's limit or more may be only that limit's doing.
const NEAR_THE_CAP: f64 = 0.85;

#[derive(Clone, Serialize)]
pub struct Curve {
    /// Their ids.
    pub cells: Vec<String>,
    pub basis: Basis,
    pub levels: Vec<Level>,
    /// Under `still_rising` it is the top level, and only a lower bound.
    pub sweet_spot: Option<SweetSpot>,
    /// The highest load that meets the SLO; in an open loop without one, that is sustained.
    pub highest_within_slo: Option<Point>,
    /// The limit on running requests, if the top level queued behind it.
    pub slot_limit: Option<u64>,
    /// Between cells that were joined from several runs.
    pub differences: Vec<Difference>,
    pub warnings: Vec<Warning>,
    /// None if there is no SLO or rate to pass.
    #[serde(skip)]
    pub bracket: Option<Bracket>,
}

/// Several servers that were measured at once.
#[derive(Serialize)]
pub struct Together {
    #[serde(flatten)]
    pub point: Point,
    pub cells: Vec<String>,
    pub basis: Basis,
    pub output_tokens_per_s: Option<f64>,
    pub requests_per_s: Option<f64>,
}

pub fn curves(cells: &[CellResult]) -> Vec<Curve> {
    grouping::by_curve(cells).iter().map(|group| Curve::new(group, cells)).collect()
}

impl Curve {
    fn new(group: &[Placed], all: &[CellResult]) -> Self {
        let first = group[0].1;
        let parts = Parts::new(group);
        let mut levels: Vec<Level> =
            parts.levels(group).iter().map(|repeats| Level::new(repeats)).collect();
        levels.sort_by(|a, b| a.load.total_cmp(&b.load));
        let mut curve = Self {
            cells: group.iter().map(|(_, cell)| cell.id.clone()).collect(),
            basis: Basis::of_all(group.iter().map(|&(_, cell)| cell)),
            sweet_spot: None,
            highest_within_slo: None,
            slot_limit: levels.iter().rfind(|level| level.usable).and_then(|top| top.slot_limit),
            differences: parts.differences(),
            warnings: Vec::new(),
            bracket: None,
            levels,
        };
        // A curve that was skipped, or whose server never started, has its own message.
        if curve.levels.iter().all(|level| level.doubt() == Some(Doubt::NotMeasured)) {
            return curve;
        }
        let is_open = first.settings.load.is_open();
        if !is_open && curve.levels.len() > 1 {
            curve.find_sweet_spot(first.goals.sweet_spot, all);
        }
        if is_open || first.slo.is_some() {
            curve.find_limit(if first.slo.is_some() { "meets the SLO" } else { "is sustained" });
        }
        curve
    }

    pub fn warns(&self, code: Code) -> bool {
        self.warnings.iter().any(|warning| warning.code == code)
    }

    /// The level that may be called the sweet spot.
    pub fn reached_sweet_spot(&self) -> Option<&SweetSpot> {
        if self.warns(Code::StillRising) { None } else { self.sweet_spot.as_ref() }
    }

    fn find_sweet_spot(&mut self, share: f64, all: &[CellResult]) {
        match sweet_spot::find(&self.levels, share) {
            Ok(spot) => {
                self.sweet_spot = spot;
                self.warnings.extend(self.ending(all));
            }
            Err(Obstacle { level, doubt }) => {
                self.warnings.push(inconclusive("The sweet spot", level, doubt));
            }
        }
    }

    fn find_limit(&mut self, goal: &str) {
        let bracket = Bracket::new(&self.levels);
        self.bracket = Some(bracket);
        match bracket.obstacle {
            None => self.highest_within_slo = bracket.passes.map(|place| self.levels[place].point),
            // A lone cell has a warning of its own, though not of repeats that disagree.
            Some((_, doubt)) if self.levels.len() == 1 && doubt != Doubt::Disagreement => {}
            Some((place, doubt)) => {
                let question = format!("The highest load that {goal}");
                self.warnings.push(inconclusive(&question, &self.levels[place], doubt));
            }
        }
    }

    /// Why the curve ends where it does, if that is not the hardware.
    fn ending(&self, all: &[CellResult]) -> Option<Warning> {
        let sweet_spot = self.sweet_spot.as_ref()?;
        let spot = sweet_spot.point.concurrency?;
        let top = self.levels.last()?;
        let server = &all[top.typical].server.identity;
        let is_top = top.point.concurrency == Some(spot);
        let fills_the_slots = is_top && server.slots == Some(spot.into());
        let cap = self.slot_limit.or(fills_the_slots.then_some(spot.into()));
        if let Some(cap) = cap.filter(|&cap| f64::from(spot) >= NEAR_THE_CAP * cap as f64) {
            let has_levelled_off =
                sweet_spot.close.is_some_and(|close| u64::from(close) <= cap / 2);
            if has_levelled_off {
                return None;
            }
            let setting = slots_setting(server.kind);
            let message = format!(
                "The server runs only {cap} requests at once, and nothing shows throughput \
                 levelling off before that, so this curve ends at a setting and not at the \
                 hardware. Raise {setting} and measure the higher levels.{}",
                slots_caveat(&all[top.typical])
            );
            return Some(Warning { code: Code::ServerCap, message });
        }
        let message = format!(
            "The sweet spot was not reached: of these levels it takes at least {spot}, where \
             throughput was still rising. Measure higher ones, or use --concurrency auto."
        );
        is_top.then_some(Warning { code: Code::StillRising, message })
    }
}

fn inconclusive(question: &str, level: &Level, doubt: Doubt) -> Warning {
    let message = format!(
        "{question} cannot be told: {} {}. {}.",
        level.name,
        doubt.reason(),
        doubt.remedy()
    );
    Warning { code: Code::Inconclusive, message }
}

/// A cell's settings without the name of its server.
pub fn on_any_server(cell: &Cell) -> Cell {
    let mut cell = cell.clone();
    cell.labels.remove(SERVER_LABEL);
    cell
}

pub fn together(cells: &[CellResult]) -> Vec<Together> {
    let several = cells.iter().filter(|cell| {
        cell.settings.labels.contains_key(SERVER_LABEL)
            && cell.status == crate::model::folder::CellStatus::Ok
    });
    let sum = |group: Vec<&CellResult>| {
        let total =
            |rate: fn(Headline) -> f64| group.iter().map(|cell| cell.headline.map(rate)).sum();
        Together {
            point: Point { concurrency: group[0].concurrency, rate: group[0].rate },
            cells: group.iter().map(|cell| cell.id.clone()).collect(),
            basis: Basis::of_all(group.iter().copied()),
            output_tokens_per_s: total(|headline| headline.output_tokens_per_s),
            requests_per_s: total(|headline| headline.requests_per_s),
        }
    };
    group_by(several, |cell| (cell.source, on_any_server(&cell.settings).id()))
        .into_iter()
        .filter(|group| group.len() > 1)
        .map(sum)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn curve(rows: &[(u32, f64, u64)]) -> Curve {
        let cell = |&(streams, throughput, failed): &(u32, f64, u64)| {
            let mut cell = CellResult::serving(streams, throughput);
            cell.figures.requests.ok = 64 - failed;
            cell.figures.requests.failed = failed;
            cell
        };
        curves(&rows.iter().map(cell).collect::<Vec<_>>()).remove(0)
    }

    #[test]
    fn an_operators_two_tables_both_give_24() {
        let short = curve(&[
            (1, 36.1, 0),
            (4, 75.7, 0),
            (8, 101.5, 0),
            (16, 132.4, 0),
            (24, 147.0, 0),
            (32, 147.1, 0),
        ]);
        let long = curve(&[
            (1, 36.8, 0),
            (4, 83.1, 0),
            (8, 112.6, 0),
            (16, 150.8, 0),
            (24, 163.2, 0),
            (32, 149.7, 8),
        ]);
        assert!(short.warnings.is_empty() && long.warnings.is_empty());
        let (short, long) = (short.sweet_spot.unwrap(), long.sweet_spot.unwrap());
        assert_eq!(
            (short.point.concurrency, long.point.concurrency, long.close),
            (Some(24), Some(24), Some(16))
        );
        assert!((long.close_share.unwrap() - 0.924).abs() < 0.001);
    }

    #[test]
    fn slots_are_not_blamed_where_half_as_many_come_close() {
        let is_blamed = |single_stream: f64| {
            let rows = [(1, single_stream), (4, 30.4), (8, 30.7)];
            let mut cells = rows.map(|(streams, rate)| CellResult::serving(streams, rate));
            cells[2].server.slot_limit = Some(4);
            curves(&cells)[0].warns(Code::ServerCap)
        };
        assert!(is_blamed(15.0));
        assert!(!is_blamed(28.6));
    }

    #[test]
    fn a_curve_that_no_one_server_could_give_has_no_sweet_spot() {
        let curve = curve(&[(8, 398.0, 0), (30, 199.0, 0), (32, 796.0, 0), (64, 795.0, 0)]);
        assert!(curve.sweet_spot.is_none());
        assert!(curve.warnings[0].message.contains("concurrency 32 gave each request far more"));
    }

    #[test]
    fn a_failing_level_is_never_the_best_and_a_short_sweep_is_still_rising() {
        assert_eq!(
            curve(&[(1, 10.0, 0), (2, 20.0, 0), (4, 99.0, 1)])
                .sweet_spot
                .unwrap()
                .point
                .concurrency,
            Some(2)
        );
        assert_eq!(curve(&[(8, 101.5, 0), (16, 132.4, 0)]).warnings[0].code, Code::StillRising);
    }
}
