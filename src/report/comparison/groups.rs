//! Each contender's ratios by category and by turn.

use super::ratios::with_interval;
use crate::answers::compare::{Comparison, Pair, Ratios};
use crate::model::metric::{Metric, PER_USER, TTFT};
use crate::report::summary::Summary;
use crate::report::table::Need::Spare;
use crate::report::table::Table;
use itertools::Itertools;
use std::collections::BTreeMap;

/// None if the requests have neither.
pub fn summary(comparisons: &[Comparison]) -> Option<Summary> {
    let mut tables = vec![
        table(comparisons, &PER_USER, |pair| &pair.categories)
            .titled("Each user's speed, by category"),
        table(comparisons, &PER_USER, |pair| &pair.turns).titled("Each user's speed, by turn"),
        table(comparisons, &TTFT, |pair| &pair.turns).titled("TTFT, by turn"),
    ];
    tables.retain(|table| !table.is_empty());
    let heading = format!("Ratios to {}, by kind of request", comparisons[0].baseline);
    (!tables.is_empty()).then(|| Summary { heading, tables, ..Summary::default() })
}

/// A row for each contender at each load, and a column for each group.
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
        let ratio = |pair| Some(with_interval(groups(pair).get(key)?.get(metric)?));
        table.figures(&key.to_string(), Spare(1), rows.iter().map(|&(_, pair)| ratio(pair)));
    }
    table
}
