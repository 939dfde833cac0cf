//! A scenario's cells on one server: checking it, then sweeping or searching.

use super::barrier::Party;
use super::search::{self, Aim};
use super::shelf::ScenarioInputs;
use super::{Run, measure};
use crate::analysis::saved::analyse;
use crate::answers::curve;
use crate::launch::Process;
use crate::model::cell::Cell;
use crate::model::check::Check;
use crate::model::results::cell::CellResult;
use crate::plan::target::{Location, Target};
use crate::plan::{Scenario, Search};
use crate::server::session::Session;
use crate::sys::{clock, process};
use anyhow::Result;
use itertools::Itertools;
use std::path::PathBuf;

pub struct Visit<'a> {
    pub run: &'a Run<'a>,
    pub scenario: &'a Scenario,
    pub inputs: &'a ScenarioInputs,
    pub target: &'a Target,
    /// Opened for the first cell that has to be measured, and again after one has failed.
    pub session: Option<Session<'a>>,
    pub party: Party<'a>,
    /// The target's place among the servers that are measured at once. Only the first shows progress.
    pub number: usize,
    /// The next cell's place in the timetable.
    pub turn: usize,
    /// Whether any request of an earlier cell failed.
    pub had_failures: bool,
    /// Those that the cells ask for.
    models: Vec<&'a Option<String>>,
    has_opened: bool,
}

impl<'a> Visit<'a> {
    pub fn new(
        run: &'a Run<'a>,
        scenario: &'a Scenario,
        inputs: &'a ScenarioInputs,
        number: usize,
        party: Party<'a>,
        turn: usize,
    ) -> Self {
        Self {
            run,
            scenario,
            inputs,
            target: &scenario.targets[number],
            session: None,
            party,
            number,
            turn,
            had_failures: false,
            models: scenario.cells.iter().map(|cell| &cell.work.model).unique().collect::<Vec<_>>(),
            has_opened: false,
        }
    }

    pub fn all(mut self) -> Result<()> {
        let cells = self.scenario.cells_for(self.target);
        for cell in cells.iter().take_while(|_| !self.run.interrupt.is_raised()) {
            match self.scenario.search {
                Some(search) => self.search(cell, search)?,
                None => drop(self.cell(cell)?),
            }
            self.turn += 1;
        }
        self.session.into_iter().for_each(Session::close);
        Ok(())
    }

    /// Starts the server if it is ours to start, and checks it.
    fn open(&mut self) -> Result<Session<'a>> {
        let run = self.run;
        let labels = &self.scenario.cells[0].labels;
        let name = labels.values().cloned().collect::<Vec<_>>().join("-");
        let (mut session, folder) = self.start(&name)?;
        let checks: Vec<Check> =
            self.models.iter().map(|model| session.check(model, run.progress).clone()).collect();
        if let Err(error) = session.find_gpus(&self.scenario.telemetry) {
            // At first this is a mistake to point out. Later it is not worth the rest of the run.
            if !run.ledger().has_sent_load && !run.interrupt.is_raised() {
                return Err(error);
            }
        }
        let folder = folder.map_or_else(|| run.ledger().new_server(&name), Ok)?;
        run.ledger().add_server(folder, &checks, session.inventory())?;
        if !self.has_opened {
            self.announce_misfits(&mut session, &self.scenario.cells)?;
        }
        self.has_opened = true;
        Ok(session)
    }

    /// Returns the folder that has the server's log, if it is one that a plan starts.
    fn start(&self, name: &str) -> Result<(Session<'a>, Option<PathBuf>)> {
        let run = self.run;
        let secrets = &run.plan.secrets;
        let _pinned = self.leave_clients_cpus()?;
        let Location::Launch(launch) = &self.target.location else {
            return Ok((Session::new(self.target, None, secrets, run.interrupt)?, None));
        };
        let folder = run.ledger().new_server(name)?;
        let log = folder.join("server.log");
        let shown = run.folder.path.join(&log);
        run.progress.notice(&format!("Starting a server; its log is {}", shown.display()));
        let process = Process::start(launch, &run.folder.path, log, secrets)?;
        Ok((Session::new(self.target, Some(process), secrets, run.interrupt)?, Some(folder)))
    }

    /// Moves this thread off the CPUs of `--cpus` for a while, and with it any server that it starts.
    fn leave_clients_cpus(&self) -> Result<Option<process::Pinned>> {
        let Some(clients) = &self.scenario.client.cpus else { return Ok(None) };
        if matches!(self.target.location, Location::Url(_)) {
            return Ok(None);
        }
        let mut others = process::allowed_cpus()?;
        others.retain(|cpu| !clients.0.contains(cpu));
        if others.is_empty() {
            self.run.progress.notice(
                "--cpus leaves no CPU for the server, so they are shared between it and the client.",
            );
            return Ok(None);
        }
        Ok(Some(process::pin(&others)?))
    }

    fn cell(&mut self, cell: &Cell) -> Result<CellResult> {
        let (run, mut ledger) = (self.run, self.run.ledger());
        if let Some(finished) = ledger.find(&cell.id()).cloned() {
            drop(ledger);
            // Another server may have this cell still to do, and must not meet our next one.
            self.party.wait();
            self.had_failures |= finished.figures.requests.failed > 0;
            return Ok(finished);
        }
        let position = ledger.begun;
        ledger.begun += 1;
        let planned = self.scenario.search.is_none().then_some(ledger.file.cells.len());
        drop(ledger);
        let mut session = self.session.take().map_or_else(|| self.open(), Ok)?;
        if self.number == 0 {
            run.progress.cell_begins(cell, position, planned);
        }
        let file = measure::cell(self, &mut session, cell, position)?;
        let result = analyse(&run.folder, &file, Some(&run.folder))?;
        run.ledger().add_cell(&file, result.clone())?;
        self.had_failures |= result.figures.requests.failed > 0;
        // The server may have died or hung, so the next cell has it started, or checked, afresh.
        if file.status.is_failure() && file.account.is_some() {
            session.close()
        } else {
            self.session = Some(session)
        }
        Ok(result)
    }

    fn search(&mut self, start: &Cell, search: Search) -> Result<()> {
        let aim = Aim::of(search, &self.scenario.goals);
        let (deadline, mut measured, mut load) =
            (clock::now() + search.time.0, Vec::new(), Some(1f64.min(search.most)));
        while let Some(at) = load {
            let cell = search::cell_at(start, at);
            for repeat in (0..self.scenario.repeats).take_while(|_| !self.run.interrupt.is_raised())
            {
                measured.push(self.cell(&Cell { repeat, ..cell.clone() })?);
            }
            let goes_on = !self.run.interrupt.is_raised()
                && measured.last().is_some_and(|cell| cell.started_at.is_some());
            load = curve::curves(&measured)
                .first()
                .filter(|_| goes_on)
                .and_then(|curve| search::next(search, &aim, &curve.levels));
            if load.is_some() && clock::now() > deadline {
                self.run.progress.notice(&format!(
                    "The search stopped at --search-time {}, before it had narrowed to 10%.",
                    search.time
                ));
                break;
            }
        }
        Ok(())
    }
}
