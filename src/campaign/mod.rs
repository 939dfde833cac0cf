//! Which cell comes next, and keeping the output folder up to date as they end.

pub mod calibrate;
pub mod export;
mod gate;
mod ledger;
mod measure;
pub mod merge;
mod misfits;
pub mod outputs;
mod resume;
mod search;
pub mod session;
mod visit;

use crate::analysis::result::Results;
use crate::engine::live::Live;
use crate::error::{require, usage};
use crate::input::Inputs;
use crate::interrupt::Interrupt;
use crate::plan::cell::Cell;
use crate::plan::target::Location;
use crate::plan::{Plan, Scenario};
use crate::server::check::Check;
use crate::store::Folder;
use crate::store::format::{FORMAT, Planned, RunFile, timestamp};
use crate::sys::process;
use crate::telemetry::host::Host;
use crate::transport::HttpVersion;
use anyhow::{Result, anyhow};
use gate::Gate;
use ledger::Ledger;

use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use visit::Visit;

/// Hears how a run is getting on.
pub trait Progress: Sync {
    /// Something passing, such as a wait.
    fn status(&self, text: &str);
    /// Something that the user should still see afterwards.
    fn notice(&self, text: &str);
    /// A search does not know how many cells there will be.
    fn cell_begins(&self, cell: &Cell, done: usize, of: Option<usize>);
    fn tick(&self, live: &Live);
}

/// What all the cells of a run share.
struct Run<'a> {
    plan: &'a Plan,
    folder: Folder,
    salt: String,
    ledger: Mutex<Ledger>,
    interrupt: &'a Interrupt,
    progress: &'a dyn Progress,
}

pub struct Finished {
    pub folder: Folder,
    pub results: Results,
    /// The checks that failed, and where each is saved.
    pub refusals: Vec<(Check, PathBuf)>,
}

/// Where a run's records go.
pub enum Destination<'a> {
    New(Option<&'a Path>),
    Resume { path: &'a Path, retry_failed: bool },
}

pub fn run(
    plan: &Plan,
    out: Destination,
    command: &[String],
    interrupt: &Interrupt,
    progress: &dyn Progress,
) -> Result<Finished> {
    let inputs = get_ready(plan, progress)?;
    let salt = plan.salt();
    let mut file = RunFile {
        format: FORMAT,
        version: env!("CARGO_PKG_VERSION").to_owned(),
        command: plan.secrets.scrub_command(command),
        started_at: timestamp(jiff::Timestamp::now()),
        salt: salt.clone(),
        cells: plan
            .selected()
            .flat_map(Scenario::all_cells)
            .map(|cell| Planned { id: cell.id(), cell })
            .collect(),
        labels: plan.scenarios[0].labels.clone(),
        host: Host::this(),
        timetable: plan.timetable,
        shard: plan.shard,
        ..RunFile::default()
    };
    let (folder, finished) = match out {
        // With nothing there yet, resuming is starting, so one command can be run until it is done.
        Destination::Resume { path, retry_failed } if path.join("run.json").exists() => {
            let (folder, earlier) = Folder::open(path)?;
            let finished = resume::finished(plan, &inputs, &folder, retry_failed)?;
            let known: std::collections::HashSet<String> =
                file.cells.iter().map(|cell| cell.id.clone()).collect();
            file.cells.extend(
                finished
                    .iter()
                    .filter(|cell| !known.contains(&cell.id))
                    .map(|cell| Planned { id: cell.id.clone(), cell: cell.settings.clone() }),
            );
            file = RunFile {
                cells: file.cells,
                resumed: [earlier.resumed.clone(), vec![(file.started_at, file.salt)]].concat(),
                ..earlier
            };
            (folder, finished)
        }
        Destination::Resume { path, .. } => (Folder::create(Some(path))?, Vec::new()),
        Destination::New(path) => match plan.shard.zip(plan.timetable) {
            Some((shard, timetable)) => {
                (Folder::for_shard(path, shard, timetable.start)?, Vec::new())
            }
            None => (Folder::create(path)?, Vec::new()),
        },
    };
    let (_lock, mut ledger) = (folder.lock()?, Ledger::new(folder.clone(), file));
    if plan.selected().any(|scenario| matches!(scenario.targets[0].location, Location::Launch(_))) {
        // A kill while the first server loads must leave a folder that can be resumed.
        folder.write_json("run.json", &ledger.file)?;
    }
    finished.iter().try_for_each(|cell| ledger.restore(cell))?;
    let run = Run { plan, ledger: Mutex::new(ledger), folder, salt, interrupt, progress };
    let mut turn = 0;
    for (scenario, inputs) in plan
        .scenarios
        .iter()
        .zip(&inputs)
        .filter(|(scenario, _)| scenario.is_selected && !interrupt.is_raised())
    {
        run.scenario(scenario, inputs, turn).inspect_err(|_| run.folder.abandon())?;
        turn += scenario.turns();
    }
    let ledger = run.ledger.into_inner().unwrap_or_else(PoisonError::into_inner);
    Ok(Finished { results: ledger.finish()?, folder: ledger.folder, refusals: ledger.refusals })
}

/// Reads every file and tries every limit, so that nothing of the kind fails hours into a run.
fn get_ready(plan: &Plan, progress: &dyn Progress) -> Result<Vec<std::sync::Arc<Inputs>>> {
    let mut loaded = std::collections::HashMap::new();
    let ready = |scenario: &Scenario| {
        if !scenario.is_selected {
            return Ok(Default::default());
        }
        make_room(scenario, plan.shard.map_or(1, |shard| shard.count))?;
        scenario.targets[0].trust.check()?;
        drop(pin(scenario)?);
        let work = &scenario.cells[0].work;
        let key = format!("{:?}", (&scenario.files, &work.field, work.api, work.turns));
        if !loaded.contains_key(&key) {
            let inputs = Inputs::load(&scenario.files, work)?;
            inputs.notes.iter().for_each(|note| progress.notice(note));
            loaded.insert(key.clone(), std::sync::Arc::new(inputs));
        }
        Ok(loaded[&key].clone())
    };
    plan.scenarios.iter().map(ready).collect()
}

/// Confines the calling thread, and those that it starts, to the scenario's CPUs for a while.
fn pin(scenario: &Scenario) -> Result<Option<process::Pinned>> {
    let pinned = scenario.client.cpus.as_ref().map(|cpus| process::pin(&cpus.0)).transpose();
    pinned
        .map_err(|error| usage!("--cpus: {error}; choose among those that `taskset -cp $$` lists"))
}

impl Run<'_> {
    fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Visits the scenario's servers at once, each on a thread.
    fn scenario(&self, scenario: &Scenario, inputs: &Inputs, turn: usize) -> Result<()> {
        let gate = Gate::default();
        let parties: Vec<_> = scenario.targets.iter().map(|_| gate.join()).collect();
        std::thread::scope(|scope| {
            let spawn = |((target, party), number)| {
                scope.spawn(move || {
                    Visit {
                        run: self,
                        scenario,
                        inputs,
                        target,
                        session: None,
                        party,
                        shows_progress: number == 0,
                        turn,
                    }
                    .all()
                })
            };
            let visits: Vec<_> = scenario.targets.iter().zip(parties).zip(0..).map(spawn).collect();
            visits
                .into_iter()
                .try_for_each(|visit| visit.join().map_err(|_| anyhow!("a thread panicked"))?)
        })
    }
}

/// Makes sure of enough file descriptors for the widest cell.
fn make_room(scenario: &Scenario, shards: u32) -> Result<()> {
    const OTHER_FILES: u64 = 64;
    let streams = |cell: &Cell| {
        cell.load.concurrency.map_or(cell.load.rate.unwrap_or(0.0).min(512.0) as u64, u64::from)
    };
    let searched =
        scenario.search.filter(|search| !search.over_rate).map(|search| search.most as u64);
    let (widest, target) = (
        scenario
            .cells
            .iter()
            .map(streams)
            .chain(searched)
            .max()
            .unwrap_or(0)
            .div_ceil(shards.into()),
        &scenario.targets[0],
    );
    let sockets =
        if target.http == HttpVersion::Two { widest.div_ceil(16) } else { widest + widest / 8 };
    let ends =
        if matches!(target.location, Location::Sim) { 2 } else { scenario.targets.len() as u64 };
    let (needed, limit) = (sockets * ends + OTHER_FILES, process::raise_open_files());
    require!(
        needed <= limit,
        "{widest} streams need about {needed} open files, and the hard limit is {limit}; raise it \
         (ulimit -Hn, or LimitNOFILE under systemd), or lower --concurrency or --search-limit"
    );
    process::reserve_descriptors(limit - 1);
    Ok(())
}
