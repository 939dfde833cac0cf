//! `--export`: writing a cell's requests to a file instead of sending them.

mod rows;

use crate::error::{require, usage};
use crate::input::Inputs;
use crate::interrupt::Interrupt;
use crate::model::cell::Cell;
use crate::model::load::Load;
use crate::model::work::{ApiName, Work};
use crate::plan::{Plan, Scenario};
use crate::progress::Progress;
use crate::server::session::Session;
use crate::store::lines::LineWriter;
use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use std::path::Path;

/// Returns the flags that replay the file.
pub fn run(
    plan: &Plan,
    path: &Path,
    interrupt: &Interrupt,
    progress: &dyn Progress,
) -> Result<String> {
    let Some((scenario, cell)) = only_cell(plan) else {
        return Err(usage!(
            "--export writes one cell's requests; give one value of each list and one --dataset, \
             and choose a plan's scenario with --only"
        ));
    };
    require!(
        cell.work.pace().is_none() && cell.work.classes().is_empty(),
        "--export cannot write agents' sessions or a mix; the same --seed gives the same ones again"
    );
    require!(
        cell.work.cancel.is_none(),
        "--export writes requests, and not hang-ups; give --cancel to the replay"
    );
    require!(
        !path.exists(),
        "--export {}: it exists, and nothing is overwritten; choose another name",
        path.display()
    );
    let inputs = Inputs::load(&scenario.sources[0].files, &cell.work)?;
    for note in &inputs.notes {
        progress.notice(note);
    }
    let mut session = Session::new(&scenario.targets[0], None, &plan.secrets, interrupt)?;
    let workload = session
        .prepare(cell, &inputs, &plan.salt(), progress)?
        .map_err(|(_, failure)| anyhow!("{failure}"))?;
    let load = &workload.cell.load;
    require!(
        load.requests.is_some() || (load.is_open() && load.duration.is_some()),
        "--export needs to know how many requests; give --requests"
    );
    let mut file = LineWriter::create(path.to_owned()).map_err(|error| {
        usage!("--export {}: {}; choose another place", path.display(), error.root_cause())
    })?;
    let written = rows::write(&workload, |row| {
        ensure!(!interrupt.is_raised(), "interrupted");
        file.append(&row)
    });
    if let Err(error) = written.and_then(|()| file.flush()) {
        // A part of the requests would pass for all of them.
        let _ = std::fs::remove_file(path);
        return Err(error);
    }
    Ok(replay_flags(path, load, &cell.work))
}

/// None if the plan has several cells, or searches.
fn only_cell(plan: &Plan) -> Option<(&Scenario, &Cell)> {
    let scenario = plan.selected().exactly_one().ok()?;
    match &scenario.cells[..] {
        [cell] if scenario.search.is_none() => Some((scenario, cell)),
        _ => None,
    }
}

fn replay_flags(path: &Path, load: &Load, work: &Work) -> String {
    let mut flags = if load.is_open() {
        format!("--trace {}", path.display())
    } else {
        format!("--dataset {} --in-order", path.display())
    };
    if let Some(streams) = load.concurrency() {
        flags += &format!(" -c {streams}");
    }
    if work.api != ApiName::default() {
        flags += &format!(" --api {}", work.api.name());
        if let Some(on) = work.generation.thinking {
            flags += if on { " --thinking on" } else { " --thinking off" };
        }
    }
    flags
}
