//! Every figure of one comparison, with its ratio.

use super::ratios::times;
use crate::answers::compare::ratio::{Change, Ratio};
use crate::answers::compare::{Comparison, Pair, Ratios};
use crate::model::metric::{self, Metric};
use crate::model::text::number;
use crate::report::table::Need::Essential;
use crate::report::table::Table;
use std::collections::BTreeMap;

/// Two figures are called the same only if their ratio is known to be within this factor of 1.
const SAME_WITHIN: f64 = 1.1;

/// How to describe a ratio whose interval allows for no difference.
pub enum Noise {
    Same,
    Inconclusive,
}

struct RatioRow<'a> {
    /// Only the first of a group of rows has one.
    heading: Option<String>,
    metric: &'static Metric,
    ratio: &'a Ratio,
}

/// By load; and for the first `loads` of those, by category and by turn.
pub fn tables(comparison: &Comparison, loads: usize) -> Vec<Table> {
    let mut tables = vec![table_by_load(comparison)];
    for pair in comparison.cells.iter().take(loads) {
        tables.push(table_by_group("", &pair.categories, pair, comparison));
        tables.push(table_by_group("turn ", &pair.turns, pair, comparison));
    }
    tables
}

fn table_by_load(comparison: &Comparison) -> Table {
    let pairs = comparison.cells.iter();
    let rows: Vec<RatioRow> = pairs.flat_map(|pair| rows(&pair.name, &pair.ratios, pair)).collect();
    table("load", &rows, comparison)
}

fn table_by_group(
    kind: &str,
    groups: &BTreeMap<impl std::fmt::Display, Ratios>,
    pair: &Pair,
    comparison: &Comparison,
) -> Table {
    let rows_of = |(name, ratios)| rows(&format!("{kind}{name}"), ratios, pair);
    let rows: Vec<RatioRow> = groups.iter().flat_map(rows_of).collect();
    table(&format!("at {}", pair.name), &rows, comparison)
}

/// A row for each of `ratios` that the whole pair has too.
fn rows<'a>(heading: &str, ratios: &'a Ratios, pair: &Pair) -> Vec<RatioRow<'a>> {
    let mut rows = Vec::new();
    for (metric, _) in metric::compared() {
        if let Some(ratio) = ratios.get(metric)
            && pair.ratios.contains_key(metric)
        {
            rows.push(RatioRow {
                heading: rows.is_empty().then(|| heading.to_owned()),
                metric,
                ratio,
            });
        }
    }
    rows
}

fn table(title: &str, rows: &[RatioRow], comparison: &Comparison) -> Table {
    let mut table = Table::default();
    table.words(title, rows.iter().map(|row| row.heading.clone()));
    table.words("figure", rows.iter().map(|row| Some(row.metric.title())));
    let column = |text: fn(&Ratio) -> Option<String>| rows.iter().map(move |row| text(row.ratio));
    table.figures(&comparison.baseline, Essential, column(|ratio| Some(number(ratio.baseline))));
    table.figures(&comparison.other, Essential, column(|ratio| Some(number(ratio.other))));
    table.figures("ratio", Essential, column(|ratio| Some(times(ratio.ratio.value))));
    table.figures("95% interval", Essential, column(interval));
    table.words("", column(remark));
    table
}

fn interval(ratio: &Ratio) -> Option<String> {
    let (low, high) = ratio.ratio.interval()?;
    Some(format!("{} to {}", number(low), number(high)))
}

fn remark(ratio: &Ratio) -> Option<String> {
    match noise(ratio)? {
        Noise::Same => Some("within noise".to_owned()),
        Noise::Inconclusive => Some("inconclusive".to_owned()),
    }
}

pub fn noise(ratio: &Ratio) -> Option<Noise> {
    if ratio.verdict != Change::WithinNoise {
        return None;
    }
    let (low, high) = ratio.ratio.interval()?;
    let is_narrow = low * SAME_WITHIN >= 1.0 && high <= SAME_WITHIN;
    Some(if is_narrow { Noise::Same } else { Noise::Inconclusive })
}
