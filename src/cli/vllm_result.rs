//! The result file that `--save-result` requests on a `vllm bench serve` command line.

use crate::error::{require, usage};
use crate::model::results::Results;
use crate::report::vllm::{self, ResultFile};
use crate::store;
use anyhow::{Context, Result};
use itertools::Itertools;
use std::fs;
use std::io::{self, Write};
use std::path::Path;

/// Creates the file's folder, and checks that the file can be written there before any load is sent.
pub fn check(file: &ResultFile, out: Option<&Path>) -> Result<()> {
    let mut folder = Path::new(".").join(&file.folder);
    if let Some(name) = &file.name {
        folder.push(name);
        require!(!folder.is_dir(), "--result-filename {} is a folder; name a file", name.display());
        folder.pop();
    }
    if let Err(error) = fs::create_dir_all(&folder).and_then(|()| tempfile::tempfile_in(&folder)) {
        return Err(usage!(
            "--save-result cannot write in {}: {error}; give another --result-dir",
            folder.display()
        ));
    }
    if let Some(name) = &file.name {
        require!(
            !store::belongs_to_a_run(&file.folder.join(name), out),
            "--result-filename {} would overwrite one of a run's own files; choose another name or --result-dir",
            name.display()
        );
    }
    Ok(())
}

/// Writes one line for each measured cell, in the format of `--append-result`.
pub fn save(file: &ResultFile, results: &Results) -> Result<()> {
    let measured = results.cells.iter().filter(|cell| cell.started_at.is_some());
    let cells: Vec<_> = measured.map(|cell| vllm::result_of_line(cell, file)).collect();
    let Some(first) = cells.first() else { return Ok(()) };
    let name = file.name.clone().unwrap_or_else(|| vllm::file_name(first).into());
    let path = file.folder.join(name);
    let lines = cells.iter().join("\n");
    let written = if file.appends { append(&path, &lines) } else { fs::write(&path, &lines) };
    written.with_context(|| {
        format!("cannot write {}; the figures are also in each cell's vllm.json", path.display())
    })
}

/// Appends as vLLM does: with a newline before the new text, and no newline at the end of the file.
fn append(path: &Path, lines: &str) -> io::Result<()> {
    let mut file = fs::File::options().create(true).append(true).open(path)?;
    let separator = if file.metadata()?.len() > 0 { "\n" } else { "" };
    file.write_all(format!("{separator}{lines}").as_bytes())
}
