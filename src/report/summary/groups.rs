//! The tables of categories and of turns.

use super::row_keys::RowKey;
use super::tables::{add_latency, keyed, ok_and_failed};
use crate::model::metric::{ACCEPTANCE, CACHE_HITS, E2E, TOKENS_PER_STEP, TTFT};
use crate::model::results::cell::CellResult;
use crate::model::results::figures::Group;
use crate::model::text::{count, number, percent};
use crate::report::table::Need::{Essential, Spare};
use crate::report::table::Table;
use crate::report::wording::verdict;
use std::collections::BTreeMap;
use std::fmt::Display;

/// A table with more rows than this is left out. `groups.csv` still has the rows.
const MAX_ROWS: usize = 2000;

/// One way to divide a cell's requests into groups.
struct Grouping<K: 'static> {
    name: &'static str,
    groups: fn(&CellResult) -> &BTreeMap<K, Group>,
}

const BY_CATEGORY: Grouping<String> =
    Grouping { name: "category", groups: |cell| &cell.categories };
const BY_TURN: Grouping<u32> = Grouping { name: "turn", groups: |cell| &cell.turns };

pub fn tables(cells: &[CellResult], row_keys: &[RowKey]) -> Vec<Table> {
    let has_turns = !cells.iter().any(|cell| cell.settings.work.has_long_sessions());
    vec![
        BY_CATEGORY.table(cells, row_keys),
        if has_turns { BY_TURN.table(cells, row_keys) } else { Table::default() },
    ]
}

impl<K: Ord + Display> Grouping<K> {
    /// A row for each group of each cell.
    fn table(&self, cells: &[CellResult], row_keys: &[RowKey]) -> Table {
        let sizes = || cells.iter().map(|cell| (self.groups)(cell).len());
        if sizes().all(|groups| groups < 2) || sizes().sum::<usize>() > MAX_ROWS {
            return Table::default();
        }
        let mut cell_indexes = Vec::new();
        let mut groups = Vec::new();
        for (index, cell) in cells.iter().enumerate() {
            for group in (self.groups)(cell) {
                cell_indexes.push(index);
                groups.push(group);
            }
        }
        let mut table =
            if cells.len() > 1 { keyed(cells, row_keys, &cell_indexes) } else { Table::default() };
        table.words(self.name, groups.iter().map(|(key, _)| Some(key.to_string())));
        table.end_keys();
        let column =
            |text: fn(&Group) -> Option<String>| groups.iter().map(move |(_, group)| text(group));
        table.figures("ok/failed", Essential, column(|group| Some(ok_and_failed(group.requests))));
        table.figures(
            "input",
            Spare(2),
            column(|group| mean_length(group.total_input_tokens, group)),
        );
        table.figures(
            "output",
            Spare(2),
            column(|group| {
                mean_length(group.total_output_tokens, group)
                    .filter(|_| group.total_output_tokens > 0)
            }),
        );
        table.figures(
            "per user",
            Essential,
            column(|group| Some(number(group.per_user_tokens_per_s?.p50))),
        );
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
            ACCEPTANCE.label,
            Essential,
            column(|group| group.speculation.as_ref()?.acceptance_rate.map(percent)),
        );
        if cells.iter().any(|cell| cell.speculation.is_some()) {
            table.figures(
                TOKENS_PER_STEP.label,
                Essential,
                column(|group| Some(number(group.tokens_per_step?.mean))),
            );
        }
        table.figures(
            CACHE_HITS.label,
            Spare(3),
            column(|group| group.cache_hit_rate.map(percent)),
        );
        table.words(
            "own SLO",
            groups
                .iter()
                .map(|(_, it)| Some(verdict::pass_or_fail(it.slo.as_ref()?.met).to_owned())),
        );
        table.titled(&format!("By {}", self.name))
    }
}

fn mean_length(tokens: u64, group: &Group) -> Option<String> {
    tokens.checked_div(group.requests.ok).map(count)
}
