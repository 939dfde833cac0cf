//! The files that show a run's results.

use super::sheet::Sheet;
use super::summary::Summary;
use super::{environment, html, markdown, workbook};
use crate::model::folder::RunFile;
use crate::model::results::Results;
use crate::store::Folder;
use anyhow::Result;

pub fn write(folder: &Folder, run: &RunFile, results: &Results) -> Result<()> {
    folder.write_json("results.json", results)?;
    let sheet = Sheet::new(results);
    let environment = environment::of(run, &results.cells);
    let summary = Summary::new(results);
    folder.write("results.csv", &sheet.csv()?)?;
    let groups = Sheet::of_groups(results);
    if let Some(groups) = &groups {
        folder.write("groups.csv", &groups.csv()?)?;
    }
    folder.write("results.xlsx", &workbook::of(&sheet, groups.as_ref(), &environment)?)?;
    folder.write("results.md", markdown::summary(&summary).as_bytes())?;
    folder.write("report.html", html::run(results, summary, &sheet, &environment).as_bytes())
}
