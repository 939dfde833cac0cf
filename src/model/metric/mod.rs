//! The definition of a metric. The sheet (`results.csv` and the workbook), comparisons and gates iterate over
//! the metric table. The terminal, the HTML report and SLOs refer to individual rows by name.

mod row;
mod table;

pub use row::{Better, Columns, Metric, Unit};
pub use table::*;

use itertools::Itertools;
use row::Compared;

/// The metrics that are taken from every request.
pub fn of_requests() -> impl Iterator<Item = &'static Metric> {
    ALL.iter().copied().filter(|metric| metric.is_of_requests())
}

/// The metrics that `inferload compare` shows, in display order.
pub fn compared() -> impl Iterator<Item = (&'static Metric, &'static Compared)> {
    let all = ALL.iter().filter_map(|&metric| Some((metric, metric.compared.as_ref()?)));
    all.sorted_by_key(|(_, compared)| compared.place)
}

#[cfg(test)]
mod tests {
    use super::row::Derivation;
    use super::*;

    #[test]
    fn only_a_metric_with_a_distribution_has_several_columns() {
        for metric in ALL.iter().filter(|metric| matches!(metric.columns, Columns::Several(..))) {
            assert!(!matches!(metric.derivation, Derivation::Cell(_)), "{}", metric.key);
        }
    }

    #[test]
    fn keys_are_unique_and_a_gated_metric_has_a_worse_side() {
        assert!(ALL.iter().map(|metric| metric.key).all_unique());
        assert!(compared().all(|(metric, how)| !how.is_gated || metric.better != Better::Neither));
    }
}
