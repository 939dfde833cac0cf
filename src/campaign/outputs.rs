//! Everything that is made from a folder's records. A run and `inferload report` share it.

use crate::analysis;
use crate::analysis::result::{CellResult, Results};
use crate::store::format::CellFile;
use crate::store::{Folder, lines};
use anyhow::Result;

/// Analyses a cell, and saves its time series in `out`.
pub fn analyse(folder: &Folder, cell: &CellFile, out: Option<&Folder>) -> Result<CellResult> {
    let mut samples = Vec::new();
    lines::read(&folder.samples_path(&cell.id), |sample| samples.push(sample))?;
    let result =
        analysis::cell(cell, samples, |each| lines::read(&folder.requests_path(&cell.id), each))?;
    if let Some(out) = out.filter(|_| !result.series.is_empty()) {
        let lines = result
            .series
            .iter()
            .map(|bin| Ok(serde_json::to_string(bin)? + "\n"))
            .collect::<Result<String>>()?;
        out.write(format!("cells/{}/series.jsonl", cell.id), lines.as_bytes())?;
    }
    Ok(result)
}

pub fn rebuild(folder: &Folder, out: Option<&Folder>) -> Result<Results> {
    let cells =
        folder.cells()?.iter().map(|cell| analyse(folder, cell, out)).collect::<Result<_>>()?;
    Ok(analysis::results(cells))
}

pub fn write(folder: &Folder, results: &Results) -> Result<()> {
    folder.write_json("results.json", results)
}
