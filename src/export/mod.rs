//! `--export`: writing a cell's requests to a file instead of sending them.

mod rows;

use crate::error::{require, usage};
use crate::input::Inputs;
use crate::interrupt::Interrupt;
use crate::model::work::ApiName;
use crate::plan::Plan;
use crate::progress::Progress;
use crate::server::session::Session;
use crate::store::lines::LineWriter;
use anyhow::{Result, anyhow};
use std::path::Path;

/// Returns the flags that replay the file.
pub fn run(
    plan: &Plan,
    path: &Path,
    interrupt: &Interrupt,
    progress: &dyn Progress,
) -> Result<String> {
    let too_many = || {
        usage!(
            "--export writes one cell's requests; give one value of each list and one --dataset, \
             and choose a plan's scenario with --only"
        )
    };
    let [scenario] = plan.selected().collect::<Vec<_>>()[..] else { return Err(too_many()) };
    let ([cell], None) = (&scenario.cells[..], scenario.search) else { return Err(too_many()) };
    require!(
        !path.exists(),
        "--export {}: it exists, and nothing is overwritten; choose another name",
        path.display()
    );
    let inputs = Inputs::load(&scenario.sources[0].files, &cell.work)?;
    inputs.notes.iter().for_each(|note| progress.notice(note));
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
    rows::write(&workload, |row| {
        if interrupt.is_raised() { Err(anyhow!("interrupted")) } else { file.append(&row) }
    })?;
    file.flush()?;
    let api = if cell.work.api == ApiName::default() {
        String::new()
    } else {
        format!(" --api {}", cell.work.api.name())
    };
    let limit = load.concurrency().map(|streams| format!(" -c {streams}")).unwrap_or_default();
    Ok(if load.is_open() {
        format!("--trace {}{limit}{api}", path.display())
    } else {
        format!("--dataset {} --in-order{limit}{api}", path.display())
    })
}
