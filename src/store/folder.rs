//! Reading and writing the files of an output folder.

use super::lines;
use super::unwritable::cannot_write;
use crate::error::{require, usage};
use crate::model::cell::{Cell, slug};
use crate::model::folder::{CellFile, FORMAT, RunFile};
use crate::model::format1;
use crate::model::record::Record;
use anyhow::Result;
use itertools::Itertools;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value};
use std::fs;
use std::io::{self, ErrorKind, Read};
use std::path::{Path, PathBuf};

#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
}

impl Folder {
    pub fn open(path: &Path) -> Result<(Self, RunFile)> {
        let file = path.join("run.json");
        require!(
            file.exists(),
            "{} has no run.json; give the folder that `inferload run` wrote",
            path.display()
        );
        let format = read_json::<Value>(&file)?["format"].as_u64();
        require!(
            format.is_some(),
            "{} has no format number, so it was not written by inferload",
            file.display()
        );
        require!(
            format <= Some(FORMAT.into()),
            "{} is in a newer format than {FORMAT}; upgrade inferload to read it",
            file.display()
        );
        Ok((Self { path: path.to_owned() }, read_json(&file)?))
    }

    /// The highest number among the servers' folders.
    pub fn last_server(&self) -> usize {
        let number =
            |entry: fs::DirEntry| entry.file_name().to_str()?.split('-').next()?.parse().ok();
        readable_entries(&self.path.join("servers")).filter_map(number).max().unwrap_or(0)
    }

    /// Makes a folder for one start or check of a server. Returns its path within this folder.
    pub fn new_server(&self, number: usize, name: &str) -> Result<PathBuf> {
        let folder = if name.is_empty() {
            format!("servers/{number}")
        } else {
            format!("servers/{number}-{}", slug(name))
        };
        let path = self.path.join(&folder);
        fs::create_dir_all(&path).map_err(cannot_write(&path))?;
        Ok(folder.into())
    }

    /// Replaces a file atomically, so that a reader never sees half of it, even after a kill.
    pub fn write(&self, name: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
        self.write_from(name, bytes)
    }

    /// Like [`Self::write`], for contents that are too large to hold in memory.
    pub fn write_from(&self, name: impl AsRef<Path>, mut contents: impl Read) -> Result<()> {
        let path = self.path.join(name);
        let temporary = path.with_added_extension("partial");
        let mut write = || {
            fs::create_dir_all(path.parent().unwrap_or(&self.path))?;
            io::copy(&mut contents, &mut fs::File::create(&temporary)?)?;
            fs::rename(&temporary, &path)
        };
        let written = write();
        if written.is_err() {
            let _ = fs::remove_file(&temporary);
        }
        written.map_err(cannot_write(&path))
    }

    /// An unnamed temporary file on the folder's disk, for writing `name` in steps.
    pub fn scratch_file(&self, name: &str) -> Result<fs::File> {
        tempfile::tempfile_in(&self.path).map_err(self.cannot_write(name))
    }

    pub fn cannot_write(&self, name: &str) -> impl Fn(io::Error) -> anyhow::Error + use<> {
        let path = self.path.join(name);
        move |error| cannot_write(&path)(error)
    }

    pub fn write_json(&self, name: impl AsRef<Path>, value: &impl Serialize) -> Result<()> {
        self.write(name, (serde_json::to_string_pretty(value)? + "\n").as_bytes())
    }

    /// Saves the title for later reports, if the folder holds a run.
    pub fn save_title(&self, title: &str) -> Result<()> {
        let path = self.path.join("run.json");
        if !path.exists() {
            return Ok(());
        }
        // Edit it as plain JSON, so that everything else stays as the original release wrote it.
        let mut run: Map<String, Value> = read_json(&path)?;
        run.insert("title".to_owned(), title.into());
        self.write_json("run.json", &run)
    }

    /// Replaces a JSON Lines file. `path` must come from one of this folder's methods.
    pub fn write_lines(&self, path: &Path, values: &[impl Serialize]) -> Result<()> {
        let mut lines = Vec::new();
        for value in values {
            serde_json::to_writer(&mut lines, value)?;
            lines.push(b'\n');
        }
        self.write(path.strip_prefix(&self.path)?, &lines)
    }

    pub fn write_cell(&self, cell: &CellFile) -> Result<()> {
        self.write_json(format!("cells/{}/cell.json", cell.id), cell)
    }

    /// Removes the files of an earlier attempt at a cell.
    pub fn clear_cell(&self, cell_id: &str) -> Result<()> {
        let folder = self.path.join("cells").join(cell_id);
        // Remove `cell.json` first, so that a kill cannot leave it without its records.
        for removal in [fs::remove_file(folder.join("cell.json")), fs::remove_dir_all(&folder)] {
            match removal {
                Err(error) if error.kind() == ErrorKind::NotFound => {}
                removal => removal.map_err(cannot_write(&folder))?,
            }
        }
        Ok(())
    }

    pub fn requests_path(&self, cell_id: &str) -> PathBuf {
        self.path.join("cells").join(cell_id).join("requests.jsonl")
    }

    pub fn samples_path(&self, cell_id: &str) -> PathBuf {
        self.requests_path(cell_id).with_file_name("samples.jsonl")
    }

    pub fn series_path(&self, cell_id: &str) -> PathBuf {
        self.requests_path(cell_id).with_file_name("series.jsonl")
    }

    pub fn outputs_path(&self, cell_id: &str) -> PathBuf {
        self.requests_path(cell_id).with_file_name("outputs.jsonl")
    }

    pub fn probes_path(&self, cell_id: &str) -> PathBuf {
        self.requests_path(cell_id).with_file_name("probes.jsonl")
    }

    pub fn cell(&self, id: &str) -> Result<CellFile> {
        let file = self.path.join("cells").join(id).join("cell.json");
        let cell = format1::cell_file(read_json(&file)?).map_err(|error| damaged(&file, &error))?;
        Ok(CellFile { id: id.to_owned(), ..cell })
    }

    /// Calls `each` with every record of a cell, and stops at its first error.
    pub fn records(
        &self,
        id: &str,
        cell: &Cell,
        each: impl FnMut(Record) -> Result<()>,
    ) -> Result<()> {
        lines::parse(&self.requests_path(id), |line| format1::record(line, cell), each)
    }

    /// The cells that were begun, in the run's order.
    pub fn cells(&self) -> Result<Vec<CellFile>> {
        let mut cells = Vec::new();
        for entry in fs::read_dir(self.path.join("cells")).into_iter().flatten() {
            let entry = entry?;
            if entry.path().join("cell.json").exists() {
                cells.push(self.cell(&entry.file_name().to_string_lossy())?);
            }
        }
        cells.sort_by(|a, b| (a.position, &a.id).cmp(&(b.position, &b.id)));
        Ok(cells)
    }
}

/// The shard folders directly inside `path`.
pub fn shards_in(path: &Path) -> Vec<PathBuf> {
    let is_shard = |entry: &fs::DirEntry| {
        entry.file_name().to_string_lossy().starts_with("shard-")
            && entry.path().join("cells").is_dir()
    };
    readable_entries(path).filter(is_shard).map(|entry| entry.path()).sorted().collect()
}

/// The entries of a folder. A missing or unreadable folder has no entries.
fn readable_entries(folder: &Path) -> impl Iterator<Item = fs::DirEntry> + use<> {
    fs::read_dir(folder).into_iter().flatten().flatten()
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes =
        fs::read(path).map_err(|error| usage!("cannot read {}: {error}", path.display()))?;
    serde_json::from_slice(&bytes).map_err(|error| damaged(path, &error))
}

pub(super) fn damaged(path: &Path, error: &serde_json::Error) -> anyhow::Error {
    usage!("{} is damaged ({error}); restore it from a copy", path.display())
}
