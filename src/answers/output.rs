//! Up to which load the output is correct.

use super::answer::Answer;
use super::finding::Fact;
use crate::model::output_check::{OutputCheck, OutputVerdict};
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Curve, Level};
use crate::model::results::verdict::Validity;

pub struct CorruptOutput;

pub struct CorrectOutput;

impl Answer for CorruptOutput {
    fn work_out(&self, results: &mut Results) {
        for curve in &mut results.curves {
            curve.correct_up_to =
                highest_correct(curve, &results.cells).map(|(level, _)| level.point);
        }
    }

    fn of_curve<'a>(&self, curve: &'a Curve, cells: &'a [CellResult]) -> Vec<Fact<'a>> {
        let Some(lowest) = lowest_corrupt(curve) else { return Vec::new() };
        vec![Fact::CorruptOutput {
            corrupt: &curve.levels[lowest],
            correct_up_to: highest_correct(curve, cells).map(|(level, _)| level),
            models: &curve.any_cell(cells).workload.models,
        }]
    }
}

impl Answer for CorrectOutput {
    fn of_curve<'a>(&self, curve: &'a Curve, cells: &'a [CellResult]) -> Vec<Fact<'a>> {
        let correct = highest_correct(curve, cells).filter(|_| lowest_corrupt(curve).is_none());
        let models = &curve.any_cell(cells).workload.models;
        Vec::from_iter(correct.map(|(level, check)| Fact::CorrectOutput { level, check, models }))
    }
}

fn lowest_corrupt(curve: &Curve) -> Option<usize> {
    curve.levels.iter().position(|level| level.validity == Validity::Corrupt)
}

/// The highest level that passed its output check and is below every corrupt level. It is returned with the
/// check that had the most probes.
fn highest_correct<'a>(
    curve: &'a Curve,
    cells: &'a [CellResult],
) -> Option<(&'a Level, &'a OutputCheck)> {
    let below = &curve.levels[..lowest_corrupt(curve).unwrap_or(curve.levels.len())];
    below.iter().rev().find_map(|level| {
        let checks =
            level.cell_indexes.iter().filter_map(|&index| cells[index].output_check.as_ref());
        let largest = checks.max_by_key(|check| check.probes)?;
        (largest.verdict == OutputVerdict::Ok).then_some((level, largest))
    })
}
