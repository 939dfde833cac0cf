//! Claiming a folder to write in, so that no run is ever overwritten.

use super::folder::{Folder, shards_in};
use super::unwritable::unusable;
use crate::error::require;
use crate::model::shard::Shard;
use anyhow::Result;
use jiff::Timestamp;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

/// The files that are generated from a run's records.
const RESULT_NAMES: [&str; 6] =
    ["requests.csv", "results.json", "results.csv", "results.xlsx", "results.md", "report.html"];

impl Folder {
    /// Claims the given folder for a new run, or else a new one under `results/`.
    pub fn create(given: Option<&Path>) -> Result<Self> {
        let path = match given {
            Some(path) => path.to_owned(),
            None => create_default().map_err(|error| unusable(Path::new("results"), error))?,
        };
        fs::create_dir_all(&path).map_err(|error| unusable(&path, error))?;
        let can_resume = path.join("run.json").exists() || !holds_measurements(&path);
        require!(
            !holds_run(&path) && shards_in(&path).is_empty(),
            "{} already holds a run, and inferload never overwrites results; choose another \
             folder with --out{}",
            path.display(),
            if can_resume { ", or add --resume" } else { "" }
        );
        // If two runs start at the same time, only one can create this folder.
        fs::create_dir(path.join("cells")).map_err(|error| unusable(&path, error))?;
        Ok(Self { path })
    }

    /// Claims a folder for a resumed run, however early that run ended. If the folder is empty, the run
    /// starts from the beginning. So the same command can be repeated until the run is done.
    pub fn for_resuming(path: &Path) -> Result<Self> {
        require!(
            path.join("run.json").exists() || !holds_measurements(path),
            "--resume: {} holds results but no run.json, and inferload never overwrites \
             results; give the folder that `inferload run` wrote, or a new one",
            path.display()
        );
        fs::create_dir_all(path.join("cells")).map_err(|error| unusable(path, error))?;
        Ok(Self { path: path.to_owned() })
    }

    /// Claims a shard's own folder. It is inside a folder that all the shards may share.
    pub fn for_shard(given: Option<&Path>, shard: Shard, start: Timestamp) -> Result<Self> {
        let shared_folder = given.map_or_else(|| default_path(start).into(), Path::to_owned);
        let shard_folder = shared_folder.join(shard.folder_name());
        require!(
            !holds_run(&shared_folder) && !holds_run(&shard_folder),
            "{} already holds a run, and inferload never overwrites results; choose another \
             folder with --out",
            shared_folder.display()
        );
        Self::create(Some(&shard_folder))
    }

    /// Claims a folder for results that are generated from other folders. It may hold earlier results of that
    /// kind, but no run.
    pub fn for_results(given: Option<&Path>) -> Result<Self> {
        match given {
            Some(path) if holds_only_results(path) => Ok(Self { path: path.to_owned() }),
            _ => Self::create(given),
        }
    }

    /// Keeps other runs out of the folder until the returned file is dropped.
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

    /// Releases a folder in which only the plan has been saved, so that it can be used again.
    pub fn abandon(&self) {
        if holds_measurements(&self.path) || self.path.join("servers").exists() {
            return;
        }
        let _ = fs::remove_file(self.path.join("run.json"));
        // Only an empty folder can be removed in this way.
        if fs::remove_dir(self.path.join("cells")).is_ok() {
            let _ = fs::remove_dir(&self.path);
        }
    }
}

/// The names of everything that a run may put in its folder.
fn names_in_a_run() -> impl Iterator<Item = &'static str> {
    ["run.json", "cells", "servers", "groups.csv"].into_iter().chain(RESULT_NAMES)
}

fn holds_run(path: &Path) -> bool {
    names_in_a_run().any(|name| path.join(name).exists())
}

/// Whether `file` is one of a run's own files, or is inside one of its own folders. This covers earlier runs
/// and the run that will be written to `out`. The file's folder must exist.
pub fn belongs_to_a_run(file: &Path, out: Option<&Path>) -> bool {
    let file = Path::new(".").join(file);
    let in_its_folder = || Some(file.parent()?.canonicalize().ok()?.join(file.file_name()?));
    let Some(file) = file.canonicalize().ok().or_else(in_its_folder) else { return false };
    let out = out.and_then(|out| out.canonicalize().ok());
    let is_a_run = |folder: &&Path| {
        Some(*folder) == out.as_deref()
            || folder.join("run.json").exists() && folder.join("cells").is_dir()
    };
    let mut runs = file.ancestors().skip(1).filter(is_a_run);
    runs.any(|run| names_in_a_run().any(|name| file.starts_with(run.join(name))))
}

fn holds_only_results(path: &Path) -> bool {
    let has = |name: &str| path.join(name).exists();
    has("report.html") && has("cells") && !has("run.json")
}

/// Whether the folder holds any cell, result or shard. A run that ends before its first cell leaves none.
fn holds_measurements(path: &Path) -> bool {
    let has_cells = fs::read_dir(path.join("cells")).is_ok_and(|mut cells| cells.next().is_some());
    has_cells
        || RESULT_NAMES.iter().any(|name| path.join(name).exists())
        || !shards_in(path).is_empty()
}

fn default_path(time: Timestamp) -> String {
    format!("results/{}", time.strftime("%Y-%m-%dT%H-%M-%S"))
}

/// Makes a folder that is named for the time, with a number after it if that name is taken.
fn create_default() -> io::Result<PathBuf> {
    fs::create_dir_all("results")?;
    let plain_name = default_path(Timestamp::now());
    let mut name = plain_name.clone();
    let mut number = 1;
    loop {
        match fs::create_dir(&name) {
            Ok(()) => return Ok(name.into()),
            Err(error) if error.kind() == ErrorKind::AlreadyExists => {}
            Err(error) => return Err(error),
        }
        number += 1;
        name = format!("{plain_name}-{number}");
    }
}
