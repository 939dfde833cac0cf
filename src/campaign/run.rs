//! What all the cells of a run share.

use super::ledger::Ledger;
use crate::interrupt::Interrupt;
use crate::plan::Plan;
use crate::progress::Progress;
use crate::store::Folder;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub struct Run<'a> {
    pub plan: &'a Plan,
    pub folder: Folder,
    pub salt: String,
    pub ledger: Mutex<Ledger>,
    pub interrupt: &'a Interrupt,
    pub progress: &'a dyn Progress,
}

impl Run<'_> {
    pub fn ledger(&self) -> MutexGuard<'_, Ledger> {
        self.ledger.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
