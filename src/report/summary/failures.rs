//! What failed: a row for each error of each configuration.

use super::row_keys::{self, RowKey};
use super::rows::Rows;
use crate::model::folder::CellStatus;
use crate::model::group::group_by;
use crate::model::results::cell::CellResult;
use crate::model::text::{count, shorten};
use crate::report::table::Need::Essential;
use crate::report::table::Table;
use crate::report::wording::verdict;
use itertools::Itertools;

/// In characters. The cell's details on the page show the whole message.
const LONGEST_MESSAGE: usize = 200;

/// The message without its digits. Errors of one kind differ only in ids, lengths and times.
pub fn error_pattern(message: &str) -> String {
    message.replace(|c: char| c.is_ascii_digit(), "")
}

/// `cells` are all the cells of the run.
pub fn table(cells: &[CellResult], rows: &Rows) -> Table {
    let keys = row_keys::of(cells);
    let message = |&index: &usize| cells[index].error.as_ref().map(ToString::to_string);
    let failed = (0..cells.len()).filter(|&index| cells[index].status != CellStatus::Ok);
    let groups = group_by(failed, |index| {
        let cell = &cells[*index];
        (&cell.labels, cell.status.name(), message(index).map(|it| error_pattern(&it)))
    });
    let mut table = Table::default().titled("What failed");
    table.words(
        "where",
        groups.iter().map(|indexes| Some(describe_location(indexes, cells, &keys))),
    );
    table.words(
        "status",
        groups.iter().map(|it| Some(verdict::status(cells[it[0]].status).to_owned())),
    );
    table.figures(
        "cells",
        Essential,
        groups.iter().map(|indexes| Some(count(indexes.len() as u64))),
    );
    table.words("error", groups.iter().map(|it| Some(shorten(&message(&it[0])?, LONGEST_MESSAGE))));
    let row_of_cell = rows.row_of_each_cell();
    table.cells = groups
        .iter()
        .map(|cells| {
            cells.iter().filter_map(|cell| row_of_cell.get(cell).copied()).dedup().collect()
        })
        .collect();
    table
}

/// Describes the settings and loads of the failed cells at `indexes`. If the configuration failed with every
/// one of several values of a setting, that setting is left out.
fn describe_location(indexes: &[usize], cells: &[CellResult], keys: &[RowKey]) -> String {
    let labels = &cells[indexes[0]].labels;
    let same_configuration = cells.iter().positions(|cell| cell.labels == *labels).collect_vec();
    let mut parts = Vec::new();
    for key in keys.iter().filter(|key| key.varies()) {
        let values = |indexes: &[usize]| {
            indexes.iter().filter_map(|&it| key.short(it)).unique().collect_vec()
        };
        let failed = values(indexes);
        if failed.len() == 1 || failed.len() < values(&same_configuration).len() {
            parts.push(failed.join(" and "));
        }
    }
    let loads = |indexes: &[usize]| {
        indexes.iter().map(|&index| cells[index].settings.load.describe()).unique().collect_vec()
    };
    let (failed, all) = (loads(indexes), loads(&same_configuration));
    if failed.len() < all.len() || all.len() == 1 {
        parts.push(failed.join(" and "));
    }
    parts.retain(|part| !part.is_empty());
    if parts.is_empty() { "every cell".to_owned() } else { parts.join(", ") }
}
