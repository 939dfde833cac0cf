//! Up to which load the output is correct.

use super::answer::Answer;
use crate::model::output_check::{OutputCheck, OutputVerdict};
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Curve, Level};
use crate::model::results::verdict::Standing;

/// Said before any answer on speed.
pub struct CorruptOutput;

/// Said after them.
pub struct CorrectOutput;

impl Answer for CorruptOutput {
    fn work_out(&self, results: &mut Results) {
        for curve in &mut results.curves {
            curve.correct_up_to =
                highest_correct(curve, &results.cells).map(|(level, _)| level.point);
        }
    }

    fn of_curve(&self, curve: &Curve, cells: &[CellResult]) -> Vec<String> {
        let Some(lowest) = lowest_corrupt(curve) else { return Vec::new() };
        let corrupt = &curve.levels[lowest].name;
        let finding = match highest_correct(curve, cells) {
            Some((level, _)) => {
                format!(
                    "{} is correct up to {}, and corrupt at {corrupt}.",
                    checked_output(curve, cells),
                    level.name
                )
            }
            None => format!("The output is corrupt at {corrupt}."),
        };
        vec![format!("{finding} That level and any higher ones are excluded from all results.")]
    }
}

impl Answer for CorrectOutput {
    fn of_curve(&self, curve: &Curve, cells: &[CellResult]) -> Vec<String> {
        let correct = highest_correct(curve, cells).filter(|_| lowest_corrupt(curve).is_none());
        let sentence = |(level, check): (&Level, &OutputCheck)| {
            let failed = if check.failed > 0 {
                format!(" {} more got an error.", check.failed)
            } else {
                String::new()
            };
            format!(
                "{} is correct up to {}, where none of {} probe replies of up to {} tokens was corrupt.{failed}",
                checked_output(curve, cells),
                level.name,
                check.probes,
                check.reply_tokens
            )
        };
        Vec::from_iter(correct.map(sentence))
    }
}

/// Probes go to the first model only.
fn checked_output(curve: &Curve, cells: &[CellResult]) -> String {
    match &curve.any_cell(cells).workload.models[..] {
        [first, others @ ..] if !others.is_empty() => {
            format!("Only {first} was probed, and not {}. Its output", others.join(" or "))
        }
        _ => "The output".to_owned(),
    }
}

fn lowest_corrupt(curve: &Curve) -> Option<usize> {
    curve.levels.iter().position(|level| level.standing == Standing::Corrupt)
}

/// The highest level below any corrupt one whose check passed, with its largest check.
fn highest_correct<'a>(
    curve: &'a Curve,
    cells: &'a [CellResult],
) -> Option<(&'a Level, &'a OutputCheck)> {
    let below = &curve.levels[..lowest_corrupt(curve).unwrap_or(curve.levels.len())];
    below.iter().rev().find_map(|level| {
        let checks = level.places.iter().filter_map(|&place| cells[place].output_check.as_ref());
        let largest = checks.max_by_key(|check| check.probes)?;
        (largest.verdict == OutputVerdict::Ok).then_some((level, largest))
    })
}
