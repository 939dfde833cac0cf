//! Which cell comes next, and keeping the output folder up to date as they end.

mod barrier;
mod ledger;
mod measure;
mod misfits;
pub mod referee;
mod resume;
pub mod search;
mod shelf;
mod visit;

use crate::error::{require, usage};
use crate::interrupt::Interrupt;
use crate::model::cell::Cell;
use crate::model::check::Check;
use crate::model::folder::{FORMAT, Planned, RunFile};
use crate::model::results::Results;
use crate::model::server::HttpVersion;
use crate::model::time::timestamp;
use crate::plan::target::Location;
use crate::plan::{Plan, Scenario};
use crate::progress::Progress;
use crate::store::{CannotWrite, Folder};
use crate::sys::process;
use crate::telemetry::host;
use anyhow::{Result, anyhow};
use barrier::Barrier;
use ledger::Ledger;
use shelf::{ScenarioInputs, Shelf};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};
use visit::Visit;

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
        scenario_salts: plan.other_salts(&salt),
        cells: plan
            .selected()
            .flat_map(Scenario::all_cells)
            .map(|cell| Planned { id: cell.id(), cell })
            .collect(),
        labels: plan.labels(),
        host: host::describe(),
        timetable: plan.timetable,
        shard: plan.shard,
        ..RunFile::default()
    };
    let folder = match (&out, plan.shard.zip(plan.timetable)) {
        (Destination::Resume { path, .. }, _) => Folder::for_resuming(path)?,
        (Destination::New(path), Some((shard, timetable))) => {
            Folder::for_shard(*path, shard, timetable.start)?
        }
        (Destination::New(path), None) => Folder::create(*path)?,
    };
    let _lock = folder.lock()?;
    let mut finished = Vec::new();
    if let Destination::Resume { path, retry_failed } = out
        && path.join("run.json").exists()
    {
        let (_, earlier) = Folder::open(path)?;
        finished = resume::finished(plan, &inputs, &folder, retry_failed)?;
        resume::check_servers(plan, &finished, interrupt)?;
        resume::update_goals(plan, &folder, &mut finished)?;
        file = resume::continued(earlier, file, &finished);
    }
    let give_up = |error: anyhow::Error| {
        folder.abandon();
        if error.is::<CannotWrite>() { resumable(error, plan, &folder) } else { error }
    };
    let ledger = Mutex::new(Ledger::open(folder.clone(), file, &finished).map_err(give_up)?);
    let run = Run { plan, ledger, folder: folder.clone(), salt, interrupt, progress };
    let outcome = run.scenarios(&inputs);
    let ledger = run.ledger.into_inner().unwrap_or_else(PoisonError::into_inner);
    match outcome {
        Ok(()) => {
            let results = ledger.finish().map_err(give_up)?;
            Ok(Finished { results, folder, refusals: ledger.refusals })
        }
        Err(error) if ledger.has_sent_load => {
            // If this fails as well, the first error is still the one to tell.
            let _ = ledger.finish();
            Err(resumable(error, plan, &folder))
        }
        Err(error) => Err(give_up(error)),
    }
}

/// The error that ended a run, with the way to go on. It does not count as bad usage, whose exit
/// code says that no load was sent.
fn resumable(error: anyhow::Error, plan: &Plan, folder: &Folder) -> anyhow::Error {
    let path = folder.path.display();
    if plan.timetable.is_some() {
        return anyhow!(
            "{error:#}\nOnce that is mended, run it again with a new --start-at and --out."
        );
    }
    anyhow!(
        "{error:#}\nOnce that is mended, run the same command with `--out {path} --resume`, which \
         keeps every cell that has finished."
    )
}

/// Reads every file and tries every limit, so that nothing of the kind fails hours into a run.
fn get_ready(plan: &Plan, progress: &dyn Progress) -> Result<Vec<ScenarioInputs>> {
    let mut shelf = Shelf::default();
    let ready = |scenario: &Scenario| {
        if !scenario.is_selected {
            return Ok(Default::default());
        }
        make_room(scenario, plan.shard.map_or(1, |shard| shard.count))?;
        scenario.targets[0].trust.check()?;
        drop(pin(scenario)?);
        shelf.read(scenario, progress)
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

    fn scenarios(&self, inputs: &[ScenarioInputs]) -> Result<()> {
        let mut turn = 0;
        for (scenario, inputs) in self.plan.scenarios.iter().zip(inputs) {
            if scenario.is_selected && !self.interrupt.is_raised() {
                self.scenario(scenario, inputs, turn)?;
                turn += scenario.turns();
            }
        }
        Ok(())
    }

    /// Visits the scenario's servers at once, each on a thread.
    fn scenario(&self, scenario: &Scenario, inputs: &ScenarioInputs, turn: usize) -> Result<()> {
        let barrier = Barrier::default();
        let parties: Vec<_> = scenario.targets.iter().map(|_| barrier.join()).collect();
        std::thread::scope(|scope| {
            let spawn = |(number, party)| {
                scope.spawn(move || Visit::new(self, scenario, inputs, number, party, turn).all())
            };
            let visits: Vec<_> = parties.into_iter().enumerate().map(spawn).collect();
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
        cell.load.concurrency().map_or(cell.load.rate().unwrap_or(0.0).min(512.0) as u64, u64::from)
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
