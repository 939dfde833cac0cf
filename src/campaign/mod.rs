//! Which cell comes next, and keeping the output folder up to date as they end.

pub mod outputs;
pub mod session;

use crate::analysis::{self, result::Results};
use crate::engine::{self, live::Live};
use crate::error::{require, usage};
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
use session::{Run, Session};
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
    let mut session = Session::new(&plan.target, interrupt)?;
    if let Some(cpus) = &plan.client.cpus {
        process::pin(&cpus.0).map_err(|error| {
            usage!("--cpus: {error}; choose among those that `taskset -cp $$` lists")
        })?;
    }
    let salt = plan.salt.clone().unwrap_or_else(|| format!("{:016x}", crate::random::fresh()));
    let run = Run { plan, folder: Folder::create(out)?, salt };
    let mut file = RunFile {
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
        servers: Vec::new(),
    };
    run.folder.write_json("run.json", &file)?;

    session.run_check(&plan.secrets, progress);
    run.folder.write_json("servers/1/check.json", &session.check)?;
    file.servers.push(session.check.identity.clone());
    run.folder.write_json("run.json", &file)?;
    let refusal = (!session.check.ok && !interrupt.is_raised()).then(|| session.check.clone());
    if session.check.ok {
        for (_, reason) in plan.cells.iter().filter_map(|cell| session.obstacle(cell)).take(1) {
            progress.notice(&format!("Skipping what does not fit: {reason}"));
        }
    }

    let mut results = analysis::results(Vec::new());
    for (position, cell) in plan.cells.iter().enumerate().take_while(|_| !interrupt.is_raised()) {
        progress.cell_begins(cell, position, plan.cells.len());
        let measured = session.measure(cell, position, &run, progress)?;
        results.cells.push(outputs::analyse(&run.folder, &measured)?);
        if measured.account.is_some() {
            results = analysis::results(results.cells);
            outputs::write(&run.folder, &results)?;
            // A server that has died should fail the remaining cells at once, and say why.
            if measured.status == CellStatus::Failed && position + 1 < plan.cells.len() {
                session.run_check(&plan.secrets, progress);
            }
        }
    }
    let results = analysis::results(results.cells);
    outputs::write(&run.folder, &results)?;
    Ok(Finished { folder: run.folder, results, refusal })
}

/// Makes sure of enough file descriptors for the widest cell.
fn make_room(plan: &Plan) -> Result<()> {
    const OTHER_FILES: u64 = 64;
    let widest = plan
        .cells
        .iter()
        .map(|cell| {
            cell.load.concurrency.map_or_else(|| engine::expected_streams(cell) as u64, u64::from)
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
