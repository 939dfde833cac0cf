//! Starting a cell on several servers at the same moment.

use std::sync::{Condvar, Mutex, PoisonError};

/// A barrier that a party may leave for good, as one whose server has failed does.
#[derive(Default)]
pub struct Barrier {
    /// The parties, those waiting, and how many times it has opened.
    state: Mutex<(usize, usize, u64)>,
    changed: Condvar,
}

pub struct Party<'a>(&'a Barrier);

impl Barrier {
    pub fn join(&self) -> Party<'_> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner).0 += 1;
        Party(self)
    }
}

impl Party<'_> {
    pub fn wait(&self) {
        let mut state = self.0.state.lock().unwrap_or_else(PoisonError::into_inner);
        let opened = state.2;
        state.1 += 1;
        let mut state = self
            .0
            .changed
            .wait_while(state, |state| state.2 == opened && state.1 < state.0)
            .unwrap_or_else(PoisonError::into_inner);
        if state.2 == opened {
            *state = (state.0, 0, opened + 1);
            self.0.changed.notify_all();
        }
    }
}

impl Drop for Party<'_> {
    fn drop(&mut self) {
        self.0.state.lock().unwrap_or_else(PoisonError::into_inner).0 -= 1;
        self.0.changed.notify_all();
    }
}
