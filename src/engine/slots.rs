//! What the sessions of a cell share: their synchronised start, and the thread that builds their requests.
//!
//! In a closed loop of sessions, a slot runs one session after another. Such a cell starts in one of two
//! ways:
//!
//! - Staggered, which is the default. Each slot's first session starts from its middle. The slot first primes
//!   the server's prefix cache: it sends the context that the session would have by then. Priming requests
//!   are part of the warm-up. The slots continue together when all of them are primed.
//! - Unstaggered, with `--warmup 0`. Every session starts from its first turn, so all contexts are short at
//!   first. The slots count as filling until as many sessions have ended as there are slots. By then the
//!   running sessions are at different turns, as in the steady state.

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

/// A slot needs a permit to send a priming request, because priming all slots at once could overflow the
/// server's queue. There is one permit for every `SLOTS_PER_PRIMING_PERMIT` slots, and at least this many
/// permits.
const MIN_PRIMING_PERMITS: usize = 16;
const SLOTS_PER_PRIMING_PERMIT: usize = 16;

/// A session's next actions, and the generator of the actions after them. None if the session has no more
/// actions.
pub type NextActions = Option<(Vec<Action>, LaterActions)>;

/// A job for the builder thread: the generator of a session's actions, and the channel for the result.
type BuildJob = (LaterActions, oneshot::Sender<NextActions>);

pub struct Slots {
    build_jobs: mpsc::Sender<BuildJob>,
    priming_permits: Semaphore,
    /// This semaphore has no permits. Closing it releases the waiting slots.
    start: Semaphore,
    /// The number of staggered slots that are not primed yet.
    unprimed_slots: AtomicU64,
    /// The number of sessions that must still end before unstaggered slots are in a steady state.
    session_ends_until_steady: AtomicU64,
    /// Whether a slot has asked for a new session and the workload had none left.
    is_out_of_sessions: AtomicBool,
}

impl Slots {
    /// Starts the builder thread. The thread ends when `Slots` is dropped, and returns the CPU time that it
    /// used.
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        setup: &Setup,
    ) -> (Self, ScopedJoinHandle<'scope, Nanos>) {
        let (build_jobs, pending_jobs) = mpsc::channel::<BuildJob>();
        let builder = scope.spawn(move || {
            process::lower_priority();
            for (mut later_actions, result_sender) in pending_jobs {
                // The send fails if the session has already ended.
                let _ = result_sender
                    .send(later_actions.next().map(|actions| (actions, later_actions)));
            }
            clock::thread_cpu()
        });
        // Counts only the slots that belong to this shard.
        let count_in_shard = |slots: u32| {
            (0..slots.into()).filter(|&slot| setup.shard.owns(&setup.cell.load, slot)).count()
        };
        let staggered_slots = count_in_shard(setup.cell.load.staggered_sessions());
        let unstaggered_slots = if staggered_slots > 0 {
            0
        } else {
            count_in_shard(setup.cell.load.session_slots().unwrap_or(0))
        };
        let slots = Self {
            build_jobs,
            priming_permits: Semaphore::new(
                (staggered_slots / SLOTS_PER_PRIMING_PERMIT).max(MIN_PRIMING_PERMITS),
            ),
            start: Semaphore::new(0),
            unprimed_slots: AtomicU64::new(staggered_slots as u64),
            session_ends_until_steady: AtomicU64::new(unstaggered_slots as u64),
            is_out_of_sessions: AtomicBool::new(false),
        };
        (slots, builder)
    }

    /// Asks the builder thread for a session's next actions, so that they are built while the session runs
    /// its current actions.
    pub fn request_next_actions(
        &self,
        later_actions: LaterActions,
    ) -> oneshot::Receiver<NextActions> {
        let (result_sender, result) = oneshot::channel();
        // If the thread has died, the receiver returns an error.
        let _ = self.build_jobs.send((later_actions, result_sender));
        result
    }

    /// Waits for a permit to send a priming request. None if the cell is stopping.
    pub async fn acquire_priming_permit(&self) -> Option<SemaphorePermit<'_>> {
        self.priming_permits.acquire().await.ok()
    }

    /// Marks the caller's slot as primed, and waits until all slots are primed.
    pub async fn wait_until_all_primed(&self) {
        if self.unprimed_slots.fetch_sub(1, Relaxed) == 1 {
            self.start.close();
        }
        let _ = self.start.acquire().await;
    }

    pub fn note_session_ended(&self) {
        let _ = self
            .session_ends_until_steady
            .fetch_update(Relaxed, Relaxed, |left| left.checked_sub(1));
    }

    pub fn note_out_of_sessions(&self) {
        self.is_out_of_sessions.store(true, Relaxed);
    }

    /// Releases every slot that is waiting for the other slots.
    pub fn release(&self) {
        self.priming_permits.close();
        self.start.close();
    }

    pub fn state(&self) -> SlotState {
        if self.is_out_of_sessions.load(Relaxed) {
            SlotState::Emptying
        } else if self.session_ends_until_steady.load(Relaxed) > 0 {
            SlotState::Filling
        } else {
            SlotState::Steady
        }
    }
}
