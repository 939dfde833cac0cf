//! How the code that measures tells the user what it is doing.

use crate::engine::live::Live;
use crate::model::cell::Cell;
use crate::model::results::cell::CellResult;
use crate::model::sample::Sample;

/// The estimated time left when a cell begins, in seconds.
#[derive(Clone, Copy)]
pub struct TimeLeft {
    pub this_cell: f64,
    pub later_cells: f64,
}

/// The progress of the current cell.
pub struct Snapshot<'a> {
    pub live: &'a Live,
    /// The latest readings of the engine and of the GPUs.
    pub readings: &'a Sample,
    /// The cell's own estimate of its remaining time. None if it has no estimate.
    pub seconds_left: Option<f64>,
    /// The margin of error of the cell's figures so far. None unless the cell runs until it reaches a target
    /// margin of error.
    pub margin_of_error: Option<f64>,
}

/// Receives the progress of a run.
pub trait Progress: Sync {
    /// Shows a temporary message, such as a wait.
    fn status(&self, text: &str);
    /// Shows a message that should stay visible afterwards.
    fn notice(&self, text: &str);
    /// `of` is the total number of cells. It is None in a search, which does not know the total.
    fn cell_begins(&self, cell: &Cell, done: usize, of: Option<usize>, left: Option<TimeLeft>);
    fn tick(&self, snapshot: &Snapshot);
    fn cell_ends(&self, cell: &CellResult);
}
