//! How the code that measures tells the user what it is doing.

use crate::engine::live::Live;
use crate::model::cell::Cell;
use crate::model::results::cell::CellResult;
use crate::model::sample::Sample;

/// As a cell begins, in seconds.
#[derive(Clone, Copy)]
pub struct TimeLeft {
    pub this_cell: f64,
    pub later_cells: f64,
}

/// How the cell in hand is getting on.
pub struct Snapshot<'a> {
    pub live: &'a Live,
    /// The latest readings of the engine and of the GPUs.
    pub readings: &'a Sample,
    /// What the cell itself shows of how long it will go on.
    pub seconds_left: Option<f64>,
    /// How well its figures are known so far, if it is run to a precision.
    pub margin_of_error: Option<f64>,
}

/// Hears how a run is getting on.
pub trait Progress: Sync {
    /// Something passing, such as a wait.
    fn status(&self, text: &str);
    /// Something that the user should still see afterwards.
    fn notice(&self, text: &str);
    /// A search does not know how many cells there will be.
    fn cell_begins(&self, cell: &Cell, done: usize, of: Option<usize>, left: Option<TimeLeft>);
    fn tick(&self, snapshot: &Snapshot);
    fn cell_ends(&self, cell: &CellResult);
}
