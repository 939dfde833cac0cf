//! What each set-up was, and what its figures by category lack.

use crate::answers::compare::lineup::Lineup;
use crate::model::results::cell::CellResult;
use crate::report::name::day;
use crate::report::summary::{heading, row_keys};
use itertools::Itertools;

/// A line for each.
pub fn what_was_tested(lineup: &Lineup) -> Vec<String> {
    lineup.tested.iter().map(|(name, cells)| format!("{name}: {}.", describe(cells))).collect()
}

fn describe(cells: &[CellResult]) -> String {
    let drafts =
        cells.iter().filter_map(|it| Some(it.speculation.as_ref()?.acceptance_by_position.len()));
    let first = cells.first();
    let parts = [
        Some(heading(cells, &row_keys::of(cells))),
        drafts.max().filter(|&most| most > 0).map(|most| format!("up to {most} drafts")),
        first.and_then(|cell| cell.labels.get("hardware").cloned()),
        first.and_then(|cell| day(cell.started_at.as_ref()?)).map(str::to_owned),
    ];
    parts.into_iter().flatten().join(" · ")
}

pub fn notes_on_categories(lineup: &Lineup) -> Vec<String> {
    let cells =
        || lineup.tested.iter().flat_map(|(_, cells)| cells).filter(|it| it.categories.len() > 1);
    let pairs = lineup.comparisons.iter().flat_map(|comparison| &comparison.cells);
    let has_pairs = pairs.clone().next().is_some();
    let compared = pairs.flat_map(|pair| pair.categories.keys()).unique().count();
    let mut notes = Vec::new();
    if has_pairs && compared < cells().flat_map(|cell| cell.categories.keys()).unique().count() {
        notes.push("Some categories had too few requests to compare. Give each run as many --requests as there are prompts.".to_owned());
    }
    let lacks_acceptance = |cell: &CellResult| {
        cell.speculation.is_some()
            && cell.categories.values().all(|group| group.speculation.is_none())
    };
    if cells().any(lacks_acceptance) {
        notes.push("Acceptance by category takes each request's own count of drafts, which vLLM gives if started with --per-request-spec-decode-metrics summary.".to_owned());
    }
    notes
}
