//! The output folder. `docs/results.md` describes its layout.

pub mod format;
pub mod lines;

use crate::error::{require, usage};
use crate::plan::shard::Shard;
use anyhow::{Context, Result};
use format::{CellFile, FORMAT, RunFile};
use serde::Serialize;
use serde::de::DeserializeOwned;
use std::fs;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};

/// A folder that has any of these holds a run, or its results.
const OUR_NAMES: [&str; 8] = [
    "run.json",
    "results.json",
    "results.csv",
    "results.xlsx",
    "results.md",
    "report.html",
    "cells",
    "servers",
];

#[derive(Clone)]
pub struct Folder {
    pub path: PathBuf,
}

fn cannot_write(path: &Path) -> String {
    format!(
        "cannot write {} (what was saved before stays readable with `inferload report`)",
        path.display()
    )
}

fn holds_run(path: &Path) -> bool {
    OUR_NAMES.iter().any(|name| path.join(name).exists())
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
        let unusable = |path: &Path, error| {
            usage!("cannot write to {}: {error}; choose another folder with --out", path.display())
        };
        let path = match given {
            Some(path) => path.to_owned(),
            None => Self::new_default().map_err(|error| unusable(Path::new("results"), error))?,
        };
        fs::create_dir_all(&path).map_err(|error| unusable(&path, error))?;
        require!(
            !holds_run(&path) && shards_in(&path).is_empty(),
            "{} already holds a run, and nothing is overwritten; choose another folder with \
             --out, or add --resume",
            path.display()
        );
        // Of two runs started at once, only one can make this.
        fs::create_dir(path.join("cells")).map_err(|error| unusable(&path, error))?;
        Ok(Self { path })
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

    /// Makes a folder for one start or check of a server, numbered so that none is ever reused.
    /// Returns its path within this folder.
    pub fn new_server(&self, name: &str) -> Result<PathBuf> {
        static TURN: std::sync::Mutex<()> = std::sync::Mutex::new(());
        let (_turn, servers) = (TURN.lock(), self.path.join("servers"));
        let number = fs::read_dir(&servers).into_iter().flatten().count() + 1;
        let folder = if name.is_empty() {
            number.to_string()
        } else {
            format!("{number}-{}", crate::plan::cell::slug(name))
        };
        fs::create_dir_all(servers.join(&folder)).with_context(|| cannot_write(&servers))?;
        Ok(Path::new("servers").join(folder))
    }

    /// Gives up a folder in which nothing has been saved, so that it can be used again.
    pub fn abandon(&self) {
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
        write().inspect_err(|_| drop(fs::remove_file(&draft))).with_context(|| cannot_write(&path))
    }

    pub fn write_json(&self, name: impl AsRef<Path>, value: &impl Serialize) -> Result<()> {
        self.write(name, (serde_json::to_string_pretty(value)? + "\n").as_bytes())
    }

    pub fn write_cell(&self, cell: &CellFile) -> Result<()> {
        self.write_json(format!("cells/{}/cell.json", cell.id), cell)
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
