//! What the sessions of a cell share: their start, and the thread that writes their requests.

use super::Setup;
use crate::model::record::Lanes;
use crate::model::time::Nanos;
use crate::sys::{clock, process};
use crate::workload::sessions::agent::Agent;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::mpsc;
use std::thread::{Scope, ScopedJoinHandle};
use tokio::sync::{Semaphore, SemaphorePermit, oneshot};

/// Caches are warmed for this many lanes at once, or for one in so many. All at once could overflow
/// the server's queue.
const FEWEST_PRIMING: usize = 16;
const LANES_PER_PRIMER: usize = 16;

/// An agent, and where it is to go once it has its next request.
type Order = (Box<Agent>, oneshot::Sender<Box<Agent>>);

pub struct Sessions {
    orders: mpsc::Sender<Order>,
    priming: Semaphore,
    /// It has no permits, and is closed to let the lanes go.
    start: Semaphore,
    /// The lanes whose caches are not yet warm.
    cold: AtomicU64,
    /// The sessions that have to end before the lanes are steady.
    filling: AtomicU64,
    has_run_out: AtomicBool,
}

impl Sessions {
    /// The thread ends when this is dropped, and returns the CPU time that it used.
    pub fn start<'scope>(
        scope: &'scope Scope<'scope, '_>,
        setup: &Setup,
    ) -> (Self, ScopedJoinHandle<'scope, Nanos>) {
        let (orders, to_write) = mpsc::channel::<Order>();
        let writer = scope.spawn(move || {
            process::give_way();
            for (mut agent, back) in to_write {
                agent.prepare();
                // Its lane may have stopped.
                let _ = back.send(agent);
            }
            clock::thread_cpu()
        });
        let own = |lanes: u32| {
            (0..lanes.into()).filter(|&lane| setup.shard.owns(&setup.cell.load, lane)).count()
        };
        let staggered = own(setup.workload.staggered_lanes());
        let together = if staggered > 0 { 0 } else { own(setup.workload.lanes().unwrap_or(0)) };
        let sessions = Self {
            orders,
            priming: Semaphore::new((staggered / LANES_PER_PRIMER).max(FEWEST_PRIMING)),
            start: Semaphore::new(0),
            cold: AtomicU64::new(staggered as u64),
            filling: AtomicU64::new(together as u64),
            has_run_out: AtomicBool::new(false),
        };
        (sessions, writer)
    }

    /// Has an agent's next actions worked out, while it does those before.
    pub fn prepare(&self, agent: Box<Agent>) -> oneshot::Receiver<Box<Agent>> {
        let (back, prepared) = oneshot::channel();
        // If the thread has died, the receiver says so.
        let _ = self.orders.send((agent, back));
        prepared
    }

    /// None once the cell is stopping.
    pub async fn turn_to_prime(&self) -> Option<SemaphorePermit<'_>> {
        self.priming.acquire().await.ok()
    }

    /// For a lane whose cache is warm.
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

    /// Lets go of every lane that waits for the others.
    pub fn release(&self) {
        self.priming.close();
        self.start.close();
    }

    pub fn state(&self) -> Lanes {
        if self.has_run_out.load(Relaxed) {
            Lanes::Emptying
        } else if self.filling.load(Relaxed) > 0 {
            Lanes::Filling
        } else {
            Lanes::Steady
        }
    }
}
