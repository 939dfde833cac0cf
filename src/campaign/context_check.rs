//! Warns about requests that will not fit the server's context, before any load is sent.

use super::visit::Visit;
use crate::error::require;
use crate::input::Inputs;
use crate::input::dataset::Dataset;
use crate::kinds;
use crate::model::cell::fingerprint;
use crate::model::folder::CellStatus;
use crate::model::group::group_by;
use crate::model::work::Work;
use crate::progress::Progress;
use crate::server::check::{self, Subject};
use crate::server::checked::CheckedServer;
use crate::server::token_counter::ServerTokenCounter;
use crate::workload::Workload;
use crate::workload::calibration::TokenCounter;
use crate::workload::class::Class;
use anyhow::Result;
use std::cmp::Reverse;

/// Only this many of the longest rows are tokenized, since each may cost a call to the server.
const MAX_TOKENIZED: usize = 50;

pub fn announce(visit: &Visit, checked_server: &mut CheckedServer) -> Result<()> {
    announce_what_is_left_out(visit, checked_server)?;
    announce_what_will_fail(visit, checked_server);
    Ok(())
}

/// Announces the cells that will be skipped, and the rows of a trace that will not be sent.
fn announce_what_is_left_out(visit: &Visit, checked_server: &mut CheckedServer) -> Result<()> {
    let progress = visit.run.progress;
    let cells = &visit.scenario.cells;
    let salt = visit.scenario.salt_or(&visit.run.salt);
    for same_work in group_by(cells, |cell| fingerprint(&cell.work)) {
        let cell = same_work[0];
        match checked_server.prepare(cell, visit.inputs.of(&cell.work), salt, progress)? {
            Ok(workload) => {
                for notice in workload.classes.iter().flat_map(Class::notices) {
                    progress.notice(&notice);
                }
                check_categories(visit, &workload)?;
            }
            Err((CellStatus::Skipped, reason)) if same_work.len() < cells.len() => {
                progress.notice(&format!("Skipping cells: {reason}"));
            }
            Err(_) => {}
        }
    }
    Ok(())
}

/// Refuses an SLO limit for a category that no request will have, such as a model that the server lacks.
/// After the run has sent load, this is not worth ending the run for.
fn check_categories(visit: &Visit, workload: &Workload) -> Result<()> {
    for category in
        visit.scenario.goals.slo.iter().filter_map(|objective| objective.category.as_ref())
    {
        require!(
            workload.classes.iter().any(|class| class.generator.has_category(category))
                || visit.run.run_state().has_sent_load,
            "--slo: no request will have the category {category}. Correct it, or add --field category=model to \
             group the rows by the model that they name"
        );
    }
    Ok(())
}

/// Announces the rows of a data set that will be sent although they are too long.
fn announce_what_will_fail(visit: &Visit, checked_server: &mut CheckedServer) {
    let progress = visit.run.progress;
    for alike in group_by(&visit.scenario.cells, |cell| (&cell.work.model, cell.work.dataset())) {
        let work = &alike[0].work;
        let overlong = overlong_rows(checked_server, work, visit.inputs.of(work), progress);
        let Some(first) = overlong.first() else { continue };
        let Some(file) = work.dataset() else { continue };
        let rows = overlong.len();
        let whose = work.model.as_deref().unwrap_or("the server");
        progress.notice(&format!(
            "{file}: At least {rows} rows, such as {first}, are longer than {whose}'s context, \
             and will fail."
        ));
    }
}

/// The ids of the rows that are too long for the server. Only the longest rows are checked.
fn overlong_rows(
    checked_server: &mut CheckedServer,
    work: &Work,
    inputs: &Inputs,
    progress: &dyn Progress,
) -> Vec<String> {
    let subject = Subject::of(work, checked_server.target);
    let check = checked_server.check(&subject, progress).clone();
    // Each text of a list has the whole context to itself.
    let Some(dataset) = inputs.dataset().filter(|it| !it.has_lists) else {
        return Vec::new();
    };
    let Some(context) = check.identity.context else { return Vec::new() };
    let template = check::template(&check, checked_server.target, &subject, |_| false);
    let token_counter = ServerTokenCounter {
        client: &checked_server.client,
        target: checked_server.target,
        kind: kinds::of(&check.identity),
        template: &template,
        tokenizer: inputs.tokenizer.as_deref(),
    };
    // A token has at least one byte, so a row with fewer bytes than the context always fits.
    let mut candidates: Vec<usize> =
        (0..dataset.len()).filter(|&index| dataset.bytes_of(index) as u64 > context).collect();
    candidates.sort_by_cached_key(|&index| Reverse(text_of(dataset, index).len()));
    candidates.truncate(MAX_TOKENIZED);

    let mut overlong = Vec::new();
    for index in candidates {
        let text = text_of(dataset, index);
        let is_too_long = text.len() as u64 > context
            && token_counter.tokenize(&text).is_some_and(|(ids, _)| ids.len() as u64 >= context);
        if is_too_long && let Ok(row) = dataset.row(index) {
            overlong.push(row.labels.id);
        }
    }
    overlong
}

fn text_of(dataset: &Dataset, index: usize) -> String {
    dataset.row(index).map(|row| row.texts().collect()).unwrap_or_default()
}
