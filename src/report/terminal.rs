//! What is printed on standard output.

use super::summary::{Summary, describe_server};
use super::text::{paragraph, plain};
use crate::model::check::Check;
use crate::model::failure::FailureKind;
use crate::model::folder::CellStatus;
use crate::model::results::Results;
use crate::model::shard::Shard;
use crate::model::text::{count, times};
use std::path::Path;

/// A longer table is left to the files.
const MOST_ROWS: usize = 80;

pub fn summary(summary: &Summary) -> String {
    let sentences: String =
        summary.answers.iter().chain(&summary.warnings).map(|text| paragraph(text)).collect();
    let parts = [paragraph(&summary.heading)]
        .into_iter()
        .chain(
            summary
                .tables
                .iter()
                .map(|table| table.terminal())
                .filter(|table| table.lines().count() <= MOST_ROWS),
        )
        .chain([sentences]);
    parts.filter(|part| !part.is_empty()).collect::<Vec<_>>().join("\n")
}

/// A shard has no figures to show, since they would be of part of the load.
pub fn shard(shard: Shard, results: &Results, common_folder: &Path) -> String {
    let lines = results.cells.iter().map(|cell| {
        let requests = cell.figures.requests;
        let outcome = match &cell.error {
            Some(failure) => format!("{}: {failure}", cell.status.name()),
            None if cell.status != CellStatus::Ok => cell.status.name().to_owned(),
            None => format!("{} ok, {} failed", count(requests.ok), count(requests.failed)),
        };
        let name: Vec<_> =
            cell.settings.labels.values().cloned().chain([cell.settings.load.describe()]).collect();
        paragraph(&format!("Shard {shard}, {}: {outcome}.", name.join(" ")))
    });
    let folder = plain(&common_folder.to_string_lossy());
    lines.collect::<String>() + &format!("When all have ended: inferload report {folder}\n")
}

pub fn check(check: &Check) -> String {
    let mut lines = Vec::new();
    if let Some(trial) = &check.trial {
        lines.push(format!("{} · {}", describe_server(&check.identity), check.identity.url));
        let counts = match trial.input_tokens.zip(trial.output_tokens) {
            Some((input, output)) => format!("{input} tokens in, {output} out"),
            None => "no token counts".to_owned(),
        };
        lines.push(format!("A real request worked: {counts}, {}.", times(&[trial.took_ms])));
    }
    if !check.left_out.is_empty() {
        let names: Vec<&str> = check.left_out.iter().map(|field| field.name()).collect();
        lines.push(format!(
            "The server rejects these fields, so they are left out: {}.",
            names.join(", ")
        ));
    }
    if let Some(failure) = &check.error {
        lines.push(format!(
            "A trial request to {} failed, so no load was sent.",
            check.identity.url
        ));
        lines.push(format!(
            "{}: {failure}",
            if matches!(failure.kind, FailureKind::Http | FailureKind::ErrorEvent) {
                "The server said"
            } else {
                "What happened"
            }
        ));
    }
    lines.extend(check.likely_cause.iter().map(|cause| format!("Likely cause: {cause}")));
    lines.iter().map(|line| paragraph(line)).collect()
}
