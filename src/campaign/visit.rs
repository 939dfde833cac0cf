//! A scenario's cells on one server: checking it, then sweeping or searching.

use super::gate::Party;
use super::search::{self, Aim};
use super::session::Session;
use super::{Run, measure, outputs};
use crate::analysis::result::CellResult;
use crate::analysis::{curve, distinct};
use crate::input::Inputs;
use crate::plan::cell::Cell;
use crate::plan::target::{Location, Target};
use crate::plan::{Scenario, Search};
use crate::server::check::Check;
use crate::server::process::Process;
use crate::sys::clock;
use anyhow::Result;

pub struct Visit<'a> {
    pub run: &'a Run<'a>,
    pub scenario: &'a Scenario,
    pub inputs: &'a Inputs,
    pub target: &'a Target,
    /// Opened for the first cell that has to be measured, and again after one has failed.
    pub session: Option<Session<'a>>,
    pub party: Party<'a>,
    /// Of several servers measured at once, only one shows its progress.
    pub shows_progress: bool,
    /// The next cell's place in the timetable.
    pub turn: usize,
}

impl<'a> Visit<'a> {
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
    fn open(&self) -> Result<Session<'a>> {
        let (run, cells) = (self.run, &self.scenario.cells);
        let (name, secrets) =
            (cells[0].labels.values().cloned().collect::<Vec<_>>().join("-"), &run.plan.secrets);
        let (mut folder, mut process) = (None, None);
        if let Location::Launch(launch) = &self.target.location {
            let log = folder.insert(run.folder.new_server(&name)?).join("server.log");
            run.progress.notice(&format!(
                "Starting a server; its log is {}",
                run.folder.path.join(&log).display()
            ));
            process = Some(Process::start(launch, &run.folder.path, log, secrets)?);
        }
        let mut session = Session::new(self.target, process, secrets, run.interrupt)?;
        let models = distinct(cells.iter().map(|cell| &cell.work.model));
        let checks: Vec<Check> =
            models.iter().map(|model| session.check(model, run.progress).clone()).collect();
        session.find_gpus(&self.scenario.telemetry)?;
        let folder = folder.map_or_else(|| run.folder.new_server(&name), Ok)?;
        run.ledger().add_server(
            folder,
            &checks,
            session.gpus.as_ref().map(|gpus| &gpus.inventory),
        )?;
        self.announce_misfits(&mut session, cells)?;
        Ok(session)
    }

    fn cell(&mut self, cell: &Cell) -> Result<CellResult> {
        let (run, mut ledger) = (self.run, self.run.ledger());
        if let Some(finished) = ledger.find(&cell.id()) {
            return Ok(finished.clone());
        }
        let position = ledger.begun;
        ledger.begun += 1;
        let planned = self.scenario.search.is_none().then_some(ledger.file.cells.len());
        drop(ledger);
        let mut session = self.session.take().map_or_else(|| self.open(), Ok)?;
        if self.shows_progress {
            run.progress.cell_begins(cell, position, planned);
        }
        let file = measure::cell(self, &mut session, cell, position)?;
        let result = outputs::analyse(&run.folder, &file, Some(&run.folder))?;
        run.ledger().add_cell(&file, result.clone())?;
        // The server may have died or hung, so the next cell has it started, or checked, afresh.
        if file.status.is_failure() && file.account.is_some() {
            session.close()
        } else {
            self.session = Some(session)
        }
        Ok(result)
    }

    fn search(&mut self, start: &Cell, search: Search) -> Result<()> {
        let goals = &self.scenario.goals;
        let aim = if search.over_rate || !goals.slo.is_empty() {
            Aim::Limit
        } else {
            Aim::SweetSpot(goals.sweet_spot)
        };
        let (deadline, mut measured, mut load) =
            (clock::now() + search.time.0, Vec::new(), Some(1f64.min(search.most)));
        while let Some(at) = load {
            let mut cell = start.clone();
            if search.over_rate {
                cell.load.rate = Some(at)
            } else {
                cell.load.concurrency = Some(at as u32)
            }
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
