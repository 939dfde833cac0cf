//! A cell with its index in the results.

use crate::model::results::cell::CellResult;

#[derive(Clone, Copy)]
pub struct IndexedCell<'a> {
    pub index: usize,
    pub cell: &'a CellResult,
}

pub fn indexed(cells: &[CellResult]) -> impl Iterator<Item = IndexedCell<'_>> {
    cells.iter().enumerate().map(|(index, cell)| IndexedCell { index, cell })
}
