//! Everything that is made from a folder's records. A run and `inferload report` share it.

use crate::analysis;
use crate::analysis::compare::{Measured, Request};
use crate::analysis::result::{CellResult, Results};
use crate::model::folder::{CellFile, RunFile};
use crate::plan::settings::GoalSettings;
use crate::report::sheet::{self, Sheet};
use crate::report::summary::Summary;
use crate::report::{html, markdown};
use crate::store::{Folder, lines};
use anyhow::Result;
use std::collections::HashSet;

/// Analyses a cell, and saves its time series in `out`.
pub fn analyse(folder: &Folder, cell: &CellFile, out: Option<&Folder>) -> Result<CellResult> {
    let mut samples = Vec::new();
    lines::read(&folder.samples_path(&cell.id), |sample| samples.push(sample))?;
    let mut cell = cell.clone();
    if let Some(gpus) = &mut cell.gpus {
        analysis::gpu::keep_the_servers(gpus, &mut samples);
    }
    let mut result =
        analysis::cell(&cell, samples, |each| lines::read(&folder.requests_path(&cell.id), each))?;
    if cell.started_at.is_some() {
        result.warnings.extend(cell.gpu_error.as_deref().map(analysis::warning::gpus_not_found));
    }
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

/// The results of one or several folders, with `goals` in place of those that they were run with.
pub fn rebuild(folders: &[Folder], goals: &GoalSettings, out: &Folder) -> Result<Results> {
    let mut cells = Vec::new();
    let mut ids = HashSet::new();
    for (source, folder) in folders.iter().enumerate() {
        for mut file in folder.cells()? {
            file.goals = goals.over(&file.goals);
            let mut cell = analyse(folder, &file, (folders.len() == 1).then_some(out))?;
            cell.source = (folders.len() > 1).then_some(source);
            // The same cell from another run is a repeat of it.
            if !ids.insert(cell.id.clone()) {
                cell.id = format!("{}-{}", source + 1, cell.id);
            }
            cells.push(cell);
        }
    }
    Ok(analysis::results(cells))
}

pub fn for_comparison(folder: &Folder) -> Result<Vec<Measured>> {
    let read = |file: &CellFile| {
        let mut requests = Vec::new();
        lines::read(&folder.requests_path(&file.id), |record| {
            requests.extend(Request::of(record))
        })?;
        requests.sort_by_key(|request| request.key);
        Ok(Measured { cell: analyse(folder, file, None)?, requests })
    };
    folder.cells()?.iter().map(read).collect()
}

pub fn write(folder: &Folder, run: &RunFile, results: &Results) -> Result<()> {
    folder.write_json("results.json", results)?;
    let (sheet, environment, summary) =
        (Sheet::new(results), sheet::environment(run, &results.cells), Summary::new(results));
    folder.write("results.csv", &sheet.csv()?)?;
    folder.write("results.xlsx", &sheet.workbook(&environment)?)?;
    folder.write("results.md", markdown::summary(&summary).as_bytes())?;
    folder.write("report.html", html::run(results, summary, &sheet, &environment).as_bytes())
}
