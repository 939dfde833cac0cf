//! The tables of one comparison.

use crate::answers::compare::finding::noise;
use crate::answers::compare::ratio::Ratio;
use crate::answers::compare::{Comparison, Pair};
use crate::model::counted::Counted;
use crate::model::metric::{
    self, ACCEPTANCE, E2E, MEMORY, Metric, PER_USER, THROUGHPUT, TIME_TO_ANSWER, TTFT,
};
use crate::model::text::{number, percent, range};
use crate::report::table::Need::{Essential, Spare};
use crate::report::table::Table;
use crate::report::text::{ABSENT, shown};
use crate::report::wording::phrases::{factor, factor_with_range};
use crate::report::wording::{captions, comparison, verdict};
use itertools::Itertools;

/// A row for each load, with the values of both runs.
pub fn side_by_side(comparison: &Comparison) -> Table {
    let pairs = || comparison.cells.iter();
    let mut table =
        Table::default().titled(&captions::side_by_side(&comparison.baseline, &comparison.other));
    table.words(
        "workload",
        pairs().map(|pair| Some(pair.workload().to_owned()).filter(|it| !it.is_empty())),
    );
    if pairs().all(|pair| pair.rate.is_none() && pair.concurrency.is_some()) {
        table.figures(
            "concurrency",
            Essential,
            pairs().map(|pair| Some(pair.concurrency?.to_string())),
        );
    } else {
        table.words("load", pairs().map(|pair| Some(pair.load.clone())));
    }
    table.end_keys();
    let values = |metric| pairs().map(move |pair| both_values(pair, metric));
    let ratios = |metric| pairs().map(move |pair| ratio_text(pair, metric));
    let is_streamed = values(&TTFT).any(|value| value.is_some());
    table.figures(
        Counted::of_all(pairs().map(|pair| pair.counted)).rate(),
        Essential,
        values(&THROUGHPUT),
    );
    table.figures("ratio", Essential, ratios(&THROUGHPUT));
    table.figures(PER_USER.label, Essential, values(&PER_USER));
    table.figures("ratio", Spare(2), ratios(&PER_USER));
    table.figures("TTFT p50", Spare(1), values(&TTFT));
    table.figures("E2E p50", Essential, values(&E2E).filter(|_| !is_streamed));
    for metric in [&TIME_TO_ANSWER, &ACCEPTANCE] {
        table.figures(metric.label, Spare(3), values(metric));
    }
    table.figures(&MEMORY.title(), Spare(4), values(&MEMORY));
    let failures = |pair: &Pair| {
        (pair.failed_share != [0.0; 2]).then(|| pair.failed_share.map(percent).join(" → "))
    };
    table.figures("failed", Essential, pairs().map(failures));
    table.words(
        "output",
        pairs().map(|pair| Some(comparison::sameness(pair.output_verdict?).to_owned())),
    );
    table.words(
        "",
        pairs().map(|pair| pair.why_inconclusive().map(|_| verdict::EXCLUDED.to_owned())),
    );
    table
}

fn both_values(pair: &Pair, metric: &'static Metric) -> Option<String> {
    let values = [0, 1].map(|side| pair.value(side, metric));
    let texts = values.map(|value| value.map_or(ABSENT.to_owned(), |value| shown(metric, value)));
    values.iter().any(Option::is_some).then(|| texts.join(" → "))
}

/// The ratio with its interval. None if one of the cells is excluded.
pub fn ratio_text(pair: &Pair, metric: &'static Metric) -> Option<String> {
    let ratio = pair.ratios.get(metric).filter(|_| pair.why_inconclusive().is_none())?.ratio;
    Some(factor_with_range(ratio.value, ratio.interval()))
}

/// A row for each figure at each load.
pub fn every_figure(comparison: &Comparison) -> Table {
    let Comparison { baseline, other, cells, .. } = comparison;
    let all = cells.iter().cartesian_product(metric::compared().collect_vec());
    let rows = all
        .filter_map(|(pair, (metric, _))| Some((pair, metric, pair.ratios.get(metric)?)))
        .collect_vec();
    let mut table =
        Table::default().titled(&format!("Every figure: {other} compared with {baseline}"));
    table.words("load", rows.iter().map(|(pair, ..)| Some(pair.name.clone())));
    table.words("figure", rows.iter().map(|(_, metric, _)| Some(metric.title())));
    table.end_keys();
    let column =
        |text: fn(&Ratio) -> Option<String>| rows.iter().map(move |(_, _, ratio)| text(ratio));
    table.figures(baseline, Essential, column(|ratio| Some(number(ratio.baseline))));
    table.figures(other, Essential, column(|ratio| Some(number(ratio.other))));
    table.figures("ratio", Essential, column(|ratio| Some(factor(ratio.ratio.value))));
    table.figures(
        "95% interval",
        Essential,
        column(|ratio| ratio.ratio.interval().map(|(low, high)| range(low, high))),
    );
    table.words("", column(|ratio| Some(comparison::noise_word(noise(ratio)?).to_owned())));
    table
}
