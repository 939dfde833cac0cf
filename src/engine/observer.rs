//! How the caller of the engine follows a cell, and ends it.

use super::live::Live;
use crate::model::failure::Failure;
use crate::model::record::Record;
use anyhow::Result;

/// Takes what a cell produces, on the thread that called the engine.
pub trait Observer {
    /// Called when all is ready, just before the first request.
    fn starting(&mut self) -> Result<()>;
    fn record(&mut self, record: Record) -> Result<()>;
    /// Called a few dozen times a second.
    fn tick(&mut self, live: &Live) -> Result<Course>;
}

/// What an observer would have a cell do.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Course {
    GoOn,
    /// The requests in flight finish, as far as `--drain` lets them.
    StopSending,
    /// They are cut off at once.
    CancelPoint,
}

#[derive(Debug, PartialEq)]
pub enum Ending {
    Completed,
    Interrupted,
    /// Stopped early by the watchdog, or because most requests were failing like this.
    Failing(Failure),
}
