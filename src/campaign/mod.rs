//! Which cell comes next, and keeping the output folder up to date as they end.

pub mod export;
mod measure;
pub mod outputs;
pub mod session;

use crate::analysis::{self, result::Results};
use crate::engine::live::Live;
use crate::error::{require, usage};
use crate::input::Inputs;
use crate::interrupt::Interrupt;
use crate::plan::Plan;
use crate::plan::cell::Cell;
use crate::plan::target::Location;
use crate::server::check::Check;
use crate::store::Folder;
use crate::store::format::{CellStatus, FORMAT, Planned, RunFile, timestamp};
use crate::sys::process;
use crate::transport::HttpVersion;
use anyhow::Result;
use session::Session;
use std::path::Path;

/// Hears how a run is getting on.
pub trait Progress {
    /// Something passing, such as a wait.
    fn status(&mut self, text: &str);
    /// Something that the user should still see afterwards.
    fn notice(&mut self, text: &str);
    fn cell_begins(&mut self, cell: &Cell, done: usize, of: usize);
    fn tick(&mut self, live: &Live);
}

/// What all the cells of a run share.
struct Run<'a> {
    plan: &'a Plan,
    inputs: Inputs,
    folder: Folder,
    salt: String,
}

pub struct Finished {
    pub folder: Folder,
    pub results: Results,
    /// The check, if the server failed it before any load.
    pub refusal: Option<Check>,
}

pub fn run(
    plan: &Plan,
    out: Option<&Path>,
    command: &[String],
    interrupt: &Interrupt,
    progress: &mut dyn Progress,
) -> Result<Finished> {
    make_room(plan)?;
    let inputs = Inputs::load(&plan.files, &plan.cells[0].work)?;
    inputs.notes.iter().for_each(|note| progress.notice(note));
    let mut session = Session::new(&plan.target, &plan.secrets, interrupt)?;
    if let Some(cpus) = &plan.client.cpus {
        process::pin(&cpus.0).map_err(|error| {
            usage!("--cpus: {error}; choose among those that `taskset -cp $$` lists")
        })?;
    }
    let models = analysis::group_by(plan.cells.iter().map(|cell| &cell.work.model), |model| {
        (*model).clone()
    });
    let folder = Folder::create(out)?;
    let checks: Vec<Check> =
        models.iter().map(|model| session.check(model[0], progress).clone()).collect();
    session.find_gpus(&plan.telemetry).inspect_err(|_| folder.abandon())?;
    let run = Run { plan, inputs, folder, salt: plan.salt() };
    let file = RunFile {
        format: FORMAT,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        command: plan.secrets.scrub_command(command),
        started_at: timestamp(),
        salt: run.salt.clone(),
        cells: plan
            .cells
            .iter()
            .map(|cell| Planned { id: cell.id(), cell: cell.clone() })
            .collect(),
        servers: checks.iter().map(|check| check.identity.clone()).collect(),
        labels: plan.labels.clone(),
        host: crate::telemetry::host::Host::this(),
        gpus: session.gpus.iter().map(|gpus| gpus.inventory.clone()).collect(),
    };
    let shown = checks.iter().find(|check| !check.ok).unwrap_or(&checks[0]);
    run.folder.write_json("servers/1/check.json", shown)?;

    run.folder.write_json("run.json", &file)?;
    let refusal =
        (checks.iter().all(|check| !check.ok) && !interrupt.is_raised()).then(|| shown.clone());
    announce_misfits(&mut session, &run, progress)?;

    let mut results = analysis::results(Vec::new());
    for (position, cell) in plan.cells.iter().enumerate().take_while(|_| !interrupt.is_raised()) {
        progress.cell_begins(cell, position, plan.cells.len());
        let measured = measure::cell(&mut session, cell, position, &run, progress)?;
        results.cells.push(outputs::analyse(&run.folder, &measured, Some(&run.folder))?);
        if measured.account.is_some() {
            results = analysis::results(results.cells);
            outputs::write(&run.folder, &results)?;
            // A server that has died should fail the remaining cells at once, and say why.
            if measured.status == CellStatus::Failed {
                session.doubt();
            }
        }
    }
    let results = analysis::results(results.cells);
    outputs::write(&run.folder, &results)?;
    Ok(Finished { folder: run.folder, results, refusal })
}

/// Says, before any load, what will not fit this server.
fn announce_misfits(session: &mut Session, run: &Run, progress: &mut dyn Progress) -> Result<()> {
    let cells = &run.plan.cells;
    for same_work in analysis::group_by(cells, |cell| crate::plan::cell::fingerprint(&cell.work)) {
        match session.prepare(same_work[0], &run.inputs, &run.salt, progress)? {
            Err((CellStatus::Skipped, reason)) if same_work.len() < cells.len() => {
                progress.notice(&format!("Skipping cells: {reason}"))
            }
            Ok(workload) => workload.facts.unsendable_rows.iter().for_each(|(reason, rows)| {
                progress.notice(&format!(
                    "Leaving out {rows} rows of the trace, each because {reason}."
                ))
            }),
            Err(_) => {}
        }
    }
    let overlong = session.overlong_rows(&cells[0].work, &run.inputs, progress);
    if let Some(first) = overlong.first() {
        progress.notice(&format!("At least {} rows, such as {first}, are longer than the server's context, and will fail.", overlong.len()));
    }
    Ok(())
}

/// Makes sure of enough file descriptors for the widest cell.
fn make_room(plan: &Plan) -> Result<()> {
    const OTHER_FILES: u64 = 64;
    let widest = plan
        .cells
        .iter()
        .map(|cell| {
            cell.load.concurrency.map_or(cell.load.rate.unwrap_or(0.0).min(512.0) as u64, u64::from)
        })
        .max()
        .unwrap_or(0);
    let sockets = if plan.target.http == HttpVersion::Two {
        widest.div_ceil(16)
    } else {
        widest + widest / 8
    };
    let ends = if matches!(plan.target.location, Location::Sim) { 2 } else { 1 };
    let (needed, limit) = (sockets * ends + OTHER_FILES, process::raise_open_files());
    require!(
        needed <= limit,
        "{widest} streams need about {needed} open files, and the hard limit is {limit}; raise it (ulimit -Hn, or \
         LimitNOFILE under systemd) or lower --concurrency"
    );
    process::reserve_descriptors(limit - 1);
    Ok(())
}
