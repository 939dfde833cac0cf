//! The files that show a run's results.

use super::sheet::{self, Sheet};
use super::summary::Summary;
use super::{html, markdown};
use crate::model::folder::RunFile;
use crate::model::results::Results;
use crate::store::Folder;
use anyhow::Result;

pub fn write(folder: &Folder, run: &RunFile, results: &Results) -> Result<()> {
    folder.write_json("results.json", results)?;
    let (sheet, environment, summary) =
        (Sheet::new(results), sheet::environment(run, &results.cells), Summary::new(results));
    folder.write("results.csv", &sheet.csv()?)?;
    folder.write("results.xlsx", &sheet.workbook(&environment)?)?;
    folder.write("results.md", markdown::summary(&summary).as_bytes())?;
    folder.write("report.html", html::run(results, summary, &sheet, &environment).as_bytes())
}
