//! One scenario on one server. This is the context for measuring a cell and for checking its output.

use super::barrier::Party;
use super::run::Run;
use crate::model::results::cell::CellResult;
use crate::plan::Scenario;
use crate::plan::inputs::ScenarioInputs;
use crate::plan::target::Target;
use jiff::Timestamp;

pub struct Visit<'a> {
    pub run: &'a Run<'a>,
    pub scenario: &'a Scenario,
    pub inputs: &'a ScenarioInputs,
    pub target: &'a Target,
    pub party: Party<'a>,
    /// The target's index among the servers that are measured at the same time.
    pub number: usize,
    /// The next cell's index in the timetable.
    turn: usize,
    /// The cell that ended last.
    pub latest: Option<CellResult>,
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
        let target = &scenario.targets[number];
        Self { run, scenario, inputs, target, party, number, turn, latest: None }
    }

    /// When the next cell must start. None unless the run follows a timetable.
    pub fn agreed_start(&self) -> Option<Timestamp> {
        self.run.plan.timetable.map(|timetable| timetable.of(self.turn))
    }

    /// Whether this server shows progress. If several servers are measured at the same time, only the first
    /// does.
    pub fn shows_progress(&self) -> bool {
        self.number == 0
    }

    pub fn show_status(&self, status: &str) {
        if self.shows_progress() {
            self.run.progress.status(status);
        }
    }

    /// Records that a cell has ended, and advances the timetable.
    pub fn follow_up(&mut self, result: &CellResult) {
        self.latest = Some(result.clone());
        self.turn += 1;
    }
}
