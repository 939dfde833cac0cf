//! Joining the folders of a run's shards into the folder of one run, record by record.

mod agreement;

use super::folder::{Folder, shards_in};
use super::lines::{self, LineWriter};
use crate::error::{require, usage};
use crate::model::account::Account;
use crate::model::failure::Failure;
use crate::model::folder::{CellFile, CellStatus, Planned, RunFile};
use crate::model::record::Record;
use crate::model::sample::Sample;
use anyhow::Result;
use itertools::Itertools;
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// Every shard of one run, in order.
pub struct Shards(Vec<ShardFolder>);

struct ShardFolder {
    folder: Folder,
    run: RunFile,
    cells: HashMap<String, CellFile>,
}

/// The send or the end of a request. At equal times, an end sorts before a send.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct InFlightChange {
    at_us: u64,
    by: i8,
}

/// Opens each folder. If a folder holds only shards, opens those shards instead.
pub fn open_all(paths: &[PathBuf]) -> Result<Vec<(Folder, RunFile)>> {
    let mut opened = Vec::new();
    for path in paths {
        if holds_only_shards(path) {
            for shard in shards_in(path) {
                opened.push(Folder::open(&shard)?);
            }
        } else {
            opened.push(Folder::open(path)?);
        }
    }
    Ok(opened)
}

impl Shards {
    /// Fails unless the folders are all the shards of one run, each exactly once.
    pub fn new(opened: Vec<(Folder, RunFile)>) -> Result<Self> {
        let mut parts = Vec::new();
        for (folder, run) in opened {
            require!(
                run.shard.is_some(),
                "{} is a whole run, but the other folders are shards; merge the shards first",
                folder.path.display()
            );
            let cells = folder.cells()?.into_iter().map(|cell| (cell.id.clone(), cell)).collect();
            parts.push(ShardFolder { folder, run, cells });
        }
        parts.sort_by_key(ShardFolder::index);
        for (part, next) in parts.iter().tuple_windows() {
            part.check_against(next)?;
        }
        check_none_is_missing(&parts)?;
        for part in &parts {
            part.check_records()?;
        }
        Ok(Self(parts))
    }

    /// The folder to merge into. It is new, holds only shards, or holds an earlier merge of these shards.
    pub fn destination(&self, path: Option<&Path>) -> Result<Folder> {
        match path {
            Some(path) if self.may_reuse(path) => Ok(Folder { path: path.into() }),
            _ => Folder::create(path),
        }
    }

    fn may_reuse(&self, path: &Path) -> bool {
        let Ok((_, run)) = Folder::open(path) else { return holds_only_shards(path) };
        let is_merged = !run.shard_hosts.is_empty();
        is_merged && agreement::difference_of_runs(&run, &self.0[0].run).is_none()
    }

    /// Writes the merged run to `out`. `run.json` is written last, so an interrupted merge does not look like
    /// a run.
    pub fn merge_into(&self, out: &Folder) -> Result<RunFile> {
        let first = &self.0[0].run;
        for (position, planned) in first.cells.iter().enumerate() {
            if self.0.iter().any(|part| part.cells.contains_key(&planned.id)) {
                out.write_cell(&CellFile { position, ..self.merge_cell(planned, out)? })?;
            }
        }
        let gpus = self.0.iter().map(|part| &part.run.gpus).find(|gpus| !gpus.is_empty());
        let run = RunFile {
            shard: None,
            is_partial: !self.0.iter().all(ShardFolder::has_finished),
            shard_hosts: self.0.iter().map(|part| part.run.host.clone()).collect(),
            gpus: gpus.cloned().unwrap_or_default(),
            ..first.clone()
        };
        out.write_json("run.json", &run)?;
        Ok(run)
    }

    fn merge_cell(&self, planned: &Planned, out: &Folder) -> Result<CellFile> {
        let id = &planned.id;
        let unreached =
            CellFile { id: id.clone(), settings: planned.cell.clone(), ..CellFile::default() };
        let cells: Vec<&CellFile> =
            self.0.iter().map(|part| part.cells.get(id).unwrap_or(&unreached)).collect();
        let sample_source = best_sample_source(&cells);
        let longest_us = cells.iter().filter_map(|cell| wall_us(cell)).max();
        let (status, error) = outcome(&cells);
        let mut merged = CellFile {
            status,
            error,
            // Only the shard that ended last has the counters from after every request.
            counters_whole: cells[sample_source].counters_whole
                && wall_us(cells[sample_source]) == longest_us,
            account: None,
            shard: None,
            records: 0,
            ..cells[sample_source].clone()
        };
        let accounts: Option<Vec<&Account>> =
            cells.iter().map(|cell| account_if_complete(cell)).collect();
        let Some(accounts) = accounts else {
            // If one shard's records are missing, the other shards' records would be mistaken for the whole
            // load.
            return Ok(CellFile { started_at: None, ..merged });
        };
        out.write_cell(&merged)?;
        let changes = self.copy_lines(&mut merged, &self.0[sample_source].folder, out)?;
        merged.account = Some(Account {
            wall_us: longest_us.unwrap_or(0),
            peak_in_flight: peak(changes),
            workers: accounts.iter().flat_map(|account| account.workers.clone()).collect(),
            support_cpu_us: accounts.iter().map(|account| account.support_cpu_us).sum(),
        });
        Ok(merged)
    }

    /// Copies every shard's records, and counts them in `merged`. The samples come only from `sample_source`.
    fn copy_lines(
        &self,
        merged: &mut CellFile,
        sample_source: &Folder,
        out: &Folder,
    ) -> Result<Vec<InFlightChange>> {
        let id = &merged.id;
        let mut records = LineWriter::create(out.requests_path(id))?;
        let mut changes = Vec::new();
        for part in &self.0 {
            part.folder.records(id, &merged.settings, |record| {
                if let Some(sent_us) = record.sent_us {
                    changes.push(InFlightChange { at_us: sent_us, by: 1 });
                    changes.push(InFlightChange { at_us: record.ended_us, by: -1 });
                }
                merged.records += 1;
                records.append(&record)
            })?;
        }
        let mut samples = LineWriter::create(out.samples_path(id))?;
        lines::try_read(&sample_source.samples_path(id), |sample: Sample| samples.append(&sample))?;
        records.flush()?;
        samples.flush()?;
        Ok(changes)
    }
}

impl ShardFolder {
    fn index(&self) -> u32 {
        self.run.shard.map_or(0, |shard| shard.index)
    }

    /// The number of shards in this shard's run.
    fn count(&self) -> u32 {
        self.run.shard.map_or(0, |shard| shard.count)
    }

    fn has_finished(&self) -> bool {
        let has_ended =
            |id| self.cells.get(id).is_some_and(|cell| cell.status != CellStatus::Interrupted);
        self.run.cells.iter().all(|cell| has_ended(&cell.id))
    }

    /// Fails unless `other` is a different shard of the same run.
    fn check_against(&self, other: &Self) -> Result<()> {
        let path = self.folder.path.display();
        let other_path = other.folder.path.display();
        if let Some(what) = self.difference(other) {
            return Err(usage!(
                "{path} and {other_path} are not shards of one run: they differ in {what}; run \
                 every shard with the same command, files and version"
            ));
        }
        require!(
            self.index() != other.index(),
            "{path} and {other_path} are the same shard; remove one of them"
        );
        Ok(())
    }

    /// Names the first difference that shows that the two shards belong to different runs.
    fn difference(&self, other: &Self) -> Option<&'static str> {
        if self.count() != other.count() {
            return Some("the number of shards");
        }
        if let Some(what) = agreement::difference_of_runs(&self.run, &other.run) {
            return Some(what);
        }
        let mut cells = self.cells.iter().sorted_by_key(|&(id, _)| id);
        cells.find_map(|(id, cell)| agreement::difference_of_cells(cell, other.cells.get(id)?))
    }

    fn check_records(&self) -> Result<()> {
        for cell in self.cells.values().filter(|cell| cell.account.is_some()) {
            let path = self.folder.requests_path(&cell.id);
            let mut records_read = 0;
            lines::read(&path, |_: Record| records_read += 1)?;
            let samples = self.folder.samples_path(&cell.id);
            require!(samples.exists(), "{} is missing; copy it again", samples.display());
            require!(
                records_read == cell.records,
                "{} has {records_read} records, but its shard wrote {}; copy it again",
                path.display(),
                cell.records
            );
        }
        Ok(())
    }
}

fn holds_only_shards(path: &Path) -> bool {
    !path.join("run.json").exists() && !shards_in(path).is_empty()
}

/// `parts` are in order, and no two are the same shard.
fn check_none_is_missing(parts: &[ShardFolder]) -> Result<()> {
    let count = parts[0].count();
    for index in 0..count {
        require!(
            parts.get(index as usize).is_some_and(|part| part.index() == index),
            "shard {index}/{count} is missing, and without it the figures would be wrong; \
             give the folders of all {count} shards, or the folder that holds them"
        );
    }
    Ok(())
}

fn wall_us(cell: &CellFile) -> Option<u64> {
    Some(cell.account.as_ref()?.wall_us)
}

/// The index of the shard whose samples are used. Every shard sampled the same server, so one shard is
/// enough. A shard that could read the GPUs is preferred, and then the shard that ran longest.
fn best_sample_source(cells: &[&CellFile]) -> usize {
    cells.iter().position_max_by_key(|cell| (cell.gpus.is_some(), wall_us(cell))).unwrap_or(0)
}

/// The shard's account of the cell. None unless the shard started the cell and was not interrupted.
fn account_if_complete(cell: &CellFile) -> Option<&Account> {
    if cell.started_at.is_none() || cell.status == CellStatus::Interrupted {
        return None;
    }
    cell.account.as_ref()
}

/// The status and error of a merged cell, which are those of its worst shard.
fn outcome(cells: &[&CellFile]) -> (CellStatus, Option<Failure>) {
    let failed = cells.iter().position(|cell| cell.status.is_failure());
    let Some(worst) = failed.or(cells.iter().position(|cell| cell.status != CellStatus::Ok)) else {
        return (CellStatus::Ok, None);
    };
    let name = |failure: &Failure| Failure {
        message: format!("in shard {worst}/{}, {}", cells.len(), failure.message),
        ..failure.clone()
    };
    (cells[worst].status, cells[worst].error.as_ref().map(name))
}

/// The most requests in flight at once.
fn peak(mut changes: Vec<InFlightChange>) -> u64 {
    changes.sort_unstable();
    let mut in_flight: i64 = 0;
    let mut max_in_flight = 0;
    for change in changes {
        in_flight += i64::from(change.by);
        max_in_flight = max_in_flight.max(in_flight);
    }
    max_in_flight as u64
}
