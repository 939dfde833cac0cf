//! The tables of categories and of turns.

use super::row_keys::RowKey;
use super::tables::{CellTable, add_latency, keyed, ok_and_failed};
use crate::model::metric::{E2E, TTFT};
use crate::model::results::cell::CellResult;
use crate::model::results::figures::Group;
use crate::model::text::{count, number, percent, times};
use crate::report::table::Need::{Essential, Spare};
use crate::report::table::Table;
use itertools::Itertools;
use std::collections::BTreeMap;
use std::fmt::Display;

/// The terminal has a row for each group of a lone cell, up to this many.
const MOST_IN_TERMINAL: usize = 16;
/// More rows than this are left to `groups.csv`.
const MOST_ROWS: usize = 2000;

/// One way to sort a cell's requests.
struct Grouping<K: 'static> {
    name: &'static str,
    groups: fn(&CellResult) -> &BTreeMap<K, Group>,
    /// The one figure that stands for a group, and what it is.
    figure: fn(&Group) -> Option<String>,
    caption: &'static str,
}

const BY_CATEGORY: Grouping<String> = Grouping {
    name: "category",
    groups: |cell| &cell.categories,
    figure: |group| Some(number(group.per_user_tokens_per_s?.p50)),
    caption: "Each user's tokens/s, by category",
};

const BY_TURN: Grouping<u32> = Grouping {
    name: "turn",
    groups: |cell| &cell.turns,
    figure: |group| Some(times(&[group.ttft_ms?.p50])),
    caption: "Median TTFT, by turn",
};

/// Where there is no room for all the figures, `tables` gets one of them and `details` the rest.
pub fn add(
    cells: &[CellResult],
    row_keys: &[RowKey],
    tables: &mut Vec<Table>,
    details: &mut Vec<Table>,
) {
    BY_CATEGORY.add(cells, row_keys, tables, details);
    if !cells.iter().any(|cell| cell.settings.work.has_long_sessions()) {
        BY_TURN.add(cells, row_keys, tables, details);
    }
}

impl<K: Ord + Display> Grouping<K> {
    fn add(
        &self,
        cells: &[CellResult],
        row_keys: &[RowKey],
        tables: &mut Vec<Table>,
        details: &mut Vec<Table>,
    ) {
        let rows: usize = cells.iter().map(|cell| (self.groups)(cell).len()).sum();
        if cells.iter().all(|cell| (self.groups)(cell).len() < 2) || rows > MOST_ROWS {
            return;
        }
        if cells.len() == 1 && rows <= MOST_IN_TERMINAL {
            tables.push(self.in_full(cells, row_keys));
        } else {
            tables.push(self.in_brief(cells, row_keys));
            details.push(self.in_full(cells, row_keys).titled(&format!("By {}", self.name)));
        }
    }

    /// A row for each cell, and a column for each group.
    fn in_brief(&self, cells: &[CellResult], row_keys: &[RowKey]) -> Table {
        let mut rows = CellTable::new(cells, row_keys);
        for key in cells.iter().flat_map(|cell| (self.groups)(cell).keys()).sorted().dedup() {
            rows.column(&key.to_string(), Spare(1), |cell| {
                (self.figure)((self.groups)(cell).get(key)?)
            });
        }
        rows.table.titled(self.caption)
    }

    /// A row for each group of each cell.
    fn in_full(&self, cells: &[CellResult], row_keys: &[RowKey]) -> Table {
        let mut places = Vec::new();
        let mut groups = Vec::new();
        for (place, cell) in cells.iter().enumerate() {
            for group in (self.groups)(cell) {
                places.push(place);
                groups.push(group);
            }
        }
        let mut table =
            if cells.len() > 1 { keyed(cells, row_keys, &places) } else { Table::default() };
        table.words(self.name, groups.iter().map(|(key, _)| Some(key.to_string())));
        table.end_keys();
        let column =
            |text: fn(&Group) -> Option<String>| groups.iter().map(move |(_, group)| text(group));
        table.figures("ok/failed", Essential, column(|group| Some(ok_and_failed(group.requests))));
        table.figures("in", Spare(2), column(|group| mean_length(group.total_input_tokens, group)));
        table.figures(
            "out",
            Spare(2),
            column(|group| {
                mean_length(group.total_output_tokens, group)
                    .filter(|_| group.total_output_tokens > 0)
            }),
        );
        table.figures("per user", Essential, column(BY_CATEGORY.figure));
        add_latency(
            &mut table,
            &TTFT,
            Essential,
            groups.iter().map(|(_, group)| group.ttft_ms).collect(),
        );
        add_latency(
            &mut table,
            &E2E,
            Spare(1),
            groups.iter().map(|(_, group)| group.e2e_ms).collect(),
        );
        table.figures(
            "accepted",
            Essential,
            column(|group| group.speculation.as_ref()?.acceptance_rate.map(percent)),
        );
        if cells.iter().any(|cell| cell.speculation.is_some()) {
            table.figures(
                "tok/step",
                Essential,
                column(|group| Some(number(group.tokens_per_step?.mean))),
            );
        }
        table.figures("cached", Spare(3), column(|group| group.cache_hit_rate.map(percent)));
        table.words(
            "own SLO",
            groups.iter().map(|(_, it)| Some(it.slo.as_ref()?.met.word().to_owned())),
        );
        table
    }
}

fn mean_length(tokens: u64, group: &Group) -> Option<String> {
    tokens.checked_div(group.requests.ok).map(count)
}
