//! What all the cells of a run share.

use super::run_state::RunState;
use crate::interrupt::Interrupt;
use crate::plan::Plan;
use crate::progress::Progress;
use crate::store::Folder;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub struct Run<'a> {
    pub plan: &'a Plan,
    pub folder: Folder,
    pub salt: String,
    pub run_state: Mutex<RunState>,
    pub interrupt: &'a Interrupt,
    pub progress: &'a dyn Progress,
}

impl Run<'_> {
    pub fn run_state(&self) -> MutexGuard<'_, RunState> {
        self.run_state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
