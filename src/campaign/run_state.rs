//! The state of a run that its threads share, and keeping the output folder in step with it.

use super::identity_check::IdentityCheck;
use crate::analysis::saved::analyse;
use crate::analysis::verdicts;
use crate::answers;
use crate::model::check::Check;
use crate::model::folder::{CellFile, RunFile};
use crate::model::gpu::Inventory;
use crate::model::output_check::OutputCheck;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::stability::SpeedChecks;
use crate::model::time::{Nanos, SECOND};
use crate::report::files;
use crate::store::Folder;
use crate::sys::clock;
use anyhow::Result;
use itertools::Itertools;
use std::collections::HashMap;
use std::path::PathBuf;

/// A run that goes this long between saves can afford another, and someone may be watching it.
const LONGEST_UNSAVED: Nanos = 300 * SECOND;

pub struct RunState {
    folder: Folder,
    file: RunFile,
    /// By id.
    cells: HashMap<String, EndedCell>,
    pub identity_check: IdentityCheck,
    /// The checks that failed, and where each is saved.
    pub refusals: Vec<(Check, PathBuf)>,
    /// How many cells have begun.
    begun: usize,
    /// By this process. From then on, no trouble is a reason to give the run up if it can go on.
    pub has_sent_load: bool,
    /// The number of the latest folder of a server.
    last_server: usize,
    /// By this process.
    servers_checked: usize,
    results_saved: Checkpoint,
    file_saved: Checkpoint,
}

struct EndedCell {
    /// Its place in the run's order.
    position: usize,
    result: CellResult,
}

/// When to save a file that is written whole and grows with the run. Saving it each time that it
/// has doubled costs twice its final size in all, where saving each addition would cost its square.
struct Checkpoint {
    entries: usize,
    at: Nanos,
}

impl RunState {
    /// `finished` are the cells that stand from before the run was resumed.
    pub fn open(folder: Folder, file: RunFile, finished: &[CellFile]) -> Result<Self> {
        // From here on, a kill leaves a folder that says what it was for.
        folder.write_json("run.json", &file)?;
        let mut cells = HashMap::new();
        for cell in finished {
            let result = analyse(&folder, cell, None)?;
            cells.insert(cell.id.clone(), EndedCell { position: cell.position, result });
        }
        Ok(Self {
            cells,
            identity_check: IdentityCheck::of(finished),
            refusals: Vec::new(),
            begun: finished.len(),
            has_sent_load: false,
            last_server: folder.last_server(),
            servers_checked: 0,
            results_saved: Checkpoint::new(finished.len()),
            file_saved: Checkpoint::new(0),
            folder,
            file,
        })
    }

    /// Makes a folder for one start or check of a server, numbered so that none is ever reused.
    pub fn new_server(&mut self, name: &str) -> Result<PathBuf> {
        self.last_server += 1;
        self.folder.new_server(self.last_server, name)
    }

    /// Records a server's checks in its folder, and what they found in `run.json`.
    pub fn add_server(
        &mut self,
        folder: PathBuf,
        checks: &[Check],
        gpus: Option<&Inventory>,
    ) -> Result<()> {
        let shown = Check::most_telling(checks);
        let path = folder.join("check.json");
        self.folder.write_json(&path, shown)?;
        if !shown.ok {
            self.refusals.push((shown.clone(), self.folder.path.join(path)));
        }
        self.file.servers.extend(checks.iter().map(|check| check.identity.clone()).dedup());
        if let Some(gpus) = gpus
            && !self.file.gpus.contains(gpus)
        {
            self.file.gpus.push(gpus.clone());
        }
        self.servers_checked += 1;
        if self.file_saved.is_due(self.servers_checked) {
            self.folder.write_json("run.json", &self.file)?;
            self.file_saved = Checkpoint::new(self.servers_checked);
        }
        Ok(())
    }

    pub fn find(&self, id: &str) -> Option<&CellResult> {
        self.cells.get(id).map(|cell| &cell.result)
    }

    pub fn ended(&self) -> impl Iterator<Item = &CellResult> {
        self.cells.values().map(|cell| &cell.result)
    }

    pub fn planned_cells(&self) -> usize {
        self.file.cells.len()
    }

    /// The place in the run's order of a cell that is about to begin. One that is measured again keeps its place.
    pub fn place_of(&mut self, id: &str) -> usize {
        if let Some(earlier) = self.cells.get(id) {
            return earlier.position;
        }
        self.begun += 1;
        self.begun - 1
    }

    pub fn add_cell(&mut self, file: &CellFile, result: CellResult) -> Result<()> {
        self.cells.insert(file.id.clone(), EndedCell { position: file.position, result });
        self.identity_check.add(file);
        self.has_sent_load |= file.started_at.is_some();
        // Only measuring takes long enough to be worth saving after.
        if file.account.is_some() && self.results_saved.is_due(self.cells.len()) {
            self.folder.write_json("results.json", &self.results())?;
            self.results_saved = Checkpoint::new(self.cells.len());
        }
        Ok(())
    }

    /// Adds to a cell that has ended what the speed checks found.
    pub fn add_speed_checks(&mut self, id: &str, checks: SpeedChecks) -> Result<()> {
        let Some(EndedCell { result, .. }) = self.cells.get_mut(id) else { return Ok(()) };
        result.speed_checks = Some(checks.clone());
        verdicts::conclude(result);
        self.folder.write_cell(&CellFile { speed_checks: Some(checks), ..self.folder.cell(id)? })
    }

    /// Adds to a cell that has ended what its output check found.
    pub fn add_output_check(&mut self, id: &str, check: &OutputCheck) -> Result<()> {
        let Some(EndedCell { result, .. }) = self.cells.get_mut(id) else { return Ok(()) };
        result.output_check = Some(check.clone());
        verdicts::conclude(result);
        self.has_sent_load |= check.probes > 0;
        self.folder
            .write_cell(&CellFile { output_check: Some(check.clone()), ..self.folder.cell(id)? })
    }

    pub fn remove_cell(&mut self, id: &str) -> Result<()> {
        self.cells.remove(id);
        self.folder.clear_cell(id)
    }

    /// In the order of [`Folder::cells`], so that `report` gives the same.
    fn results(&self) -> Results {
        let mut cells: Vec<_> = self.cells.values().collect();
        cells.sort_by_key(|cell| (cell.position, &cell.result.id));
        answers::results(cells.into_iter().map(|cell| cell.result.clone()).collect())
    }

    pub fn finish(&self) -> Result<Results> {
        let results = self.results();
        self.folder.write_json("run.json", &self.file)?;
        files::write(&self.folder, std::slice::from_ref(&self.folder), &self.file, &results)?;
        Ok(results)
    }
}

impl Checkpoint {
    fn new(entries: usize) -> Self {
        Self { entries, at: clock::now() }
    }

    fn is_due(&self, entries: usize) -> bool {
        entries >= 2 * self.entries || clock::now() - self.at >= LONGEST_UNSAVED
    }
}
