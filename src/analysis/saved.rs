//! Analysing a cell from its files, as a run and `inferload report` both do.

use crate::model::folder::CellFile;
use crate::model::results::cell::CellResult;
use crate::store::{Folder, lines};
use anyhow::Result;

/// Analyses a cell, and saves its time series in `out`.
pub fn analyse(folder: &Folder, cell: &CellFile, out: Option<&Folder>) -> Result<CellResult> {
    let mut samples = Vec::new();
    lines::read(&folder.samples_path(&cell.id), |sample| samples.push(sample))?;
    let mut cell = cell.clone();
    if let Some(gpus) = &mut cell.gpus {
        super::gpu::keep_the_servers(gpus, &mut samples);
    }
    let mut result =
        super::cell(&cell, samples, |each| lines::read(&folder.requests_path(&cell.id), each))?;
    if cell.started_at.is_some() {
        result.warnings.extend(cell.gpu_error.as_deref().map(super::warning::gpus_not_found));
    }
    if let Some(out) = out.filter(|_| !result.detail.series.is_empty()) {
        let lines = result
            .detail
            .series
            .iter()
            .map(|bin| Ok(serde_json::to_string(bin)? + "\n"))
            .collect::<Result<String>>()?;
        out.write(format!("cells/{}/series.jsonl", cell.id), lines.as_bytes())?;
    }
    Ok(result)
}
