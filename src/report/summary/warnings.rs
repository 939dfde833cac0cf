//! A run's failures and warnings. Each kind appears once, with the first place where it occurred.

use super::failures::error_pattern;
use super::row_keys::{self, RowKey};
use super::rows::Rows;
use crate::model::group::group_by;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::warning::{Question, Warning};
use crate::report::wording::phrases::capitalised;
use crate::report::wording::{Statement, run, verdict, warning};
use itertools::Itertools;
use std::collections::HashSet;
use std::mem::discriminant;

pub fn failures(cells: &[CellResult]) -> Vec<Statement> {
    let keys = row_keys::of(cells);
    let errors = cells
        .iter()
        .enumerate()
        .filter_map(|(index, cell)| Some((index, cell.error.as_ref()?.to_string())));
    let failures = group_by(errors, |(_, error)| error_pattern(error)).into_iter().map(|alike| {
        let (index, error) = &alike[0];
        let kind = capitalised(verdict::status(cells[*index].status));
        Statement::new(
            &run::located(&kind, &cell_name(*index, cells, &keys), alike.len() - 1),
            error,
        )
    });

    failures.collect()
}

/// In order of importance.
pub fn of(results: &Results, rows: &Rows) -> Vec<Statement> {
    let cells = &results.cells;
    let keys = row_keys::of(cells);
    let mut warnings: Vec<(String, &Warning)> = Vec::new();
    for (index, curve) in results.curves.iter().enumerate() {
        // A campaign has no findings for its curves, so their open questions are warnings.
        let unsaid = curve.warnings.iter().filter(|it| rows.is_a_campaign() || !it.is_an_answer());
        // With an SLO, the sweet spot is not the question.
        let relevant = unsaid.filter(|it| {
            curve.bracket.is_none()
                || !matches!(
                    it,
                    Warning::StillRising { .. }
                        | Warning::Inconclusive { question: Question::SweetSpot, .. }
                )
        });
        warnings.extend(relevant.map(|warning| (rows.curve_name(index), warning)));
    }
    let obstacles = obstacles(results);
    for (index, cell) in cells.iter().enumerate() {
        let unsaid =
            cell.warnings.iter().filter(|it| !(it.is_an_answer() && obstacles.contains(&index)));
        warnings.extend(unsaid.map(|warning| (cell_name(index, cells, &keys), warning)));
    }
    let kinds = group_by(warnings, |(_, warning)| discriminant(*warning));
    let warnings = kinds.into_iter().sorted_by_key(|alike| alike[0].1.code()).map(|alike| {
        let (place, first) = &alike[0];
        Statement { topic: run::located("Warning", place, alike.len() - 1), ..warning::of(first) }
    });
    warnings.collect()
}

/// Empty if the run has no other cell.
fn cell_name(index: usize, cells: &[CellResult], keys: &[RowKey]) -> String {
    if cells.len() == 1 {
        String::new()
    } else {
        row_keys::name_with_load(index, &cells[index], keys)
    }
}

/// The cells that keep a curve's answer open. The curve's own finding explains why.
fn obstacles(results: &Results) -> HashSet<usize> {
    let curves = results.curves.iter().filter(|curve| {
        curve.levels.len() > 1 || !curve.any_cell(&results.cells).goals.slo.is_empty()
    });
    let levels = curves.filter_map(|curve| Some(&curve.levels[curve.bracket?.obstacle?.0]));
    levels.flat_map(|level| level.cell_indexes.clone()).collect()
}
