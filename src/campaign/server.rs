//! What a sequence of cells needs from a server. The server is real, or is a model in virtual time.

use super::stop::Context;
use crate::model::cell::Cell;
use crate::model::goals::Objective;
use crate::model::load::Load;
use crate::model::output_check::{CheckLoad, OutputCheck};
use crate::model::purpose::Purpose;
use crate::model::results::cell::CellResult;
use crate::model::stability::{Pauses, SpeedChecks};
use crate::server::speed_check::TimedReply;
use anyhow::Result;

/// A real server, or the truth harness's model server.
pub trait Server {
    /// The current time, in seconds.
    fn now(&self) -> f64;
    fn is_interrupted(&self) -> bool;
    /// Shows a temporary status.
    fn show(&self, status: &str);
    /// Shows a notice that stays on the screen.
    fn notify(&self, notice: &str);
    /// The cell's result from before the run was resumed. None if there is no result that suits this purpose.
    fn resumed(&mut self, cell: &Cell, purpose: Purpose) -> Result<Option<CellResult>>;
    /// Connects to the server, and starts it first if necessary.
    fn connect(&mut self) -> Result<()>;
    /// Sends one request of a speed check, for this cell's model. None if it fails.
    fn time_request(&mut self, cell: &Cell) -> Result<Option<TimedReply>>;
    /// Measures a cell, and replaces any earlier result of that cell.
    fn measure(&mut self, cell: &Cell, attempt: Attempt) -> Result<CellResult>;
    /// Runs the level's load again with probes in it, and saves the result.
    fn check_output(&mut self, cell: &CellResult, load: CheckLoad) -> Result<OutputCheck>;
    fn save_checks(&mut self, id: &str, checks: SpeedChecks) -> Result<()>;
    fn discard(&mut self, id: &str) -> Result<()>;
}

/// How a cell is to be measured.
#[derive(Clone, Copy)]
pub struct Attempt {
    pub purpose: Purpose,
    /// The number of earlier attempts at this cell. A new attempt must not find its prompts in the server's
    /// cache.
    pub number: usize,
    /// The pauses that the server is known to have.
    pub pauses: Pauses,
    /// Whether the server failed requests at another level of the curve.
    pub has_failed_requests: bool,
    /// Whether the server failed requests in the speed checks.
    pub fails_when_idle: bool,
}

impl Attempt {
    /// The context for the cell's stop rule. None if only the given length ends the cell.
    pub fn context<'a>(
        self,
        load: &Load,
        objectives: &'a [Objective],
        may_cancel: bool,
    ) -> Option<Context<'a>> {
        let Self { pauses, has_failed_requests, fails_when_idle, .. } = self;
        Some(Context {
            purpose: self.purpose_for(load)?,
            objectives,
            pauses,
            has_failed_requests,
            fails_when_idle,
            may_cancel,
        })
    }
    /// The purpose of the cell. None if only the given length ends the cell. A margin of error or a sample
    /// size that the user chose applies to every level, so such a level is never only explored.
    pub fn purpose_for(self, load: &Load) -> Option<Purpose> {
        load.margin_of_error()?;
        let is_chosen = load.within.is_some() || load.min_requests.is_some();
        Some(if is_chosen && self.purpose == Purpose::Explore {
            Purpose::Confirm
        } else {
            self.purpose
        })
    }
}
