//! A scenario's cells on one server: starting and checking it, and measuring what its sequence asks for.

use super::barrier::Party;
use super::outlook::Outlook;
use super::outputs::OutputChecks;
use super::sequence::{Attempt, Rechecks, Sequence, Server};
use super::shelf::ScenarioInputs;
use super::{Run, measure, misfits};
use crate::analysis::saved::analyse;

use crate::launch::Process;
use crate::model::cell::Cell;
use crate::model::output_check::{CheckLoad, OutputCheck, OutputVerdict};
use crate::model::purpose::Purpose;
use crate::model::results::cell::CellResult;
use crate::model::stability::SpeedChecks;
use crate::model::time;
use crate::plan::Scenario;
use crate::plan::target::{Location, Target};
use crate::server::check::Subject;
use crate::server::session::Session;
use crate::server::speed_check::{self, TimedReply};
use crate::sys::{clock, process};
use anyhow::Result;
use itertools::Itertools;
use jiff::Timestamp;
use std::path::PathBuf;

pub struct Visit<'a> {
    pub run: &'a Run<'a>,
    pub scenario: &'a Scenario,
    pub inputs: &'a ScenarioInputs,
    pub target: &'a Target,
    /// Opened for the first cell that has to be measured, and again after one has failed.
    session: Option<Session<'a>>,
    pub party: Party<'a>,
    /// The target's place among the servers that are measured at once.
    pub number: usize,
    /// The next cell's place in the timetable.
    turn: usize,

    pub latest: Option<CellResult>,
    /// Those that the cells ask for.
    subjects: Vec<Subject>,
    output_checks: OutputChecks,
    has_opened: bool,
    outlook: Outlook,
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

            latest: None,
            subjects: scenario
                .cells
                .iter()
                .map(|cell| &cell.work)
                .dedup()
                .flat_map(|work| Subject::all(work, &scenario.targets[number]))
                .dedup()
                .collect(),
            output_checks: OutputChecks::default(),
            has_opened: false,
            outlook: Outlook::default(),
        }
    }

    /// Measures each of the scenario's cells, or makes the search that starts at it.
    pub fn all(mut self) -> Result<()> {
        let rechecks = if self.run.plan.timetable.is_some() {
            Rechecks::None
        } else if self.scenario.targets.len() > 1 {
            Rechecks::ChecksOnly
        } else {
            Rechecks::MeasuresAgain
        };
        let cells = self.scenario.cells_for(self.target);
        Sequence::new(self.scenario, rechecks).run(&mut self, &cells)?;
        if let Some(session) = self.session {
            session.close();
        }
        Ok(())
    }

    /// When the next cell is to begin, if the run keeps to a timetable.
    pub fn agreed_start(&self) -> Option<Timestamp> {
        self.run.plan.timetable.map(|timetable| timetable.of(self.turn))
    }

    /// Of the servers that are measured at once, only the first does.
    pub fn shows_progress(&self) -> bool {
        self.number == 0
    }

    pub fn show_status(&self, status: &str) {
        if self.shows_progress() {
            self.run.progress.status(status);
        }
    }

    /// Moves on from a cell that has ended.
    fn follow_up(&mut self, result: &CellResult) {
        self.latest = Some(result.clone());
        self.turn += 1;
    }

    fn take_session(&mut self) -> Result<Session<'a>> {
        match self.session.take() {
            Some(session) => Ok(session),
            None => self.open(),
        }
    }

    /// Starts the server if it is ours to start, and checks it.
    fn open(&mut self) -> Result<Session<'a>> {
        let run = self.run;
        let labels = &self.scenario.cells[0].labels;
        let name = labels.values().join("-");
        let (mut session, folder) = self.start(&name)?;
        let mut checks = Vec::new();
        for subject in &self.subjects {
            checks.push(session.check(subject, run.progress).clone());
        }
        let telemetry = &self.scenario.telemetry;
        // A server that failed its check may have no metrics either, and its own error says more.
        let metrics = session
            .find_metrics(telemetry)
            .or_else(|error| if checks.iter().any(|check| check.ok) { Err(error) } else { Ok(()) });
        if let Err(error) = session.find_gpus(telemetry).and(metrics) {
            // At first this is a mistake to point out. Later it is not worth the rest of the run.
            if !run.ledger().has_sent_load && !run.interrupt.is_raised() {
                return Err(error);
            }
        }
        let folder = match folder {
            Some(folder) => folder,
            None => run.ledger().new_server(&name)?,
        };
        run.ledger().add_server(folder, &checks, session.inventory())?;
        if !self.has_opened {
            misfits::announce(self, &mut session)?;
        }
        self.has_opened = true;
        Ok(session)
    }

    /// Opens a session. If the server is one that a plan starts, the folder is that of its log.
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
}

impl Server for Visit<'_> {
    fn now(&self) -> f64 {
        time::seconds(clock::now())
    }

    fn is_interrupted(&self) -> bool {
        self.run.interrupt.is_raised()
    }

    fn show(&self, status: &str) {
        self.show_status(status);
    }

    fn notify(&self, notice: &str) {
        self.run.progress.notice(notice);
    }

    fn resumed(&mut self, cell: &Cell, purpose: Purpose) -> Result<Option<CellResult>> {
        let finished = self.run.ledger().find(&cell.id()).cloned();
        let serves = |result: &CellResult| {
            let is_current = result.speed_checks.as_ref().is_none_or(|checks| checks.is_current);
            is_current && (purpose == Purpose::Explore || result.purpose != Some(Purpose::Explore))
        };
        let Some(result) = finished.filter(serves) else { return Ok(None) };
        // Another server may have this cell still to do, and must not meet our next one.
        self.party.wait();
        self.output_checks.resumed.push(result.id.clone());
        self.follow_up(&result);
        Ok(Some(result))
    }

    fn connect(&mut self) -> Result<()> {
        self.session = Some(self.take_session()?);
        Ok(())
    }

    fn time_request(&mut self, cell: &Cell) -> Result<Option<TimedReply>> {
        let Some(session) = self.session.as_mut().filter(|_| !self.run.interrupt.is_raised())
        else {
            return Ok(None);
        };
        let check = session.check(&Subject::of(&cell.work, self.target), self.run.progress).clone();
        Ok(check.ok.then(|| speed_check::send(session, &check, &cell.work)).flatten())
    }

    fn measure(&mut self, cell: &Cell, attempt: Attempt) -> Result<CellResult> {
        let run = self.run;
        let position = run.ledger().place_of(&cell.id());
        let mut session = self.take_session()?;
        if self.shows_progress() {
            // A search does not know how many cells it will take.
            let planned = self.scenario.search.is_none().then(|| run.ledger().planned_cells());
            let left = self.outlook.at_start_of(cell, self.scenario, run.plan, &run.ledger());
            run.progress.cell_begins(cell, position, planned, left);
        }
        let file = measure::cell(self, &mut session, cell, position, attempt)?;
        let result = analyse(&run.folder, &file, Some(&run.folder))?;
        run.ledger().add_cell(&file, result.clone())?;
        run.progress.cell_ends(&result);
        // The server may have died or hung, so the next cell has it started, or checked, afresh.
        if file.status.is_failure() && file.account.is_some() {
            session.close();
        } else {
            self.session = Some(session);
        }
        self.follow_up(&result);
        Ok(result)
    }

    fn check_output(&mut self, cell: &CellResult, load: CheckLoad) -> Result<OutputCheck> {
        let mut session = self.take_session()?;
        let mut checks = std::mem::take(&mut self.output_checks);
        let check = checks.check(self, &mut session, cell, load);
        self.output_checks = checks;
        let check = check?;
        // The server may have died or hung, as after a failed cell.
        if check.is_complete {
            self.session = Some(session);
        } else {
            session.close();
        }
        // A check that was cut short shows nothing, and must not replace an earlier one.
        let earlier =
            cell.output_check.as_ref().filter(|earlier| earlier.is_complete && !check.is_complete);
        if let Some(earlier) = earlier {
            let reason = check.reason.unwrap_or_default();
            self.notify(&format!(
                "The thorough output check failed, so the brief one stands: {reason}."
            ));
            return Ok(earlier.clone());
        }
        if !self.is_interrupted() {
            self.run.ledger().add_output_check(&cell.id, &check)?;
        }
        if check.verdict == OutputVerdict::Corrupt {
            self.notify(&format!("The output is corrupt at {}.", cell.settings.load.describe()));
        }
        Ok(check)
    }

    fn save_checks(&mut self, id: &str, checks: SpeedChecks) -> Result<()> {
        self.run.ledger().add_speed_checks(id, checks)
    }

    fn discard(&mut self, id: &str) -> Result<()> {
        self.run.ledger().remove_cell(id)
    }
}
