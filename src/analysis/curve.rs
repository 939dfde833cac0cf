//! Curves: the cells that differ only in load.

use super::result::CellResult;
use super::warning::Warning;
use crate::plan::cell::fingerprint;
use serde::Serialize;

#[derive(Serialize)]
pub struct Curve {
    /// Their ids.
    pub cells: Vec<String>,
    pub warnings: Vec<Warning>,
}

pub fn curves(cells: &[CellResult]) -> Vec<Curve> {
    let key = |cell: &CellResult| {
        fingerprint(&(
            &cell.labels,
            &cell.settings.work,
            cell.settings.load.is_open().then_some(cell.concurrency),
        ))
    };
    let curve = |cells: Vec<&CellResult>| Curve {
        cells: cells.iter().map(|cell| cell.id.clone()).collect(),
        warnings: Vec::new(),
    };
    super::group_by(cells, |cell| key(cell)).into_iter().map(curve).collect()
}
