//! What the stop rule knows of a cell before it starts.

use crate::model::goals::Objective;
use crate::model::purpose::Purpose;
use crate::model::stability::Pauses;

/// The purpose of a cell, and what the run knows about its server.
pub struct Context<'a> {
    pub purpose: Purpose,
    pub objectives: &'a [Objective],
    /// The pauses that were seen before the cell.
    pub pauses: Pauses,
    /// Whether the server failed requests at another level of the curve.
    pub has_failed_requests: bool,
    /// Whether the server failed requests in the speed checks.
    pub fails_when_idle: bool,
    /// Whether the server is known to stop work on a cancelled request.
    pub may_cancel: bool,
}
