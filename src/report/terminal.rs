//! What is printed on standard output.

use super::sketch::Sketch;
use super::summary::{Snippet, Summary, describe_server};
use super::table::Table;
use super::text::{paragraph, plain, width};
use crate::model::check::Check;
use crate::model::failure::FailureKind;
use crate::model::folder::CellStatus;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::shard::Shard;
use crate::model::text::{count, times};
use console::Style;
use itertools::Itertools;
use std::path::Path;

/// A longer table is left to the files.
const MOST_ROWS: usize = 80;

pub fn summary(summary: &Summary) -> String {
    let tables = summary.tables.iter().chain([&summary.leaders]);
    let (short, long): (Vec<_>, Vec<_>) = tables.partition(|table| table.rows().len() <= MOST_ROWS);
    let mut parts = vec![paragraph(&summary.heading)];
    parts.extend(short.into_iter().map(Table::terminal));
    let mut sentences = String::new();
    let mut say = |texts: &[String], style: Style| {
        for text in texts {
            sentences += &format!("{}\n", style.apply_to(paragraph(text).trim_end()));
        }
    };
    let (lead, others) = summary.answers.split_at(summary.answers.len().min(1));
    say(lead, Style::new().bold());
    say(others, Style::new());
    say(&summary.notes, Style::new().dim());
    if !long.is_empty() {
        say(&["The full tables are in results.md.".to_owned()], Style::new().dim());
    }
    say(&summary.failures, Style::new().red());
    say(&summary.warnings, Style::new().yellow());
    parts.push(sentences);
    parts.push(summary.snippets.iter().map(snippet).collect());
    parts.extend(summary.sketches.iter().filter_map(sketch));
    parts.retain(|part| !part.is_empty());
    parts.join("\n")
}

fn sketch(sketch: &Sketch) -> Option<String> {
    let lines = sketch.lines(width())?.into_iter().map(|line| line + "\n");
    Some(std::iter::once(paragraph(&sketch.caption)).chain(lines).collect())
}

/// Its lines are not wrapped, so that they can be pasted.
fn snippet(snippet: &Snippet) -> String {
    let lines = snippet.lines.iter().map(|line| format!("  {}\n", plain(line)));
    std::iter::once(paragraph(&snippet.caption)).chain(lines).collect()
}

/// A shard has no figures to show, since they would be of part of the load.
pub fn shard(shard: Shard, results: &Results, common_folder: &Path) -> String {
    let mut text = String::new();
    for cell in &results.cells {
        let load = cell.settings.load.describe();
        let name = cell.settings.labels.values().chain([&load]).join(" ");
        text += &paragraph(&format!("Shard {shard}, {name}: {}.", outcome(cell)));
    }
    let folder = plain(&common_folder.to_string_lossy());
    text + &format!("When all have ended: inferload report {folder}\n")
}

fn outcome(cell: &CellResult) -> String {
    let requests = cell.figures.requests;
    match &cell.error {
        Some(failure) => format!("{}: {failure}", cell.status.name()),
        None if cell.status != CellStatus::Ok => cell.status.name().to_owned(),
        None => format!("{} ok, {} failed", count(requests.ok), count(requests.failed)),
    }
}

pub fn check(check: &Check) -> String {
    let mut lines = Vec::new();
    if let Some(trial) = &check.trial {
        lines.push(format!("{} · {}", describe_server(&check.identity), check.identity.url));
        let counts = match trial.input_tokens.zip(trial.output_tokens) {
            Some((input, 0)) => format!("{input} tokens in"),
            Some((input, output)) => format!("{input} tokens in, {output} out"),
            None if check.counts_characters => {
                "characters counted instead of tokens (give --tokenizer)".to_owned()
            }
            None => "no token counts".to_owned(),
        };
        lines.push(format!("A real request worked: {counts}, {}.", times(&[trial.took_ms])));
    }
    if !check.left_out.is_empty() {
        let names = check.left_out.iter().map(|field| field.name()).join(", ");
        lines.push(format!("The server rejects these fields, so they are left out: {names}."));
    }
    if let Some(failure) = &check.error {
        lines.push(format!(
            "A trial request to {} failed, so no load was sent.",
            check.identity.url
        ));
        let opening = match failure.kind {
            FailureKind::Http | FailureKind::ErrorEvent => "The server said",
            _ => "What happened",
        };
        lines.push(format!("{opening}: {failure}"));
    }
    if let Some(cause) = &check.likely_cause {
        lines.push(format!("Likely cause: {cause}"));
    }
    lines.iter().map(|line| paragraph(line)).collect()
}
