//! The cells that have ended, as the rows of a table or as a line each.

use crate::model::folder::CellStatus;
use crate::model::metric::{E2E, PER_USER, TTFT};
use crate::model::results::cell::CellResult;
use crate::model::results::verdict::{Standing, Verdict};
use crate::model::text::{count, number, times};
use crate::report::table::Need::{self, Essential, Spare};
use crate::report::table::Table;
use itertools::Itertools;

type Figure = fn(&CellResult) -> Option<String>;

const FIGURES: [(&str, Need, Figure); 6] = [
    ("ok/failed", Essential, |cell| {
        let requests = cell.figures.requests;
        (requests.total() > 0).then(|| format!("{}/{}", count(requests.ok), count(requests.failed)))
    }),
    ("tok/s", Essential, |cell| cell.throughput().map(number)),
    ("±", Spare(3), |cell| {
        cell.precision.filter(|&it| it < 1.0).map(|it| format!("±{:.1}%", it * 100.0))
    }),
    ("per user", Spare(1), |cell| PER_USER.value(cell).map(number)),
    ("TTFT p50", Spare(1), |cell| Some(times(&[TTFT.value(cell)?]))),
    ("E2E p50", Spare(2), |cell| Some(times(&[E2E.value(cell)?]))),
];

pub struct Ended {
    name: String,
    figures: [Option<String>; FIGURES.len()],
    outcome: Option<&'static str>,
}

impl Ended {
    pub fn new(name: String, cell: &CellResult) -> Self {
        let outcome = match cell.verdicts.slo.as_ref().map(|slo| slo.met) {
            _ if cell.status != CellStatus::Ok => Some(cell.status.name()),
            _ if cell.verdicts.standing.doubt().is_some() => Some("set aside"),
            _ if cell.verdicts.standing == Standing::Corrupt => Some("corrupt"),
            _ if cell.exploration => Some("explored"),
            Some(Verdict::No) => Some("misses"),
            _ => None,
        };
        // A shard's figures are not the server's.
        let figures = FIGURES.map(|(_, _, figure)| figure(cell).filter(|_| cell.shard.is_none()));
        Self { name, figures, outcome }
    }

    /// For a log.
    pub fn line(&self) -> String {
        let figures = FIGURES.iter().zip(&self.figures).filter_map(|((title, ..), figure)| {
            Some(if *title == "±" {
                figure.clone()?
            } else {
                format!("{title} {}", figure.as_ref()?)
            })
        });
        format!("{}: {}", self.name, figures.chain(self.outcome.map(str::to_owned)).join(", "))
    }
}

pub fn table(rows: &[Ended], width: usize) -> Vec<String> {
    let mut table = Table::default();
    table.words("cell", rows.iter().map(|row| Some(row.name.clone())));
    for (place, (title, need, _)) in FIGURES.into_iter().enumerate() {
        table.figures(title, need, rows.iter().map(|row| row.figures[place].clone()));
    }
    table.words("", rows.iter().map(|row| row.outcome.map(str::to_owned)));
    table.first_block(width)
}
