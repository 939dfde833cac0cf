//! A scenario's cells on one server: checking it, then sweeping or searching.

use super::gate::Party;
use super::search::{self, Aim};
use super::session::Session;
use super::{Run, measure, outputs};
use crate::analysis::result::CellResult;
use crate::analysis::{curve, group_by};
use crate::input::Inputs;
use crate::plan::cell::{Cell, fingerprint};
use crate::plan::target::Target;
use crate::plan::{Scenario, Search};
use crate::server::check::Check;
use crate::store::format::CellStatus;
use crate::sys::clock;
use anyhow::Result;

pub struct Visit<'a> {
    pub run: &'a Run<'a>,
    pub scenario: &'a Scenario,
    pub inputs: &'a Inputs,
    pub session: Session<'a>,
    pub party: Party<'a>,
    /// Of several servers measured at once, only one shows its progress.
    pub shows_progress: bool,
}

impl Visit<'_> {
    pub fn all(mut self, target: &Target) -> Result<()> {
        let cells = self.scenario.cells_for(target);
        self.check(&cells)?;
        self.announce_misfits(&cells)?;
        for cell in cells.iter().take_while(|_| !self.run.interrupt.is_raised()) {
            match self.scenario.search {
                Some(search) => self.search(cell, search)?,
                None => drop(self.cell(cell)?),
            }
        }
        Ok(())
    }

    fn check(&mut self, cells: &[Cell]) -> Result<()> {
        let models = group_by(cells.iter().map(|cell| &cell.work.model), |model| (*model).clone());
        let checks: Vec<Check> = models
            .iter()
            .map(|model| self.session.check(model[0], self.run.progress).clone())
            .collect();
        self.session.find_gpus(&self.scenario.telemetry)?;
        let folder = self.run.folder.new_server("")?;
        self.run.ledger().add_server(
            folder,
            &checks,
            self.session.gpus.as_ref().map(|gpus| &gpus.inventory),
        )
    }

    /// Says, before any load, what will not fit this server.
    fn announce_misfits(&mut self, cells: &[Cell]) -> Result<()> {
        let progress = self.run.progress;
        for same_work in group_by(cells, |cell| fingerprint(&cell.work)) {
            match self.session.prepare(same_work[0], self.inputs, &self.run.salt, progress)? {
                Err((CellStatus::Skipped, reason)) if same_work.len() < cells.len() => {
                    progress.notice(&format!("Skipping cells: {reason}"))
                }
                Ok(workload) => {
                    for (reason, rows) in &workload.facts.unsendable_rows {
                        progress.notice(&format!(
                            "Leaving out {rows} rows of the trace, each because {reason}."
                        ));
                    }
                }
                Err(_) => {}
            }
        }
        let overlong = self.session.overlong_rows(&cells[0].work, self.inputs, progress);
        if let Some(first) = overlong.first() {
            let rows = overlong.len();
            progress.notice(&format!("At least {rows} rows, such as {first}, are longer than the server's context, and will fail."));
        }
        Ok(())
    }

    fn cell(&mut self, cell: &Cell) -> Result<CellResult> {
        let (run, mut ledger) = (self.run, self.run.ledger());
        let position = ledger.begun;
        ledger.begun += 1;
        let planned = self.scenario.search.is_none().then_some(ledger.file.cells.len());
        drop(ledger);
        if self.shows_progress {
            run.progress.cell_begins(cell, position, planned);
        }
        let file = measure::cell(self, cell, position)?;
        let result = outputs::analyse(&run.folder, &file, Some(&run.folder))?;
        run.ledger().add_cell(&file, result.clone())?;
        // A server that has died should fail the remaining cells at once, and say why.
        if file.status == CellStatus::Failed && file.account.is_some() {
            self.session.doubt();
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
