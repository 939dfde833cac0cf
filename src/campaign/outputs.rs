//! Everything that is made from a folder's records. A run and `inferload report` share it.

use crate::analysis;
use crate::analysis::result::{CellResult, Results};
use crate::store::format::CellFile;
use crate::store::{Folder, lines};
use anyhow::Result;

pub fn analyse(folder: &Folder, cell: &CellFile) -> Result<CellResult> {
    analysis::cell(cell, |each| lines::read(&folder.requests_path(&cell.id), each))
}

pub fn rebuild(folder: &Folder) -> Result<Results> {
    let cells = folder.cells()?.iter().map(|cell| analyse(folder, cell)).collect::<Result<_>>()?;
    Ok(analysis::results(cells))
}

pub fn write(folder: &Folder, results: &Results) -> Result<()> {
    folder.write_json("results.json", results)
}
