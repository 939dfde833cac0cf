//! What is printed on standard output: one table, a marked result with the next step, and then warnings.

use super::summary::{Snippet, Summary, describe_server};
use super::table::Table;
use super::text::{indented, paragraph, plain, width};
use super::wording::{Statement, run, server};
use crate::model::check::Check;
use crate::model::results::Results;
use crate::model::shard::Shard;
use crate::model::text::count;
use console::style;
use itertools::Itertools;
use std::path::Path;
use unicode_width::UnicodeWidthStr;

/// The output fits one screen, together with the line that names the report. After a long table it fits two screens.
const SCREEN_LINES: usize = 25;
/// Further rows are left to the report.
const MAX_ROWS: usize = 30;
const MAX_NEXT_STEPS: usize = 2;
const NEXT: &str = "Next";

/// The parts of the text below the result, in the order in which they share the screen.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Part {
    Warning,
    Setting,
    Finding,
}

pub fn summary(summary: &Summary) -> String {
    let heading =
        [&summary.heading].into_iter().chain(&summary.slo).map(|line| paragraph(line)).collect();
    let head = [heading, table(&summary.main_table)];
    let head = head.iter().filter(|part| !part.is_empty()).map(|part| format!("{part}\n")).join("");
    let head_lines = head.lines().count();
    let screens = if head_lines <= SCREEN_LINES / 2 { 1 } else { 2 };
    let free_lines = (screens * SCREEN_LINES - 1).saturating_sub(head_lines);
    let mut shown = Shown::default();
    // Each part gets its first item before any part gets its second.
    let parts = [
        (Part::Warning, summary.problems().count()),
        (Part::Setting, summary.settings.len()),
        (Part::Finding, summary.findings.len()),
    ];
    let candidates =
        parts.into_iter().flat_map(|(part, items)| (0..items).map(move |index| (index, part)));
    for (index, part) in candidates.sorted() {
        let Some(more) = shown.with(part, index) else { continue };
        let is_first_warning = part == Part::Warning && index == 0;
        if is_first_warning || more.body(summary).lines().count() <= free_lines {
            shown = more;
        }
    }
    head + &shown.body(summary)
}

/// How many items of each part are printed.
#[derive(Clone, Copy, Default)]
struct Shown {
    warnings: usize,
    settings: usize,
    findings: usize,
}

impl Shown {
    /// Adds one item. None if an earlier item of its part was left out.
    fn with(mut self, part: Part, index: usize) -> Option<Self> {
        let count = match part {
            Part::Warning => &mut self.warnings,
            Part::Setting => &mut self.settings,
            Part::Finding => &mut self.findings,
        };
        (*count == index).then(|| *count += 1)?;
        Some(self)
    }

    fn body(self, summary: &Summary) -> String {
        let mut text = conclusion(&summary.result, &summary.findings[..self.findings]);
        text.extend(summary.settings[..self.settings].iter().map(snippet));
        if self.warnings > 0 {
            text.push('\n');
        }
        text.extend(summary.problems().take(self.warnings).map(warning));
        if self.warnings < summary.problems().count() {
            text +=
                &paragraph(&run::more_in_the_report(summary.problems().count() - self.warnings));
        }
        text + "\n"
    }
}

pub fn table(table: &Table) -> String {
    let lines = table.lines(width());
    let Some((header, rows)) = lines.split_first() else { return String::new() };
    let mut text = table.caption.as_deref().map(paragraph).unwrap_or_default();
    text += &format!("{}\n", style(header).bold());
    text.extend(rows.iter().take(MAX_ROWS).map(|row| format!("{row}\n")));
    if rows.len() > MAX_ROWS {
        text += &paragraph(&run::more_rows(rows.len() - MAX_ROWS));
    }
    text + &table.footnote.as_deref().map(paragraph).unwrap_or_default()
}

/// The marked result, a labelled row for each finding, and the next steps.
pub fn conclusion(result: &Statement, findings: &[Statement]) -> String {
    let advice =
        [result].into_iter().chain(findings).filter_map(|statement| statement.advice.as_deref());
    let steps = advice.unique().take(MAX_NEXT_STEPS).map(|advice| (NEXT, advice));
    let rows = findings
        .iter()
        .map(|finding| (finding.topic.as_str(), finding.text.as_str()))
        .chain(steps)
        .collect_vec();
    let label_width = rows.iter().map(|(label, _)| label.width()).max().unwrap_or(0);
    let mut text =
        format!("{}\n", style(paragraph(&format!("Result: {}", result.text)).trim_end()).bold());
    text.extend(
        rows.iter().map(|(label, row)| indented(&format!("  {label:label_width$}  "), row)),
    );
    text
}

fn warning(warning: &Statement) -> String {
    let text = paragraph(&format!("{}: {}", warning.topic, warning.message()));
    format!("{}\n", style(text.trim_end()).yellow())
}

/// Its lines are not wrapped, so that they can be pasted.
fn snippet(snippet: &Snippet) -> String {
    let lines = snippet.lines.iter().map(|line| format!("    {}\n", plain(line)));
    std::iter::once(indented("  ", &snippet.caption)).chain(lines).collect()
}

/// What one shard of a run did. `common_folder` holds the folders of all the shards.
pub fn shard(shard: Shard, results: &Results, common_folder: &Path) -> String {
    let text: String =
        results.cells.iter().map(|cell| paragraph(&server::of_shard(shard, cell))).collect();
    let folder = plain(&common_folder.to_string_lossy());
    text + &format!("When all the shards have ended, run: inferload report {folder}\n")
}

pub fn check(check: &Check) -> String {
    let identity = &check.identity;
    let context =
        identity.context.map(|tokens| format!(" · context {}", count(tokens))).unwrap_or_default();
    let server = check
        .trial
        .as_ref()
        .map(|_| format!("{}{context} · {}", describe_server(identity), identity.url));
    server.into_iter().chain(server::check(check)).map(|line| paragraph(&line)).collect()
}
