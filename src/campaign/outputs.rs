//! `--check-outputs`: saving some greedy replies after each level.

use super::visit::Visit;
use crate::model::folder::CellStatus;
use crate::model::results::cell::CellResult;
use crate::server::probe::{self, Wanted};
use crate::server::session::Session;
use anyhow::Result;

/// Whether the cell is to have replies saved, and has none yet.
pub fn are_due(visit: &Visit, cell: &CellResult) -> bool {
    visit.scenario.client.check_outputs
        && cell.settings.repeat == 0
        && cell.status == CellStatus::Ok
        && !visit.run.interrupt.is_raised()
        && !visit.run.folder.outputs_path(&cell.id).exists()
}

/// As many requests are in flight as the cell had, so that the server batches them alike.
pub fn save(visit: &mut Visit, session: &mut Session, cell: &CellResult) -> Result<()> {
    let run = visit.run;
    let settings = &cell.settings;
    let inputs = visit.inputs.of(&settings.work);
    let Ok(workload) = session.prepare(settings, inputs, &run.salt, run.progress)? else {
        return Ok(());
    };
    run.progress.status("Saving greedy replies, for --check-outputs");
    let in_flight = cell.figures.mean_in_flight().map(|mean| mean.round() as u32);
    let streams = settings.load.closed_slots().or(in_flight).unwrap_or(1).max(1);
    // A search that measures a cell again clears what it had.
    visit.referenced.retain(|(_, id)| *id != cell.id);
    let is_first = visit.referenced.iter().all(|(work, _)| *work != settings.work);
    let wanted = if is_first { Wanted::RepliesAndReferences } else { Wanted::Replies };
    let probes = probe::run(session, &run.plan.secrets, &workload, streams as usize, wanted)?;
    if run.interrupt.is_raised() {
        return Ok(());
    }
    if let Some(error) = probes.iter().find_map(|probe| probe.error.as_ref()) {
        run.progress.notice(&format!("--check-outputs did not get all that it needs: {error}"));
    }
    if is_first {
        visit.referenced.push((settings.work.clone(), cell.id.clone()));
    }
    run.folder.write_lines(&run.folder.outputs_path(&cell.id), &probes)
}
