//! The files that show a run's results.

use super::contents::Contents;
use super::name::Name;
use super::sheet::Sheet;
use super::summary::{Rows, Summary};
use super::text::escape_markdown;
use super::{environment, html, markdown, requests, workbook};
use crate::model::folder::RunFile;
use crate::model::results::Results;
use crate::store::Folder;
use anyhow::Result;

/// Writes all the result files to `folder`. `sources` are the folders that have the cells' records.
pub fn write(folder: &Folder, sources: &[Folder], run: &RunFile, results: &Results) -> Result<()> {
    folder.write_json("results.json", results)?;
    let sheet = Sheet::new(results);
    let environment = environment::of(run, &results.cells);
    let rows = Rows::new(results);
    let summary = Summary::of(results, &rows);
    let name = Name::new(run, folder, &results.cells);
    folder.write("results.csv", &sheet.csv()?)?;
    let groups = Sheet::of_groups(results);
    if let Some(groups) = &groups {
        folder.write("groups.csv", &groups.csv()?)?;
    }
    let contents = Contents {
        name: &name,
        results,
        rows: &rows,
        summary: &summary,
        environment: &environment,
    };
    folder.write("results.xlsx", &workbook::of(&contents, &sheet, groups.as_ref())?)?;
    let title = run.title.iter().map(|title| format!("# {}\n\n", escape_markdown(title)));
    folder.write(
        "results.md",
        (String::from_iter(title) + &markdown::summary(&summary)).as_bytes(),
    )?;
    folder.write("report.html", html::run(&contents)?.as_bytes())?;
    requests::write(folder, sources, results)
}
