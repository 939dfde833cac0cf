//! What is said of single cells. A message that several have is said once.

use super::row_keys::{self, RowKey};
use crate::model::folder::CellStatus;
use crate::model::group::group_by;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Curve, Level};
use crate::model::results::warning::{Cause, Code};
use indexmap::IndexMap;
use std::collections::BTreeMap;

/// A message about the cell in this row.
struct Remark {
    row: usize,
    message: String,
}

/// One sentence for each cause of slowness. `levels` has the curve and the level of each cell.
pub fn causes(
    cells: &[CellResult],
    levels: &[(&Curve, &Level)],
    row_keys: &[RowKey],
) -> Vec<String> {
    let mut by_cause: IndexMap<Cause, Vec<Remark>> = IndexMap::new();
    for (row, (cell, (curve, level))) in cells.iter().zip(levels).enumerate() {
        let Some(bottleneck) = &cell.bottleneck else { continue };
        // A curve's own sentences say more about a slot limit than a cell's does.
        if bottleneck.cause == Cause::Slots && curve.sweet_spot.is_some() {
            continue;
        }
        // Every level has a largest part, and the table shows it.
        let top = curve.levels.iter().rfind(|level| level.usable);
        if !bottleneck.cause.is_a_limit() && top.is_none_or(|top| top.typical != level.typical) {
            continue;
        }
        let remark = Remark { row, message: bottleneck.message.clone() };
        by_cause.entry(bottleneck.cause).or_default().push(remark);
    }
    let opening =
        |cause: Cause| if cause.is_a_limit() { "Why it is slow" } else { "Where the time goes" };
    by_cause
        .iter()
        .map(|(&cause, alike)| sentence(opening(cause), alike, cells, row_keys))
        .collect()
}

/// What failures that are the same complaint have in common.
pub fn complaint(message: &str) -> String {
    message.replace(|c: char| c.is_ascii_digit(), "")
}

/// One sentence for each kind.
pub fn failures(cells: &[CellResult]) -> Vec<String> {
    let row_keys = row_keys::of(cells);
    let errors = cells
        .iter()
        .enumerate()
        .filter_map(|(row, cell)| Some(Remark { row, message: cell.error.as_ref()?.to_string() }));
    let mut sentences = Vec::new();
    for alike in group_by(errors, |error| complaint(&error.message)) {
        let was_skipped = cells[alike[0].row].status == CellStatus::Skipped;
        let kind = if was_skipped { "Skipped" } else { "Failed" };
        sentences.push(sentence(kind, &alike, cells, &row_keys));
    }
    sentences
}

/// One sentence for each kind.
pub fn warnings(cells: &[CellResult]) -> Vec<String> {
    let row_keys = row_keys::of(cells);
    let mut by_code: BTreeMap<Code, Vec<Remark>> = BTreeMap::new();
    for (row, cell) in cells.iter().enumerate() {
        for warning in &cell.warnings {
            by_code
                .entry(warning.code)
                .or_default()
                .push(Remark { row, message: warning.message.clone() });
        }
    }
    by_code.values().map(|alike| sentence("Warning", alike, cells, &row_keys)).collect()
}

/// Says the first of some remarks, and names its row unless every row has the same.
fn sentence(kind: &str, alike: &[Remark], cells: &[CellResult], row_keys: &[RowKey]) -> String {
    let Remark { row, message } = &alike[0];
    if alike.len() == cells.len() && alike.iter().all(|other| other.message == *message) {
        return format!("{kind}: {message}");
    }
    let mut about = row_keys::name(*row, row_keys);
    about.push(cells[*row].settings.load.describe());
    if alike.len() > 1 {
        about.push(format!("and {} more", alike.len() - 1));
    }
    format!("{kind} ({}): {message}", about.join(", "))
}
