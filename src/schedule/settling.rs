//! When a load has settled, for a cell that is run to a precision. Such a cell may measure only a
//! few requests, so none of them may meet the conditions of its start.

use super::stagger::Stagger;
use crate::model::cell::Cell;
use crate::model::load::Load;
use crate::model::time::{Nanos, SECOND};
use crate::stats::policy::{
    FEWEST_IDLE_SENDS, SETTLING_TURNOVERS, SLOTS_PER_IDLE_SEND, STUCK_SECONDS,
};

/// How the requests so far have fared. Later turns of conversations are not counted.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    /// Those that have had a token, or have ended without.
    pub begun: u64,
    pub ended: u64,
    /// How long the first request to succeed took.
    pub first_latency: Option<Nanos>,
}

pub struct Settling {
    /// A closed loop's first requests that must have ended.
    must_end: u64,
    /// The fewest that were waiting for a token since the opening, and the requests sent by then.
    least_waiting: u64,
    sent_by_then: u64,
}

impl Settling {
    /// None if the cell has its warm-up by count or by time alone.
    pub fn new(cell: &Cell) -> Option<Self> {
        cell.load.margin_of_error()?;
        if cell.load.warmup.is_some() {
            return None;
        }
        let slots = cell.load.closed_slots().unwrap_or(0);
        let must_end = if Stagger::new(cell).opens_in_mid_flight { 0 } else { slots.into() };
        Some(Self { must_end, least_waiting: u64::MAX, sent_by_then: 0 })
    }

    /// Whether a request that leaves `at` this time, after `sent` others, meets a settled load.
    pub fn is_over(&mut self, load: &Load, evidence: Evidence, sent: u64, at: Nanos) -> bool {
        let Some(slots) = load.closed_slots().map(u64::from) else {
            let filling = evidence.first_latency.map(|first| SETTLING_TURNOVERS as Nanos * first);
            return at >= load.ramp.0 + filling.unwrap_or(STUCK_SECONDS as Nanos * SECOND);
        };
        if evidence.begun < slots {
            return false;
        }
        // Requests that were sent during the opening queued behind it, and others now queue behind
        // them. A queue that stays is the server's own.
        let waiting = sent.saturating_sub(evidence.begun);
        if waiting < self.least_waiting {
            self.least_waiting = waiting;
            self.sent_by_then = sent;
        }
        let idle_sends = (slots / SLOTS_PER_IDLE_SEND).max(FEWEST_IDLE_SENDS);
        let has_no_backlog = waiting == 0 || sent >= self.sent_by_then + idle_sends;
        has_no_backlog && evidence.ended >= self.must_end
    }
}
