//! What the stop rule knows of a cell before it starts.

use crate::model::goals::Objective;
use crate::model::purpose::Purpose;
use crate::model::stability::Pauses;

/// What the cell is for, and what the run knows of its server.
pub struct Context<'a> {
    pub purpose: Purpose,
    pub objectives: &'a [Objective],
    /// The pauses that were seen before the cell.
    pub pauses: Pauses,
    /// Whether the server failed requests at another level of the curve.
    pub has_failed_requests: bool,
    /// Whether it failed some in the speed checks.
    pub fails_when_idle: bool,
    /// Whether the server is known to drop a request whose client has gone.
    pub may_cancel: bool,
}
