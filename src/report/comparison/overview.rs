//! The main table for three or more set-ups: a row for each set-up at each load.

use super::pair::ratio_text;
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
use crate::report::wording::{comparison, verdict};

/// One side of a pair: the baseline, or the set-up that is compared with the baseline.
struct Row<'a> {
    name: &'a str,
    pair: &'a Pair,
    is_baseline: bool,
}

impl Row<'_> {
    fn side(&self) -> usize {
        usize::from(!self.is_baseline)
    }

    fn value(&self, metric: &'static Metric) -> Option<String> {
        Some(shown(metric, self.pair.value(self.side(), metric)?))
    }

    fn ratio(&self, metric: &'static Metric) -> Option<String> {
        ratio_text(self.pair, metric).filter(|_| !self.is_baseline)
    }

    fn failures(&self) -> Option<String> {
        let share = self.pair.failed_share[self.side()];
        (share > 0.0).then(|| percent(share))
    }

    fn verdict(&self) -> Option<String> {
        let verdict = self.pair.output_verdict.filter(|_| !self.is_baseline)?;
        Some(comparison::sameness(verdict).to_owned())
    }

    fn mark(&self) -> Option<String> {
        self.pair.why_excluded(self.side()).map(|_| verdict::EXCLUDED.to_owned())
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
    table.words("load", rows.iter().map(|row| Some(row.pair.name.clone())));
    table.words("set-up", rows.iter().map(|row| Some(row.name.to_owned())));
    table.end_keys();
    let values = |metric| rows.iter().map(move |row| row.value(metric));
    let ratios = |metric| rows.iter().map(move |row| row.ratio(metric));
    let is_streamed = values(&TTFT).any(|value| value.is_some());
    table.figures("per user", Essential, values(&PER_USER));
    table.figures("ratio", Spare(1), ratios(&PER_USER));
    table.figures(
        Counted::of_all(rows.iter().map(|row| row.pair.counted)).rate(),
        Essential,
        values(&THROUGHPUT),
    );
    table.figures("ratio", Essential, ratios(&THROUGHPUT));
    if is_streamed {
        table.figures("TTFT p50", Spare(2), values(&TTFT));
    } else {
        table.figures("E2E p50", Essential, values(&E2E));
    }
    table.figures(TIME_TO_ANSWER.label, Spare(4), values(&TIME_TO_ANSWER));
    table.figures(ACCEPTANCE.label, Spare(2), values(&ACCEPTANCE));
    table.figures(TOKENS_PER_STEP.label, Spare(3), values(&TOKENS_PER_STEP));
    table.figures(&MEMORY.title(), Spare(2), values(&MEMORY));
    table.figures("failed", Essential, rows.iter().map(Row::failures));
    table.words("output", rows.iter().map(Row::verdict));
    table.words("", rows.iter().map(Row::mark));
    table
}
