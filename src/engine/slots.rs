//! What the sessions of a cell share: their start, and the thread that writes their requests.

use super::setup::Setup;
use crate::model::record::SessionSlots;
use crate::model::time::Nanos;
use crate::sys::{clock, process};
use crate::workload::session::{Action, LaterActions};
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc;
use std::thread::{Scope, ScopedJoinHandle};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

/// Caches are warmed for this many slots at once, or for one in so many. All at once could overflow
/// the server's queue.
const FEWEST_PRIMING: usize = 16;
const SLOTS_PER_PRIMER: usize = 16;

/// A session's next actions, and what writes those after them. None once it has no more.
pub type NextActions = Option<(Vec<Action>, LaterActions)>;

/// What writes a session's actions, and where the next are to go.
type Order = (LaterActions, oneshot::Sender<NextActions>);

pub struct Slots {
    orders: mpsc::Sender<Order>,
    priming: Semaphore,
    /// It has no permits, and is closed to let the slots go.
    start: Semaphore,
    /// The slots whose caches are not yet warm.
    cold: AtomicU64,
    /// The sessions that have to end before the slots are steady.
    filling: AtomicU64,
    has_run_out: AtomicBool,
}

impl Slots {
    /// The thread ends when this is dropped, and returns the CPU time that it used.
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        setup: &Setup,
    ) -> (Self, ScopedJoinHandle<'scope, Nanos>) {
        let (orders, to_write) = mpsc::channel::<Order>();
        let writer = scope.spawn(move || {
            process::evict();
            for (mut later, back) in to_write {
                // Its session may have ended.
                let _ = back.send(later.next().map(|actions| (actions, later)));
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
            priming: Semaphore::new((staggered / SLOTS_PER_PRIMER).max(FEWEST_PRIMING)),
            start: Semaphore::new(0),
            cold: AtomicU64::new(staggered as u64),
            filling: AtomicU64::new(together as u64),
            has_run_out: AtomicBool::new(false),
        };
        (slots, writer)
    }

    /// Has a session's next actions written, while it does those before.
    pub fn request_next_actions(&self, later: LaterActions) -> oneshot::Receiver<NextActions> {
        let (back, written) = oneshot::channel();
        // If the thread has died, the receiver says so.
        let _ = self.orders.send((later, back));
        written
    }

    /// None once the cell is stopping.
    pub async fn turn_to_prime(&self) -> Option<SemaphorePermit<'_>> {
        self.priming.acquire().await.ok()
    }

    /// For a slot whose cache is warm.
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

    /// Lets go of every slot that waits for the others.
    pub fn release(&self) {
        self.priming.close();
        self.start.close();
    }

    pub fn state(&self) -> SessionSlots {
        if self.has_run_out.load(Relaxed) {
            SessionSlots::Emptying
        } else if self.filling.load(Relaxed) > 0 {
            SessionSlots::Filling
        } else {
            SessionSlots::Steady
        }
    }
}
