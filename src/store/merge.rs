//! Joining the folders of a run's shards into the folder of one run, record by record.

use super::lines::{self, LineWriter};
use super::{Folder, shards_in};
use crate::error::{require, usage};
use crate::model::account::Account;
use crate::model::failure::Failure;
use crate::model::folder::{CellFile, CellStatus, Planned, RunFile};
use crate::model::record::Record;
use crate::model::sample::Sample;
use anyhow::Result;
use serde_json::{Value, json};
use std::collections::HashMap;
use std::path::{Path, PathBuf};

/// Every shard of one run, in order.
pub struct Shards(Vec<ShardFolder>);

struct ShardFolder {
    folder: Folder,
    run: RunFile,
    cells: HashMap<String, CellFile>,
}

/// Opens each folder; or the shards inside it, if that is all that it holds.
pub fn open_all(paths: &[PathBuf]) -> Result<Vec<(Folder, RunFile)>> {
    let within = |path: &PathBuf| match shards_in(path) {
        shards if shards.is_empty() || path.join("run.json").exists() => vec![path.clone()],
        shards => shards,
    };
    paths.iter().flat_map(within).map(|path| Folder::open(&path)).collect()
}

impl Shards {
    /// Refuses anything but each shard of one run, once.
    pub fn new(opened: Vec<(Folder, RunFile)>) -> Result<Self> {
        let mut parts = Vec::new();
        for (folder, run) in opened {
            require!(
                run.shard.is_some(),
                "{} is a whole run, and others are shards; merge the shards by themselves first",
                folder.path.display()
            );
            let cells = folder.cells()?.into_iter().map(|cell| (cell.id.clone(), cell)).collect();
            parts.push(ShardFolder { folder, run, cells });
        }
        parts.sort_by_key(ShardFolder::index);
        for pair in parts.windows(2) {
            let [a, b] = [0, 1].map(|which| pair[which].folder.path.display());
            if let Some(what) = pair[0].difference(&pair[1]) {
                return Err(usage!(
                    "{a} and {b} are not shards of one run: they differ in {what}; run every \
                     shard with the same command, files and version"
                ));
            }
            require!(
                pair[0].index() != pair[1].index(),
                "{a} and {b} are the same shard; drop one"
            );
        }
        let count = parts[0].run.shard.map_or(0, |shard| shard.count);
        if let Some(missing) =
            (0..count).find(|&i| parts.get(i as usize).map(ShardFolder::index) != Some(i))
        {
            return Err(usage!(
                "shard {missing}/{count} is missing, and without it the figures would be wrong; \
                 give the folders of all {count} shards, or the folder that holds them"
            ));
        }
        parts.iter().try_for_each(ShardFolder::check_records)?;
        Ok(Self(parts))
    }

    /// The folder to merge into: one that holds only shards or an earlier merge of these, or a new one.
    pub fn destination(&self, path: Option<&Path>) -> Result<Folder> {
        let is_ours = |path: &&Path| match Folder::open(path) {
            Ok((_, run)) => {
                !run.shard_hosts.is_empty() && difference(&run, &self.0[0].run).is_none()
            }
            Err(_) => !path.join("run.json").exists() && !shards_in(path).is_empty(),
        };
        path.filter(is_ours)
            .map_or_else(|| Folder::create(path), |path| Ok(Folder { path: path.into() }))
    }

    /// Writes the run to `out`. Its `run.json` comes last, so a merge that is cut short is no run.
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
        out.write_json("run.json", &run).map(|()| run)
    }

    fn merge_cell(
        &self,
        Planned { id, cell: settings }: &Planned,
        out: &Folder,
    ) -> Result<CellFile> {
        let unreached =
            CellFile { id: id.clone(), settings: settings.clone(), ..CellFile::default() };
        let cells: Vec<&CellFile> =
            self.0.iter().map(|part| part.cells.get(id).unwrap_or(&unreached)).collect();
        let wall_us = |cell: &CellFile| cell.account.as_ref().map(|account| account.wall_us);
        // Each shard watched the same server, so one's samples are all of them. Only the shard
        // that ended last has the counters from after every request.
        let watcher =
            (0..cells.len()).max_by_key(|&i| (cells[i].gpus.is_some(), wall_us(cells[i])));
        let (watcher, last) = (watcher.unwrap_or(0), cells.iter().copied().map(wall_us).max());
        let (status, error) = outcome(&cells);
        let mut merged = CellFile {
            status,
            error,
            counters_whole: cells[watcher].counters_whole && Some(wall_us(cells[watcher])) == last,
            account: None,
            shard: None,
            records: 0,
            ..cells[watcher].clone()
        };
        // Without one shard's records, those of the others would pass for the whole load.
        let accounts = cells.iter().map(|cell| {
            cell.account
                .as_ref()
                .filter(|_| cell.started_at.is_some() && cell.status != CellStatus::Interrupted)
        });
        let Some(accounts) = accounts.collect::<Option<Vec<_>>>() else {
            return Ok(CellFile { started_at: None, ..merged });
        };
        out.write_cell(&merged)?;
        let (mut records, mut changes) = (LineWriter::create(out.requests_path(id))?, Vec::new());
        for part in &self.0 {
            lines::try_read(&part.folder.requests_path(id), |record: Record| {
                changes
                    .extend(record.sent_us.iter().flat_map(|&at| [(at, 1), (record.ended_us, -1)]));
                merged.records += 1;
                records.append(&record)
            })?;
        }
        let mut samples = LineWriter::create(out.samples_path(id))?;
        lines::try_read(&self.0[watcher].folder.samples_path(id), |sample: Sample| {
            samples.append(&sample)
        })?;
        records.flush().and_then(|()| samples.flush())?;
        merged.account = Some(Account {
            wall_us: last.flatten().unwrap_or(0),
            peak_in_flight: peak(changes),
            workers: accounts.iter().flat_map(|account| account.workers.clone()).collect(),
            support_cpu_us: accounts.iter().map(|account| account.support_cpu_us).sum(),
        });
        Ok(merged)
    }
}

impl ShardFolder {
    fn index(&self) -> u32 {
        self.run.shard.map_or(0, |shard| shard.index)
    }

    fn has_finished(&self) -> bool {
        let has_ended =
            |id| self.cells.get(id).is_some_and(|cell| cell.status != CellStatus::Interrupted);
        self.run.cells.iter().all(|cell| has_ended(&cell.id))
    }

    /// The first thing in which the two cannot be shards of one run.
    fn difference(&self, other: &Self) -> Option<&'static str> {
        let of_cell = |cell: &CellFile| {
            [
                ("their input files", json!(cell.workload.fingerprint)),
                ("the server", json!((&cell.server.kind, &cell.server.model, &cell.fields))),
                ("how prompts were counted", json!(cell.workload)),
                ("their settings", json!((cell.http, &cell.goals, &cell.labels))),
            ]
        };
        let count = |part: &Self| part.run.shard.map(|shard| shard.count);
        let both = self.cells.iter().filter_map(|(id, cell)| Some((cell, other.cells.get(id)?)));
        let mut measured =
            both.filter(|(ours, theirs)| ours.started_at.is_some() && theirs.started_at.is_some());
        (count(self) != count(other))
            .then_some("the number of shards")
            .or_else(|| difference(&self.run, &other.run))
            .or_else(|| {
                measured.find_map(|(ours, theirs)| first_unequal(of_cell(ours), of_cell(theirs)))
            })
    }

    fn check_records(&self) -> Result<()> {
        for cell in self.cells.values().filter(|cell| cell.account.is_some()) {
            let (path, mut found) = (self.folder.requests_path(&cell.id), 0);
            lines::read(&path, |_: Record| found += 1)?;
            let samples = self.folder.samples_path(&cell.id);
            require!(samples.exists(), "{} is missing; copy it again", samples.display());
            require!(
                found == cell.records,
                "{} has {found} records, and its shard wrote {}; copy it again",
                path.display(),
                cell.records
            );
        }
        Ok(())
    }
}

fn difference(ours: &RunFile, theirs: &RunFile) -> Option<&'static str> {
    let of_run = |run: &RunFile| {
        [
            ("inferload's version", json!(run.version)),
            ("--start-at or --start-every", json!(run.timetable)),
            ("--salt", json!((&run.salt, &run.scenario_salts))),
            ("their settings", json!(run.cells)),
        ]
    };
    first_unequal(of_run(ours), of_run(theirs))
}

type Named<const N: usize> = [(&'static str, Value); N];

fn first_unequal<const N: usize>(ours: Named<N>, theirs: Named<N>) -> Option<&'static str> {
    ours.into_iter().zip(theirs).find(|(ours, theirs)| ours != theirs).map(|((name, _), _)| name)
}

/// A cell is only as good as its worst shard.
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

/// The most requests in flight at once, given each send as 1 and each end as -1.
fn peak(mut changes: Vec<(u64, i8)>) -> u64 {
    changes.sort_unstable();
    let counts = changes.iter().scan(0, |count, &(_, change)| {
        *count += i64::from(change);
        Some(*count)
    });
    counts.max().unwrap_or(0).max(0) as u64
}
