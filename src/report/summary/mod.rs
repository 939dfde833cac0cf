//! The compact view of a run: a heading, tables and sentences. Every text format shows it.

mod buying;
mod campaign;
mod failures;
mod groups;
mod heading;
mod reasons;
mod remarks;
pub mod row_keys;
mod rows;
mod tables;

pub use buying::winners;
pub use heading::{describe_server, heading};
pub use rows::Rows;
pub use tables::margin_of;

use super::sketch::Sketch;
use super::subjects::say_once;
use super::table::Table;
use crate::answers;
use crate::model::counted::{Counted, HasThroughput};
use crate::model::metric::E2E;
use crate::model::purpose::Purpose;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Curve, Level};
use crate::model::results::headline::Basis;
use crate::model::text::count;
use itertools::Itertools;

/// The terminal draws the curves if there are no more than this.
const MOST_SKETCHES: usize = 2;
/// From this many tokens on, rounding to blocks can cost a hit rate several points.
const LARGE_BLOCK: u32 = 64;

#[derive(Default)]
pub struct Summary {
    pub heading: String,
    /// The best of each model, or what each curve comes to. Empty where sentences say that.
    pub leaders: Table,
    pub tables: Vec<Table>,
    /// The first is the main one.
    pub answers: Vec<String>,
    /// How to read the tables.
    pub notes: Vec<String>,
    pub failures: Vec<String>,
    /// The same, with all the cells that each is of.
    pub failed: Table,
    pub warnings: Vec<String>,
    pub snippets: Vec<Snippet>,
    /// For the terminal, which has no charts.
    pub sketches: Vec<Sketch>,
    /// Tables that the terminal has no room for.
    pub details: Vec<Table>,
}

/// Lines to be pasted.
pub struct Snippet {
    pub caption: String,
    pub lines: Vec<String>,
}

impl Summary {
    pub fn new(results: &Results) -> Self {
        Self::of(results, &Rows::new(results))
    }

    pub fn of(results: &Results, rows: &Rows) -> Self {
        let Rows { levels, cells, keys, of_curves } = rows;
        let names: Vec<String> =
            of_curves.iter().map(|it| row_keys::name(it.start, keys).join(", ")).collect();
        let mut summary =
            Self { heading: heading(cells, keys), notes: notes(cells, levels), ..Self::default() };
        let overview = answers::ALL.iter().flat_map(|answer| answer.overview(results));
        if rows.is_a_campaign() {
            summary.answers.push(campaign::what_was_tested(&results.cells));
            summary.answers.extend(overview);
            summary.answers.extend(campaign::typical_scaling(cells));
            summary.warnings = campaign::warnings(&results.curves, &names);
        } else {
            summary.answers.extend(overview);
            summary
                .answers
                .extend(by_curve(&results.curves, &names, |curve| answers_of(curve, results)));
            summary.warnings = by_curve(&results.curves, &names, warnings_of);
        }
        summary.answers.extend(answers::ALL.iter().flat_map(|answer| answer.conclusion(results)));
        summary.answers.extend(remarks::causes(cells, levels, keys));
        summary.failures = remarks::failures(&results.cells);
        summary.failed = failures::table(&results.cells);
        summary.warnings.extend(remarks::warnings(&results.cells));
        summary.add_tables(results, rows);
        if of_curves.len() <= MOST_SKETCHES {
            summary.sketches = of_curves
                .iter()
                .zip(&names)
                .filter_map(|(it, name)| sketch(&cells[it.clone()], name))
                .collect();
        }
        summary
    }

    fn add_tables(&mut self, results: &Results, rows: &Rows) {
        let Rows { levels, cells, keys, .. } = rows;
        let Self { tables, details, .. } = self;
        tables.extend([
            tables::table(cells, levels, keys),
            tables::inside(cells, keys),
            reasons::by_depth(cells, keys),
        ]);
        details.push(tables::against_slo(cells, keys));
        let time_spent = reasons::time_spent(cells, keys);
        if reasons::lose_much_time(cells) {
            tables.push(time_spent)
        } else {
            details.push(time_spent)
        }
        details.push(tables::scaling(cells, keys));
        groups::add(cells, keys, tables, details);
        self.leaders = buying::leaders(results, rows, details);
    }

    /// In the order in which they are said.
    pub fn sentences(&self) -> impl Iterator<Item = &str> {
        [&self.answers, &self.notes, &self.failures, &self.warnings]
            .into_iter()
            .flatten()
            .map(String::as_str)
    }
}

/// `cells` are the levels of one curve.
fn sketch(cells: &[CellResult], name: &str) -> Option<Sketch> {
    let [first, _, ..] = cells else { return None };
    let level = |cell: &CellResult| {
        (cell.settings.load.level().to_string(), cell.sound_headline().and(cell.throughput()))
    };
    let of = if name.is_empty() { String::new() } else { format!(", for {name}") };
    let caption = format!(
        "Throughput in {}, by {}{of}",
        first.counted().rate(),
        first.settings.load.level_name()
    );
    Some(Sketch {
        caption,
        levels: cells.iter().filter(|cell| !cell.exploration).map(level).collect(),
    })
}

fn answers_of(curve: &Curve, results: &Results) -> Vec<String> {
    answers::ALL.iter().flat_map(|answer| answer.of_curve(curve, &results.cells)).collect()
}

fn warnings_of(curve: &Curve) -> Vec<String> {
    let not_yet_said = curve.warnings.iter().filter(|warning| !warning.is_an_answer());
    not_yet_said.map(|warning| format!("Warning: {}", warning.message)).collect()
}

fn by_curve(
    curves: &[Curve],
    names: &[String],
    sentences_of: impl Fn(&Curve) -> Vec<String>,
) -> Vec<String> {
    say_once(names.iter().zip(curves.iter().map(sentences_of)), "; ")
}

/// How to read the table.
fn notes(cells: &[CellResult], levels: &[(&Curve, &Level)]) -> Vec<String> {
    let measured: Vec<&CellResult> =
        cells.iter().filter(|cell| cell.headline.is_some() && !cell.exploration).collect();
    let mut notes = Vec::new();
    if !measured.is_empty() {
        notes.extend(describe_rates(Basis::of_all(cells)).map(str::to_owned));
    }
    if levels.iter().any(|(_, level)| level.cells.len() > 1) {
        let note =
            "Each row is its level's median repeat; ± is the 95% interval of the mean throughput.";
        notes.push(note.to_owned());
    } else if measured.iter().any(|cell| cell.precision.is_some()) {
        let has_users = measured.iter().any(|cell| cell.settings.work.makes_tokens());
        let what = if has_users { "throughput and per-user speed" } else { "throughput" };
        notes.push(format!("± is the margin of error of {what}."));
    }
    if cells.iter().any(|cell| cell.exploration) {
        notes.push(
            "Explored levels only guided the search, and are in no chart or conclusion.".to_owned(),
        );
    }
    let lacks_a_tail = |cell: &&CellResult| {
        cell.purpose == Some(Purpose::Listed)
            && cell.figures.of(&E2E).is_some_and(|e2e| !e2e.supports(95))
    };
    if measured.iter().any(lacks_a_tail) {
        notes.push("For tails, add --min-requests 100.".to_owned());
    }
    for context in measured.iter().filter_map(|cell| cell.workload.compacts_at).unique() {
        notes.push(format!(
            "The agents are fitted to a context of {} tokens, and compact theirs there.",
            count(context.into())
        ));
    }
    let blocks = measured.iter().filter_map(|cell| cell.prefix_cache.as_ref()?.block_tokens);
    if let Some(block @ LARGE_BLOCK..) = blocks.min() {
        notes.push(format!("The cache keeps whole blocks of {block} tokens, which alone leaves it short of the ideal."));
    }
    if Counted::of_all(cells.iter().map(CellResult::counted)) == Counted::Output
        && measured.iter().any(|cell| !cell.settings.work.makes_tokens())
    {
        notes.push("For embeddings and rerank, tokens are those of the input.".to_owned());
    }
    let from_files = measured.iter().filter(|cell| cell.settings.work.dataset().is_some());
    for means in from_files.map(|cell| cell.workload.cache_control.describe()).unique() {
        notes.push(format!("Cache: {means}."));
    }
    notes
}

fn describe_rates(basis: Basis) -> Option<&'static str> {
    match basis {
        Basis::Steady => None,
        Basis::Whole => Some("Rates are over whole cells, which were too short for steady ones."),
        Basis::Mixed => {
            Some("Rates marked * are over a whole cell, which was too short for a steady rate.")
        }
    }
}
