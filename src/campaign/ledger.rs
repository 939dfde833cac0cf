//! The state of a run that its threads share, and keeping the output folder in step with it.

use super::outputs;
use crate::analysis;
use crate::analysis::result::{CellResult, Results};
use crate::server::check::Check;
use crate::store::Folder;
use crate::store::format::{CellFile, RunFile};
use crate::telemetry::gpu::Inventory;
use anyhow::Result;
use std::path::PathBuf;

pub struct Ledger {
    pub folder: Folder,
    pub file: RunFile,
    cells: Vec<(usize, CellResult)>,
    /// The checks that failed, and where each is saved.
    pub refusals: Vec<(Check, PathBuf)>,
    /// How many cells have begun.
    pub begun: usize,
}

impl Ledger {
    pub fn new(folder: Folder, file: RunFile) -> Self {
        Self { folder, file, cells: Vec::new(), refusals: Vec::new(), begun: 0 }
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
        self.refusals.extend((!shown.ok).then(|| (shown.clone(), self.folder.path.join(path))));
        self.file.servers.extend(checks.iter().map(|check| check.identity.clone()));
        self.file.gpus.extend(gpus.filter(|gpus| !self.file.gpus.contains(gpus)).cloned());
        self.folder.write_json("run.json", &self.file)
    }

    /// Takes in a cell that was finished before this run was resumed.
    pub fn restore(&mut self, file: &CellFile) -> Result<()> {
        self.cells.push((file.position, outputs::analyse(&self.folder, file, None)?));
        self.begun += 1;
        Ok(())
    }

    pub fn find(&self, id: &str) -> Option<&CellResult> {
        self.cells.iter().map(|(_, cell)| cell).find(|cell| cell.id == id)
    }

    pub fn add_cell(&mut self, file: &CellFile, result: CellResult) -> Result<()> {
        let place = self.cells.partition_point(|(position, _)| *position <= file.position);
        self.cells.insert(place, (file.position, result));
        // Only measuring takes long enough to be worth saving after.
        if file.account.is_some() {
            self.folder.write_json("results.json", &self.results())?;
        }
        Ok(())
    }

    fn results(&self) -> Results {
        analysis::results(self.cells.iter().map(|(_, cell)| cell.clone()).collect())
    }

    pub fn finish(&self) -> Result<Results> {
        let results = self.results();
        self.folder.write_json("run.json", &self.file)?;
        outputs::write(&self.folder, &self.file, &results).map(|()| results)
    }
}
