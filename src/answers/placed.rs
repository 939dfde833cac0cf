//! A cell, and where it is in the results.

use crate::model::results::cell::CellResult;

#[derive(Clone, Copy)]
pub struct Placed<'a> {
    pub place: usize,
    pub cell: &'a CellResult,
}

pub fn placed(cells: &[CellResult]) -> impl Iterator<Item = Placed<'_>> {
    cells.iter().enumerate().map(|(place, cell)| Placed { place, cell })
}
