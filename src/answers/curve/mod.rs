//! Groups cells into the curves and levels that the answers use.

pub mod between;
mod grouping;
mod level;

pub use level::over_repeats;

use super::indexed::IndexedCell;
use crate::model::metric::TTFT;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Curve, Level};
use crate::model::results::headline::Basis;
use crate::model::results::verdict::Reason;
use crate::model::results::warning::{Question, Warning};
use between::Knot;
use grouping::JoinedRuns;

/// Builds the curves. The fields that hold answers are still empty.
pub fn curves(cells: &[CellResult]) -> Vec<Curve> {
    grouping::by_curve(cells).iter().map(|group| curve(group)).collect()
}

fn curve(group: &[IndexedCell]) -> Curve {
    let runs = JoinedRuns::new(group);
    let ttfts = group.iter().filter_map(|entry| Some(entry.cell.figures.of(&TTFT)?.mean));
    let unloaded_ttft_ms = ttfts.fold(f64::INFINITY, f64::min);
    let mut levels: Vec<Level> = runs
        .levels(group)
        .iter()
        .map(|repeats| level::of_repeats(repeats, unloaded_ttft_ms))
        .collect();
    levels.sort_by(|a, b| a.load.total_cmp(&b.load));
    Curve {
        cells: group.iter().map(|entry| entry.cell.id.clone()).collect(),
        basis: Basis::of_all(group.iter().map(|entry| entry.cell)),
        sweet_spot: None,
        highest_within_slo: None,
        correct_up_to: None,
        at_speeds: Vec::new(),
        capacity: None,
        cache_fit: None,
        slot_limit: slot_limit(&levels, group),
        differences: runs.differences(),
        warnings: Vec::new(),
        bracket: None,
        counted: group[0].cell.settings.work.counted,
        levels,
    }
}

/// The slot limit of the highest level that shows a limit. None if a higher level ran more streams than that.
fn slot_limit(levels: &[Level], group: &[IndexedCell]) -> Option<u64> {
    let (load, limit) =
        levels.iter().rev().find_map(|level| Some((level.load, level.slot_limit?)))?;
    let mut higher = group.iter().filter(|entry| entry.cell.settings.load.level() > load);
    higher.all(|entry| entry.cell.server.most_streams <= limit).then_some(limit)
}

/// Makes an interpolation point from a level. `at` is its load or its speed. None unless the level has a
/// steady throughput.
pub fn knot(level: &Level, at: f64) -> Option<Knot> {
    Some(Knot { at, throughput: level.throughput()?, margin: level.mean?.margin().unwrap_or(0.0) })
}

/// The warning that a question about a curve is inconclusive because of this level.
pub fn inconclusive(question: Question, level: &Level, reason: Reason) -> Warning {
    Warning::Inconclusive { question, load: Some(level.name.clone()), reason }
}
