//! How the code that measures tells the user what it is doing.

use crate::engine::live::Live;
use crate::model::cell::Cell;

/// As a cell begins, in seconds.
#[derive(Clone, Copy)]
pub struct TimeLeft {
    pub this_cell: f64,
    pub later_cells: f64,
}

/// Hears how a run is getting on.
pub trait Progress: Sync {
    /// Something passing, such as a wait.
    fn status(&self, text: &str);
    /// Something that the user should still see afterwards.
    fn notice(&self, text: &str);
    /// A search does not know how many cells there will be.
    fn cell_begins(&self, cell: &Cell, done: usize, of: Option<usize>, left: Option<TimeLeft>);
    /// `seconds_left` is what the cell itself shows of how long it will go on.
    fn tick(&self, live: &Live, seconds_left: Option<f64>);
}
