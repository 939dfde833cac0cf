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

/// The cell's details have the whole message.
const LONGEST_MESSAGE: usize = 200;

/// What errors of one kind have in common. They differ in ids, lengths and times.
pub fn error_pattern(message: &str) -> String {
    message.replace(|c: char| c.is_ascii_digit(), "")
}

/// `cells` are all the cells of the run.
pub fn table(cells: &[CellResult], rows: &Rows) -> Table {
    let keys = row_keys::of(cells);
    let message = |&place: &usize| cells[place].error.as_ref().map(ToString::to_string);
    let failed = (0..cells.len()).filter(|&place| cells[place].status != CellStatus::Ok);
    let groups = group_by(failed, |place| {
        let cell = &cells[*place];
        (&cell.labels, cell.status.name(), message(place).map(|it| error_pattern(&it)))
    });
    let mut table = Table::default().titled("What failed");
    table.words("where", groups.iter().map(|places| Some(whereabouts(places, cells, &keys))));
    table.words(
        "status",
        groups.iter().map(|it| Some(verdict::status(cells[it[0]].status).to_owned())),
    );
    table.figures("cells", Essential, groups.iter().map(|places| Some(count(places.len() as u64))));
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

/// The settings and loads of these cells, but for any that their configuration failed with all of.
fn whereabouts(places: &[usize], cells: &[CellResult], keys: &[RowKey]) -> String {
    let labels = &cells[places[0]].labels;
    let alike = cells.iter().positions(|cell| cell.labels == *labels).collect_vec();
    let mut parts = Vec::new();
    for key in keys.iter().filter(|key| key.varies()) {
        let values =
            |places: &[usize]| places.iter().filter_map(|&it| key.short(it)).unique().collect_vec();
        let failed = values(places);
        if failed.len() == 1 || failed.len() < values(&alike).len() {
            parts.push(failed.join(" and "));
        }
    }
    let loads = |places: &[usize]| {
        places.iter().map(|&place| cells[place].settings.load.describe()).unique().collect_vec()
    };
    let (failed, all) = (loads(places), loads(&alike));
    if failed.len() < all.len() || all.len() == 1 {
        parts.push(failed.join(" and "));
    }
    parts.retain(|part| !part.is_empty());
    if parts.is_empty() { "every cell".to_owned() } else { parts.join(", ") }
}
