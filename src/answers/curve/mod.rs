//! Sorting cells into curves and levels, for the answers to work on.

pub mod between;
mod grouping;
mod level;

use super::placed::Placed;
use crate::analysis::interval::NORMAL;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Curve, Level};
use crate::model::results::headline::Basis;
use crate::model::results::verdict::Doubt;
use crate::model::results::warning::{Code, Warning};
use between::Knot;
use grouping::JoinedRuns;

/// The curves, with nothing answered yet.
pub fn curves(cells: &[CellResult]) -> Vec<Curve> {
    grouping::by_curve(cells).iter().map(|group| curve(group)).collect()
}

fn curve(group: &[Placed]) -> Curve {
    let runs = JoinedRuns::new(group);
    let mut levels: Vec<Level> =
        runs.levels(group).iter().map(|repeats| level::of_repeats(repeats)).collect();
    levels.sort_by(|a, b| a.load.total_cmp(&b.load));
    Curve {
        cells: group.iter().map(|one| one.cell.id.clone()).collect(),
        basis: Basis::of_all(group.iter().map(|one| one.cell)),
        sweet_spot: None,
        highest_within_slo: None,
        at_speeds: Vec::new(),
        capacity: None,
        cache_fit: None,
        slot_limit: levels.iter().rfind(|level| level.usable).and_then(|top| top.slot_limit),
        differences: runs.differences(),
        warnings: Vec::new(),
        bracket: None,
        counted: group[0].cell.settings.work.counted,
        levels,
    }
}

/// A level with a steady rate, placed `at` its load or its speed.
pub fn knot(level: &Level, at: f64) -> Option<Knot> {
    Some(Knot { at, throughput: level.throughput()?, margin: NORMAL * level.error })
}

/// The warning that a question about a curve cannot be answered, because of this level.
pub fn inconclusive(question: &str, level: &Level, doubt: Doubt) -> Warning {
    let remedy = match doubt {
        Doubt::TooClose | Doubt::FewSamples if level.is_rough => {
            "The search only glanced at it: raise --search-time, or give that load in a list"
        }
        _ => doubt.remedy(),
    };
    let message =
        format!("{question} cannot be told: {} {}. {remedy}.", level.name, doubt.reason());
    Warning { code: Code::Inconclusive, message }
}
