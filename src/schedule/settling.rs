//! Decides when a load has settled, for a cell that runs until it reaches a margin of error. Such a cell may
//! measure only a few requests, so the start of the load must not affect any of them.

use super::stagger::Stagger;
use crate::model::cell::Cell;
use crate::model::load::Load;
use crate::model::time::{Nanos, SECOND};
use crate::stats::policy::{
    MIN_IDLE_SENDS, SETTLING_TURNOVERS, SLOTS_PER_IDLE_SEND, STUCK_SECONDS,
};

/// The progress of the requests so far. Later turns of conversations are not counted.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    /// The number of requests that have received a token, or have ended without a token.
    pub begun: u64,
    pub ended: u64,
    /// How long the first request to succeed took.
    pub first_latency: Option<Nanos>,
}

pub struct Settling {
    /// The number of a closed loop's first requests that must have ended.
    must_end: u64,
    /// The lowest number of requests waiting for a token, since every slot's first request began.
    least_waiting: u64,
    /// The number of requests that had been sent when `least_waiting` was reached.
    sent_by_then: u64,
}

impl Settling {
    /// None if only a count or a time decides the cell's warm-up.
    pub fn new(cell: &Cell) -> Option<Self> {
        cell.load.margin_of_error()?;
        if cell.load.warmup.is_some() {
            return None;
        }
        let slots = cell.load.closed_slots().unwrap_or(0);
        let must_end = if Stagger::new(cell).opens_in_mid_flight { 0 } else { slots.into() };
        Some(Self { must_end, least_waiting: u64::MAX, sent_by_then: 0 })
    }

    /// Whether the load has settled for a request that is sent at time `at`, after `sent` other requests.
    pub fn is_over(&mut self, load: &Load, evidence: Evidence, sent: u64, at: Nanos) -> bool {
        let Some(slots) = load.closed_slots().map(u64::from) else {
            let filling = evidence.first_latency.map(|first| SETTLING_TURNOVERS as Nanos * first);
            return at >= load.ramp.0 + filling.unwrap_or(STUCK_SECONDS as Nanos * SECOND);
        };
        if evidence.begun < slots {
            return false;
        }
        // The slots' first requests cause a queue, which later requests then join. Wait until it stops
        // shrinking. A queue that remains is caused by the server itself.
        let waiting = sent.saturating_sub(evidence.begun);
        if waiting < self.least_waiting {
            self.least_waiting = waiting;
            self.sent_by_then = sent;
        }
        let idle_sends = (slots / SLOTS_PER_IDLE_SEND).max(MIN_IDLE_SENDS);
        let has_no_backlog = waiting == 0 || sent >= self.sent_by_then + idle_sends;
        has_no_backlog && evidence.ended >= self.must_end
    }
}
