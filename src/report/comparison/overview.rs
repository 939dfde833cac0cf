//! The one table: a row for each contender at each load.

use super::outputs;
use super::ratios::with_interval;
use crate::answers::compare::{Comparison, Pair};
use crate::model::counted::Counted;
use crate::model::group::group_by;
use crate::model::metric::{
    ACCEPTANCE, E2E, MEMORY, Metric, PER_USER, THROUGHPUT, TIME_TO_ANSWER, TOKENS_PER_STEP, TTFT,
};
use crate::model::text::percent;
use crate::report::table::Need::{Essential, Spare};
use crate::report::table::Table;
use crate::report::text::shown;

/// A contender's part in a pair.
struct Row<'a> {
    name: &'a str,
    pair: &'a Pair,
    is_baseline: bool,
}

impl Row<'_> {
    fn side(&self) -> usize {
        usize::from(!self.is_baseline)
    }

    /// As its ratio has it, so that the two agree.
    fn value(&self, metric: &'static Metric) -> Option<String> {
        let in_ratio =
            self.pair.ratios.get(metric).map(|ratio| [ratio.baseline, ratio.other][self.side()]);
        let value = in_ratio.or(self.pair.values[self.side()].get(metric).copied())?;
        Some(shown(metric, value))
    }

    fn ratio(&self, metric: &'static Metric) -> Option<String> {
        let is_told = !self.is_baseline && self.pair.doubt().is_none();
        self.pair.ratios.get(metric).filter(|_| is_told).map(with_interval)
    }

    fn failures(&self) -> Option<String> {
        let share = self.pair.failed_share[self.side()];
        (share > 0.0).then(|| percent(share))
    }

    fn verdict(&self) -> Option<String> {
        let verdict = self.pair.output_verdict.filter(|_| !self.is_baseline)?;
        Some(outputs::in_a_word(verdict).to_owned())
    }

    fn mark(&self) -> Option<String> {
        self.pair.doubt_of(self.side()).map(|_| "set aside".to_owned())
    }
}

pub fn table(comparisons: &[Comparison]) -> Table {
    let mut others = Vec::new();
    for comparison in comparisons {
        others.extend(comparison.cells.iter().map(|pair| Row {
            name: &comparison.other,
            pair,
            is_baseline: false,
        }));
    }
    let mut rows = Vec::new();
    for level in group_by(others, |row| &row.pair.baseline_cells) {
        rows.push(Row { name: &comparisons[0].baseline, pair: level[0].pair, is_baseline: true });
        rows.extend(level);
    }

    let mut table = Table::default();
    table.words("load", rows.iter().map(|row| row.is_baseline.then(|| row.pair.name.clone())));
    table.words("set-up", rows.iter().map(|row| Some(row.name.to_owned())));
    let values = |metric| rows.iter().map(move |row| row.value(metric));
    let ratios = |metric| rows.iter().map(move |row| row.ratio(metric));
    let is_streamed = values(&TTFT).any(|value| value.is_some());
    table.figures("per user", Essential, values(&PER_USER));
    table.figures("ratio (95%)", Essential, ratios(&PER_USER));
    table.figures(
        Counted::of_all(rows.iter().map(|row| row.pair.counted)).heading(),
        Spare(1),
        values(&THROUGHPUT),
    );
    table.figures(
        "ratio (95%)",
        if is_streamed { Spare(3) } else { Essential },
        ratios(&THROUGHPUT),
    );
    if is_streamed {
        table.figures("TTFT", Spare(1), values(&TTFT));
    } else {
        table.figures("E2E", Essential, values(&E2E));
    }
    table.figures("answer", Spare(4), values(&TIME_TO_ANSWER));
    table.figures("accepted", Spare(2), values(&ACCEPTANCE));
    table.figures("tok/step", Spare(2), values(&TOKENS_PER_STEP));
    table.figures("memory GB", Spare(2), values(&MEMORY));
    table.figures("failed", Essential, rows.iter().map(Row::failures));
    table.words("output", rows.iter().map(Row::verdict));
    table.words("", rows.iter().map(Row::mark));
    table
}
