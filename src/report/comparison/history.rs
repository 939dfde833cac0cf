//! The table of runs by date.

use crate::answers::compare::history::{DatedRun, History};
use crate::answers::compare::ratio::Change;
use crate::model::metric::{E2E, PER_USER, THROUGHPUT, TTFT};
use crate::report::table::Need::{Essential, Spare};
use crate::report::table::Table;
use crate::report::text::shown;
use crate::report::wording::phrases::signed_percent;
use crate::report::wording::{captions, comparison};

pub fn table(history: &History) -> Table {
    let runs = || history.runs.iter();
    let mut table = Table::default().titled(&captions::history(&history.level, history.metric));
    table.words("date", runs().map(|run| Some(run.date.clone())));
    table.words("run", runs().map(|run| Some(run.name.clone())));
    table.end_keys();
    table.figures("version", Spare(1), runs().map(|run| run.version.clone()));
    for (metric, need) in
        [(&THROUGHPUT, Essential), (&PER_USER, Spare(2)), (&TTFT, Spare(2)), (&E2E, Spare(3))]
    {
        let need = if metric == history.metric { Essential } else { need };
        table.figures(
            metric.label,
            need,
            runs().map(|run| Some(shown(metric, *run.values.get(metric)?))),
        );
    }
    table.figures(
        "change",
        Essential,
        runs().map(|run| Some(signed_percent(run.change?.ratio.value))),
    );
    let verdict = |run: &DatedRun| {
        let change =
            run.change.filter(|it| matches!(it.verdict, Change::Higher | Change::Lower))?;
        Some(comparison::faster_or_slower(history.metric, &change).to_owned())
    };
    table.words("", runs().map(verdict));
    table
}
