//! The compact view of a run: a heading, tables and sentences. Every text format shows it.

mod buying;
mod groups;
mod heading;
mod reasons;
mod remarks;
mod row_keys;
mod tables;

pub use heading::describe_server;

use super::subjects::say_once;
use super::table::Table;
use crate::answers;
use crate::model::counted::{Counted, HasThroughput};
use crate::model::group::group_by;
use crate::model::metric::E2E;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Curve, Level};
use crate::model::results::headline::Basis;
use crate::model::rigour::Rigour;
use crate::model::text::count;
use heading::heading;
use itertools::Itertools;
use row_keys::RowKey;

/// Past this many, curves are counted instead of each being described.
const MOST_CURVES: usize = 6;

/// From this many tokens on, rounding to blocks can cost a hit rate several points.
const LARGE_BLOCK: u32 = 64;

#[derive(Default)]
pub struct Summary {
    pub heading: String,
    pub tables: Vec<Table>,
    /// How to read the table, and what it shows.
    pub answers: Vec<String>,
    pub warnings: Vec<String>,
    pub snippets: Vec<Snippet>,
    /// Tables that the terminal has no room for.
    pub details: Vec<Table>,
}

/// Lines to be pasted.
#[derive(serde::Serialize)]
pub struct Snippet {
    pub caption: String,
    pub lines: Vec<String>,
}

impl Summary {
    /// The tables have a row for each level, curve by curve, which shows its typical repeat.
    pub fn new(results: &Results) -> Self {
        let mut levels: Vec<(&Curve, &Level)> = Vec::new();
        for curve in &results.curves {
            levels.extend(curve.levels.iter().map(|level| (curve, level)));
        }
        let cells: Vec<CellResult> =
            levels.iter().map(|(_, level)| results.cells[level.typical].clone()).collect();
        let row_keys = row_keys::of(&cells);

        let overview = answers::ALL.iter().flat_map(|answer| answer.overview(results));
        let mut answers = Vec::new();
        let mut warnings = Vec::new();
        if results.curves.len() > MOST_CURVES {
            answers.push(count_by_status(&results.cells));
            answers.extend(overview);
            warnings.extend(count_warnings(&results.curves));
        } else {
            let names = curve_names(&results.curves, &row_keys);
            answers.extend(overview);
            answers.extend(by_curve(&results.curves, &names, |curve| answers_of(curve, results)));
            warnings.extend(by_curve(&results.curves, &names, warnings_of));
        }
        answers.extend(answers::ALL.iter().flat_map(|answer| answer.conclusion(results)));
        answers.extend(remarks::causes(&cells, &levels, &row_keys));
        answers.extend(notes(&cells, &levels));
        warnings.extend(remarks::troubles(&results.cells));

        let mut tables = vec![
            tables::table(&cells, &levels, &row_keys),
            tables::inside(&cells, &row_keys),
            reasons::by_depth(&cells, &row_keys),
        ];
        let mut details = Vec::new();
        let time_spent = reasons::time_spent(&cells, &row_keys);
        if reasons::lose_much_time(&cells) {
            tables.push(time_spent)
        } else {
            details.push(time_spent)
        }
        groups::add(&cells, &row_keys, &mut tables, &mut details);
        buying::add(results, &mut tables, &mut details);
        let heading = heading(&cells, &row_keys);
        Self { heading, tables, answers, warnings, snippets: Vec::new(), details }
    }

    /// The answers, and then the warnings.
    pub fn sentences(&self) -> impl Iterator<Item = &str> {
        self.answers.iter().chain(&self.warnings).map(String::as_str)
    }
}

fn count_by_status(cells: &[CellResult]) -> String {
    let by_status = group_by(cells, |cell| cell.status.name());
    let mut counts =
        by_status.iter().map(|same| format!("{} {}", same.len(), same[0].status.name()));
    format!("{} cells: {}.", cells.len(), counts.join(", "))
}

/// The first warning of each kind, with how many curves have one like it.
fn count_warnings(curves: &[Curve]) -> Vec<String> {
    let all = curves.iter().flat_map(|curve| &curve.warnings);
    let mut sentences = Vec::new();
    for same in group_by(all, |warning| warning.code) {
        let message = &same[0].message;
        sentences.push(format!("Warning ({} of {} curves): {message}", same.len(), curves.len()));
    }
    sentences
}

/// Each curve is named after its first row.
fn curve_names(curves: &[Curve], row_keys: &[RowKey]) -> Vec<String> {
    let mut names = Vec::new();
    let mut first_row = 0;
    for curve in curves {
        names.push(row_keys::name(first_row, row_keys).join(", "));
        first_row += curve.levels.len();
    }
    names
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
    let measured: Vec<&CellResult> = cells.iter().filter(|cell| cell.headline.is_some()).collect();
    let mut notes = Vec::new();
    if !measured.is_empty() {
        notes.push(describe_rates(Basis::of_all(cells)).to_owned());
    }
    if levels.iter().any(|(_, level)| level.cells.len() > 1) {
        let note =
            "Each row is its level's median repeat; ± is the 95% interval of the mean throughput.";
        notes.push(note.to_owned());
    } else if measured.iter().any(|cell| cell.rigour.is_some() && cell.precision.is_some()) {
        let has_users = measured.iter().any(|cell| cell.settings.work.makes_tokens());
        let what = if has_users { "throughput and per-user speed are" } else { "throughput is" };
        notes.push(format!("± is how well {what} known."));
    }
    let lacks_a_tail = |cell: &&CellResult| {
        cell.rigour == Some(Rigour::Full)
            && cell.figures.of(&E2E).is_some_and(|e2e| !e2e.supports(95))
    };
    if measured.iter().any(lacks_a_tail) {
        notes.push("For tails, add --min-requests 100.".to_owned());
    }
    let of_preset =
        measured.iter().filter(|cell| cell.settings.work.agents().is_some_and(|it| it.preset));
    for context in of_preset.filter_map(|cell| cell.workload.compacts_at).unique() {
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

fn describe_rates(basis: Basis) -> &'static str {
    match basis {
        Basis::Steady => "Rates are steady ones, without warm-up and drain.",
        Basis::Whole => "Rates are over whole cells, which were too short for steady ones.",
        Basis::Mixed => {
            "Rates are steady ones; those marked * are over a whole cell, which was too short for \
             that."
        }
    }
}
