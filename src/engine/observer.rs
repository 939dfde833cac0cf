//! How the caller of the engine follows a cell, and ends it.

use super::live::Live;
use crate::model::failure::Failure;
use crate::model::record::Record;
use anyhow::Result;

/// Takes what a cell produces, on the thread that called the engine.
pub trait Observer {
    /// Called when everything is ready, just before the first request.
    fn starting(&mut self) -> Result<()>;
    fn record(&mut self, record: Record) -> Result<()>;
    /// Called a few dozen times per second.
    fn tick(&mut self, live: &Live) -> Result<Course>;
}

/// What an observer tells the cell to do next.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Course {
    Continue,
    /// Send no more requests. The requests in flight may finish within `--drain`.
    StopSending,
    /// Send no more requests, and cut off the requests in flight immediately.
    Abort,
}

/// Why a cell ended.
#[derive(Debug, PartialEq)]
pub enum Ending {
    Completed,
    Interrupted,
    /// The cell was stopped early by the watchdog, or because most requests were failing with this failure.
    Failing(Failure),
}
