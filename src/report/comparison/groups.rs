//! Each set-up's ratios to the baseline, by category and by turn.

use crate::answers::compare::{Comparison, Pair, Ratios};
use crate::model::metric::{Metric, PER_USER, TTFT};
use crate::report::table::Need::Spare;
use crate::report::table::Table;
use crate::report::wording::phrases::factor_with_range;
use itertools::Itertools;
use std::collections::BTreeMap;

pub fn tables(comparisons: &[Comparison]) -> Vec<Table> {
    let baseline = &comparisons[0].baseline;
    let caption =
        |figure: &str, group: &str| format!("{figure} by {group}, as a ratio to {baseline}");
    vec![
        table(comparisons, &PER_USER, |pair| &pair.categories)
            .titled(&caption("Speed per user", "category")),
        table(comparisons, &PER_USER, |pair| &pair.turns)
            .titled(&caption("Speed per user", "turn")),
        table(comparisons, &TTFT, |pair| &pair.turns).titled(&caption("TTFT", "turn")),
    ]
}

/// A row for each set-up at each load, and a column for each group.
fn table<K: Ord + ToString>(
    comparisons: &[Comparison],
    metric: &'static Metric,
    groups: fn(&Pair) -> &BTreeMap<K, Ratios>,
) -> Table {
    let mut rows = Vec::new();
    for comparison in comparisons {
        let grouped = comparison.cells.iter().filter(|pair| groups(pair).len() > 1);
        rows.extend(grouped.map(|pair| (&comparison.other, pair)));
    }
    let mut table = Table::default();
    table.words("set-up", rows.iter().map(|(name, _)| Some(name.to_string())));
    table.words("load", rows.iter().map(|(_, pair)| Some(pair.name.clone())));
    for key in rows.iter().flat_map(|(_, pair)| groups(pair).keys()).sorted().dedup() {
        let ratio = |pair| {
            let ratio = groups(pair).get(key)?.get(metric)?.ratio;
            Some(factor_with_range(ratio.value, ratio.interval()))
        };
        table.figures(&key.to_string(), Spare(1), rows.iter().map(|&(_, pair)| ratio(pair)));
    }
    table
}
