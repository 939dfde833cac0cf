//! The output folder. `docs/results.md` describes its layout.

pub mod lines;
pub mod merge;

use crate::error::{require, usage};
use crate::model::folder::{CellFile, FORMAT, RunFile};
use crate::model::shard::Shard;
use anyhow::Result;
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::{fmt, fs};

/// What is made from a run's records.
const RESULT_NAMES: [&str; 5] =
    ["results.json", "results.csv", "results.xlsx", "results.md", "report.html"];

#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
}

/// A file could not be written. It displays with the remedy, where the cause shows one.
#[derive(Debug)]
pub struct CannotWrite {
    path: PathBuf,
    cause: io::Error,
}

impl fmt::Display for CannotWrite {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "cannot write {}: {}", self.path.display(), self.cause)?;
        remedy(&self.cause).map_or(Ok(()), |remedy| write!(f, "; {remedy}"))
    }
}

impl std::error::Error for CannotWrite {}

fn remedy(error: &io::Error) -> Option<&'static str> {
    match error.kind() {
        ErrorKind::StorageFull | ErrorKind::QuotaExceeded => Some("free some space there"),
        ErrorKind::FileTooLarge => Some("raise the limit on file size (ulimit -f)"),
        _ => None,
    }
}

fn cannot_write(path: &Path) -> impl FnOnce(io::Error) -> anyhow::Error {
    |cause| CannotWrite { path: path.to_owned(), cause }.into()
}

fn unusable(path: &Path, error: io::Error) -> anyhow::Error {
    let remedy = remedy(&error).map(|remedy| format!("{remedy}, or ")).unwrap_or_default();
    usage!("cannot write to {}: {error}; {remedy}choose another folder with --out", path.display())
}

fn holds_run(path: &Path) -> bool {
    let mut names = ["run.json", "cells", "servers"].iter().chain(&RESULT_NAMES);
    names.any(|name| path.join(name).exists())
}

/// Whether it has more than a run leaves that ends before its first cell.
fn holds_measurements(path: &Path) -> bool {
    let has_cells = fs::read_dir(path.join("cells")).is_ok_and(|mut cells| cells.next().is_some());
    has_cells
        || RESULT_NAMES.iter().any(|name| path.join(name).exists())
        || !shards_in(path).is_empty()
}

fn default_path(time: jiff::Timestamp) -> String {
    format!("results/{}", time.strftime("%Y-%m-%dT%H-%M-%S"))
}

/// The shards' folders directly inside this one.
pub fn shards_in(path: &Path) -> Vec<PathBuf> {
    let entries = fs::read_dir(path).into_iter().flatten().flatten();
    let is_shard = |entry: &fs::DirEntry| {
        entry.file_name().to_string_lossy().starts_with("shard-")
            && entry.path().join("cells").is_dir()
    };
    let mut shards: Vec<PathBuf> = entries.filter(is_shard).map(|entry| entry.path()).collect();
    shards.sort();
    shards
}

impl Folder {
    /// Claims the given folder for a new run, or else a new one under `results/`.
    pub fn create(given: Option<&Path>) -> Result<Self> {
        let path = match given {
            Some(path) => path.to_owned(),
            None => Self::new_default().map_err(|error| unusable(Path::new("results"), error))?,
        };
        fs::create_dir_all(&path).map_err(|error| unusable(&path, error))?;
        let can_resume = path.join("run.json").exists() || !holds_measurements(&path);
        require!(
            !holds_run(&path) && shards_in(&path).is_empty(),
            "{} already holds a run, and nothing is overwritten; choose another folder with \
             --out{}",
            path.display(),
            if can_resume { ", or add --resume" } else { "" }
        );
        // Of two runs started at once, only one can make this.
        fs::create_dir(path.join("cells")).map_err(|error| unusable(&path, error))?;
        Ok(Self { path })
    }

    /// Claims a folder for a run that is resumed, however early that ended. With nothing there
    /// yet, resuming is starting, so that one command can be run until it is done.
    pub fn for_resuming(path: &Path) -> Result<Self> {
        require!(
            path.join("run.json").exists() || !holds_measurements(path),
            "--resume: {} holds results but no run.json, and nothing is overwritten; give the \
             folder that `inferload run` wrote, or a new one",
            path.display()
        );
        fs::create_dir_all(path.join("cells")).map_err(|error| unusable(path, error))?;
        Ok(Self { path: path.to_owned() })
    }

    /// Claims a shard's own folder, within one that all the shards may be given.
    pub fn for_shard(given: Option<&Path>, shard: Shard, start: jiff::Timestamp) -> Result<Self> {
        let common = given.map_or_else(|| default_path(start).into(), Path::to_owned);
        let own = common.join(shard.folder_name());
        require!(
            !holds_run(&common) && !holds_run(&own),
            "{} already holds a run, and nothing is overwritten; choose another folder with --out",
            common.display()
        );
        Self::create(Some(&own))
    }

    /// A folder for results made from other folders. It may hold earlier such results, but no run.
    pub fn for_results(given: Option<&Path>) -> Result<Self> {
        match given {
            Some(path)
                if path.join("report.html").exists()
                    && path.join("cells").exists()
                    && !path.join("run.json").exists() =>
            {
                Ok(Self { path: path.to_owned() })
            }
            _ => Self::create(given),
        }
    }

    /// The highest number among the servers' folders.
    pub fn last_server(&self) -> usize {
        let entries = fs::read_dir(self.path.join("servers")).into_iter().flatten().flatten();
        let number =
            |entry: fs::DirEntry| entry.file_name().to_str()?.split('-').next()?.parse().ok();
        entries.filter_map(number).max().unwrap_or(0)
    }

    /// Makes a folder for one start or check of a server. Returns its path within this folder.
    pub fn new_server(&self, number: usize, name: &str) -> Result<PathBuf> {
        let folder = if name.is_empty() {
            format!("servers/{number}")
        } else {
            format!("servers/{number}-{}", crate::model::cell::slug(name))
        };
        let path = self.path.join(&folder);
        fs::create_dir_all(&path).map_err(cannot_write(&path))?;
        Ok(folder.into())
    }

    /// Gives up a folder in which nothing but the plan has been saved, so that it can be used again.
    pub fn abandon(&self) {
        if holds_measurements(&self.path) || self.path.join("servers").exists() {
            return;
        }
        let _ = fs::remove_file(self.path.join("run.json"));
        // Only an empty folder can be removed in this way.
        let _ = fs::remove_dir(self.path.join("cells")).and_then(|()| fs::remove_dir(&self.path));
    }

    fn new_default() -> std::io::Result<PathBuf> {
        fs::create_dir_all("results")?;
        let time = default_path(jiff::Timestamp::now());
        let mut names =
            std::iter::once(time.clone()).chain((2..).map(|number| format!("{time}-{number}")));
        loop {
            let name = names.next().unwrap_or_default();
            match fs::create_dir(&name) {
                Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
                made => return made.map(|()| name.into()),
            }
        }
    }

    pub fn open(path: &Path) -> Result<(Self, RunFile)> {
        let file = path.join("run.json");
        require!(
            file.exists(),
            "{} has no run.json; give the folder that `inferload run` wrote",
            path.display()
        );
        let format = read_json::<serde_json::Value>(&file)?["format"].as_u64();
        require!(
            format.is_some(),
            "{} has no format number, so inferload did not write it",
            file.display()
        );
        require!(
            format <= Some(FORMAT.into()),
            "{} is in a later format than {FORMAT}; upgrade inferload to read it",
            file.display()
        );
        Ok((Self { path: path.to_owned() }, read_json(&file)?))
    }

    /// Keeps other runs out of the folder for as long as the result is held.
    pub fn lock(&self) -> Result<fs::File> {
        let folder = fs::File::open(&self.path)?;
        // A file system without locks is no reason to refuse.
        require!(
            !matches!(folder.try_lock(), Err(fs::TryLockError::WouldBlock)),
            "another run is writing to {}; wait for it, or choose another --out",
            self.path.display()
        );
        Ok(folder)
    }

    /// Replaces a file in one step, so that a reader or a kill never meets half of it.
    pub fn write(&self, name: impl AsRef<Path>, bytes: &[u8]) -> Result<()> {
        let path = self.path.join(name);
        let draft = path.with_added_extension("partial");
        let write = || {
            fs::create_dir_all(path.parent().unwrap_or(&self.path))?;
            fs::write(&draft, bytes)?;
            fs::rename(&draft, &path)
        };
        write().inspect_err(|_| drop(fs::remove_file(&draft))).map_err(cannot_write(&path))
    }

    pub fn write_json(&self, name: impl AsRef<Path>, value: &impl Serialize) -> Result<()> {
        self.write(name, (serde_json::to_string_pretty(value)? + "\n").as_bytes())
    }

    pub fn write_cell(&self, cell: &CellFile) -> Result<()> {
        self.write_json(format!("cells/{}/cell.json", cell.id), cell)
    }

    /// Removes what an earlier try at a cell left.
    pub fn clear_cell(&self, cell_id: &str) -> Result<()> {
        let folder = self.path.join("cells").join(cell_id);
        // The outcome goes first, so that a kill cannot leave it without its records.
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

    /// The cells that were begun, in the run's order.
    pub fn cells(&self) -> Result<Vec<CellFile>> {
        let mut cells = Vec::new();
        for entry in fs::read_dir(self.path.join("cells")).into_iter().flatten() {
            let entry = entry?;
            let file = entry.path().join("cell.json");
            if file.exists() {
                cells.push(CellFile {
                    id: entry.file_name().to_string_lossy().into(),
                    ..read_json(&file)?
                });
            }
        }
        cells.sort_by(|a, b| (a.position, &a.id).cmp(&(b.position, &b.id)));
        Ok(cells)
    }
}

fn read_json<T: DeserializeOwned>(path: &Path) -> Result<T> {
    let bytes =
        fs::read(path).map_err(|error| usage!("cannot read {}: {error}", path.display()))?;
    serde_json::from_slice(&bytes)
        .map_err(|error| usage!("{} is damaged ({error}); restore it from a copy", path.display()))
}
