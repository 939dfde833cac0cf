//! What the sessions of a cell share: their synchronised start, and the thread that builds their requests.

use super::setup::Setup;
use crate::model::record::SlotState;
use crate::model::time::Nanos;
use crate::sys::{clock, process};
use crate::workload::session::{Action, LaterActions};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc;
use std::thread::{Scope, ScopedJoinHandle};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

/// Caches are warmed for this many slots at once, or for one in `SLOTS_PER_PRIMER` slots if that is more.
/// Warming all slots at once could overflow the server's queue.
const MIN_PRIMING: usize = 16;
const SLOTS_PER_PRIMER: usize = 16;

/// A session's next actions, and the generator of the actions after them. None if the session has no more
/// actions.
pub type NextActions = Option<(Vec<Action>, LaterActions)>;

/// A job for the builder thread: the generator of a session's actions, and the channel for the result.
type Order = (LaterActions, oneshot::Sender<NextActions>);

pub struct Slots {
    orders: mpsc::Sender<Order>,
    priming: Semaphore,
    /// This semaphore has no permits. Closing it releases the waiting slots.
    start: Semaphore,
    /// The number of slots whose caches are not yet warm.
    cold: AtomicU64,
    /// The number of sessions that must still end before the slots are in a steady state.
    filling: AtomicU64,
    has_run_out: AtomicBool,
}

impl Slots {
    /// Starts the builder thread. The thread ends when `Slots` is dropped, and returns the CPU time that it
    /// used.
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        setup: &Setup,
    ) -> (Self, ScopedJoinHandle<'scope, Nanos>) {
        let (orders, pending_orders) = mpsc::channel::<Order>();
        let writer = scope.spawn(move || {
            process::lower_priority();
            for (mut later, result_sender) in pending_orders {
                // The send fails if the session has already ended.
                let _ = result_sender.send(later.next().map(|actions| (actions, later)));
            }
            clock::thread_cpu()
        });
        let own = |slots: u32| {
            (0..slots.into()).filter(|&slot| setup.shard.owns(&setup.cell.load, slot)).count()
        };
        let staggered = own(setup.cell.load.staggered_sessions());
        let together =
            if staggered > 0 { 0 } else { own(setup.cell.load.session_slots().unwrap_or(0)) };
        let slots = Self {
            orders,
            priming: Semaphore::new((staggered / SLOTS_PER_PRIMER).max(MIN_PRIMING)),
            start: Semaphore::new(0),
            cold: AtomicU64::new(staggered as u64),
            filling: AtomicU64::new(together as u64),
            has_run_out: AtomicBool::new(false),
        };
        (slots, writer)
    }

    /// Asks the builder thread for a session's next actions, so that they are built while the session runs
    /// its current actions.
    pub fn request_next_actions(&self, later: LaterActions) -> oneshot::Receiver<NextActions> {
        let (result_sender, result) = oneshot::channel();
        // If the thread has died, the receiver returns an error.
        let _ = self.orders.send((later, result_sender));
        result
    }

    /// Waits for a turn to warm a cache. None if the cell is stopping.
    pub async fn turn_to_prime(&self) -> Option<SemaphorePermit<'_>> {
        self.priming.acquire().await.ok()
    }

    /// Marks a slot's cache as warm, and waits until the caches of all slots are warm.
    pub async fn await_others(&self) {
        if self.cold.fetch_sub(1, Relaxed) == 1 {
            self.start.close();
        }
        let _ = self.start.acquire().await;
    }

    pub fn note_ending(&self) {
        let _ = self.filling.fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
    }

    pub fn note_that_none_is_left(&self) {
        self.has_run_out.store(true, Relaxed);
    }

    /// Releases every slot that is waiting for the other slots.
    pub fn release(&self) {
        self.priming.close();
        self.start.close();
    }

    pub fn state(&self) -> SlotState {
        if self.has_run_out.load(Relaxed) {
            SlotState::Emptying
        } else if self.filling.load(Relaxed) > 0 {
            SlotState::Filling
        } else {
            SlotState::Steady
        }
    }
}
