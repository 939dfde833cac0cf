//! The tables that explain a speed: where a request's time goes, and the cost of a long cached context.

use super::row_keys::RowKey;
use super::tables::CellTable;
use crate::model::metric::{DECODE_RATE, Metric, PREFILL_RATE};
use crate::model::results::cell::CellResult;
use crate::model::results::time_spent::TimeSpent;
use crate::model::text::{number, percent};
use crate::report::table::Need::Essential;
use crate::report::table::Table;

pub fn time_spent(cells: &[CellResult], row_keys: &[RowKey]) -> Table {
    if cells.iter().all(|cell| cell.time_spent.is_none()) {
        return Table::default();
    }
    let mut rows = CellTable::new(cells, row_keys);
    for (title, part) in TimeSpent::PARTS {
        rows.column(title, Essential, |cell| {
            let time = cell.time_spent?;
            Some(percent(time.share(part(time)?)))
        });
    }
    rows.table.titled("Where a request's time goes")
}

/// The prefill and decoding speeds at each depth of cached context. The table is empty without `--depth`.
pub fn by_depth(cells: &[CellResult], row_keys: &[RowKey]) -> Table {
    let has_speeds = |cell| PREFILL_RATE.value(cell).or(DECODE_RATE.value(cell)).is_some();
    if cells.iter().all(|cell| cell.settings.work.depth == 0) || !cells.iter().any(has_speeds) {
        return Table::default();
    }
    let mut rows = CellTable::new(cells, row_keys);
    for metric in [&PREFILL_RATE, &DECODE_RATE] {
        rows.column(&metric.title(), Essential, |cell| with_deviation(metric, cell));
    }
    rows.table.titled("One request's speed after its cached context (mean ± standard deviation)")
}

fn with_deviation(metric: &'static Metric, cell: &CellResult) -> Option<String> {
    let speeds = metric.distribution(cell)?;
    Some(format!("{} ± {}", number(speeds.mean), number(speeds.std)))
}
