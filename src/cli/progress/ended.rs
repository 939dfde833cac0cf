//! The cells that have ended, as the rows of a table or as a line each.

use crate::model::metric::{E2E, PER_USER, TTFT};
use crate::model::results::cell::CellResult;
use crate::model::results::verdict::Verdict;
use crate::model::text::{count, number, times};
use crate::report::table::Need::{self, Essential, Spare};
use crate::report::table::Table;
use crate::report::wording::verdict;
use itertools::Itertools;

type FormatFigure = fn(&CellResult) -> Option<String>;

const FIGURES: [(&str, Need, FormatFigure); 6] = [
    ("ok/failed", Essential, |cell| {
        let requests = cell.figures.requests;
        (requests.total() > 0).then(|| format!("{}/{}", count(requests.ok), count(requests.failed)))
    }),
    ("tokens/s", Essential, |cell| cell.throughput().map(number)),
    ("margin", Spare(3), |cell| {
        cell.margin_of_error.filter(|&it| it < 1.0).map(|it| format!("±{:.1}%", it * 100.0))
    }),
    ("per user", Spare(1), |cell| PER_USER.value(cell).map(number)),
    ("TTFT p50", Spare(1), |cell| Some(times(&[TTFT.value(cell)?]))),
    ("E2E p50", Spare(2), |cell| Some(times(&[E2E.value(cell)?]))),
];

pub struct EndedCell {
    name: String,
    /// The formatted figures, in the order of `FIGURES`.
    figures: [Option<String>; FIGURES.len()],
    outcome: Option<&'static str>,
}

impl EndedCell {
    pub fn new(name: String, cell: &CellResult) -> Self {
        let fails_the_slo = cell.verdicts.slo.as_ref().is_some_and(|slo| slo.met == Verdict::No);
        let outcome = verdict::mark(cell).or(fails_the_slo.then_some(verdict::FAILS_THE_SLO));
        // A shard's figures cover only part of the load, so they are not shown.
        let figures = FIGURES.map(|(_, _, figure)| figure(cell).filter(|_| cell.shard.is_none()));
        Self { name, figures, outcome }
    }

    /// The row as one line of text, for a log.
    pub fn line(&self) -> String {
        let figures = FIGURES.iter().zip(&self.figures).filter_map(|((title, ..), figure)| {
            Some(if *title == "margin" {
                figure.clone()?
            } else {
                format!("{title} {}", figure.as_ref()?)
            })
        });
        format!("{}: {}", self.name, figures.chain(self.outcome.map(str::to_owned)).join(", "))
    }
}

pub fn table(rows: &[EndedCell], width: usize) -> Vec<String> {
    let mut table = Table::default();
    table.words("cell", rows.iter().map(|row| Some(row.name.clone())));
    for (column, (title, need, _)) in FIGURES.into_iter().enumerate() {
        table.figures(title, need, rows.iter().map(|row| row.figures[column].clone()));
    }
    table.words("", rows.iter().map(|row| row.outcome.map(str::to_owned)));
    table.fitted(width).lines()
}
