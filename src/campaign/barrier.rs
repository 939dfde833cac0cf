//! Starting a cell on several servers at the same moment.

use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

/// A barrier that a party can leave permanently, for example when its server has failed.
#[derive(Default)]
pub struct Barrier {
    attendance: Mutex<BarrierState>,
    changed: Condvar,
}

#[derive(Default)]
struct BarrierState {
    parties: usize,
    waiting: usize,
    /// How many times the barrier has opened.
    openings: u64,
}

/// One participant of a barrier. It leaves the barrier when it is dropped.
pub struct Party<'a> {
    barrier: &'a Barrier,
}

impl Barrier {
    pub fn join(&self) -> Party<'_> {
        self.lock().parties += 1;
        Party { barrier: self }
    }

    fn lock(&self) -> MutexGuard<'_, BarrierState> {
        self.attendance.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Party<'_> {
    /// Returns once every party that has not left is waiting too.
    pub fn wait(&self) {
        let changed = &self.barrier.changed;
        let mut attendance = self.barrier.lock();
        let openings_before = attendance.openings;
        attendance.waiting += 1;
        while attendance.openings == openings_before {
            if attendance.waiting < attendance.parties {
                attendance = changed.wait(attendance).unwrap_or_else(PoisonError::into_inner);
            } else {
                attendance.waiting = 0;
                attendance.openings += 1;
                changed.notify_all();
            }
        }
    }
}

impl Drop for Party<'_> {
    fn drop(&mut self) {
        self.barrier.lock().parties -= 1;
        self.barrier.changed.notify_all();
    }
}
