//! `--resume`: which cells of a folder stand, and whether the plan and the server are still theirs.

use super::shelf::ScenarioInputs;
use crate::error::{require, usage};
use crate::input::Inputs;
use crate::interrupt::Interrupt;
use crate::model::cell::{Cell, Labels, fingerprint};
use crate::model::folder::{CellFile, CellStatus, Planned, RunFile};
use crate::model::group::group_by;
use crate::model::server::Identity;
use crate::plan::target::{Location, Target};
use crate::plan::{Plan, Scenario};
use crate::secret;
use crate::server::discovery;
use crate::server::session::Session;
use crate::store::Folder;
use anyhow::Result;
use std::collections::{HashMap, HashSet};

/// A hash of what shapes a cell's figures without being in its settings.
pub fn setup(plan: &Plan, scenario: &Scenario, target: &Target, inputs: &Inputs) -> String {
    let server = match &target.location {
        Location::Url(address) => address.to_string(),
        Location::Sim => String::new(),
        Location::Launch(launch) => secret::launch::public(launch, &plan.secrets).line(),
    };
    fingerprint(&(server, target.http, &scenario.labels, inputs.fingerprints()))
}

/// The id of the cell at the start of the search that would come to this one.
fn as_start(cell: &Cell) -> String {
    Cell { repeat: 0, load: cell.load.at_level(1.0), ..cell.clone() }.id()
}

/// The cells that need not be measured again.
pub fn finished(
    plan: &Plan,
    inputs: &[ScenarioInputs],
    folder: &Folder,
    retry_failed: bool,
) -> Result<Vec<CellFile>> {
    let mut planned = HashMap::new();
    for (scenario, inputs) in plan.scenarios.iter().zip(inputs) {
        for target in &scenario.targets {
            let is_search = scenario.search.is_some();
            let cells = scenario.cells_for(target);
            for same_files in group_by(&cells, |cell| cell.work.dataset()) {
                // The files of a scenario that is not selected were not read.
                let setup = scenario
                    .is_selected
                    .then(|| setup(plan, scenario, target, inputs.of(&same_files[0].work)));
                planned
                    .extend(same_files.iter().map(|cell| ((cell.id(), is_search), setup.clone())));
            }
        }
    }
    let mut cells = folder.cells()?;
    for cell in cells.iter().filter(|cell| cell.status == CellStatus::Ok) {
        let keys = [(cell.id.clone(), false), (as_start(&cell.settings), true)];
        let (found, id) = (keys.iter().find_map(|key| planned.get(key)), &cell.id);
        let remedy = "cells may only be added. Restore what run.json records, or choose another \
                      folder with --out";
        require!(
            found.is_some(),
            "--resume: the finished cell {id} is not in this plan, so a setting has changed; \
             {remedy}"
        );
        require!(
            found.is_some_and(|setup| setup.as_ref().is_none_or(|setup| *setup == cell.setup)),
            "--resume: the server, files or labels of the finished cell {id} have changed; \
             {remedy}"
        );
    }
    let is_selected =
        |cell: &CellFile| planned.get(&(cell.id.clone(), false)).is_none_or(Option::is_some);
    cells.retain(|cell| {
        !is_selected(cell)
            || cell.status == CellStatus::Ok
            || (cell.status != CellStatus::Interrupted && !retry_failed)
    });
    Ok(cells)
}

/// The `run.json` of a run that goes on from an earlier one.
pub fn continued(earlier: RunFile, now: RunFile, finished: &[CellFile]) -> RunFile {
    let mut cells = now.cells;
    let planned: HashSet<String> = cells.iter().map(|cell| cell.id.clone()).collect();
    for cell in finished.iter().filter(|cell| !planned.contains(&cell.id)) {
        cells.push(Planned { id: cell.id.clone(), cell: cell.settings.clone() });
    }
    let mut file = RunFile { cells, ..earlier };
    file.scenario_salts.extend(now.scenario_salts);
    file.resumed.push((now.started_at, now.salt));
    file
}

/// Gives finished cells the plan's goals, so that all of a curve is held to one SLO.
pub fn update_goals(plan: &Plan, folder: &Folder, finished: &mut [CellFile]) -> Result<()> {
    let mut goals = HashMap::new();
    for scenario in plan.selected() {
        goals.extend(scenario.all_cells().map(|cell| (cell.labels, &scenario.goals)));
    }
    for cell in finished {
        if let Some(&goals) = goals.get(&cell.settings.labels)
            && cell.goals != *goals
        {
            cell.goals = goals.clone();
            folder.write_cell(cell)?;
        }
    }
    Ok(())
}

/// What the check found for the successful cells so far, by their labels and the model asked for.
#[derive(Default)]
pub struct Precedents(HashMap<(Labels, Option<String>), Identity>);

impl Precedents {
    pub fn of(cells: &[CellFile]) -> Self {
        let mut precedents = Self::default();
        cells.iter().for_each(|cell| precedents.add(cell));
        precedents
    }

    fn key(cell: &Cell) -> (Labels, Option<String>) {
        (cell.labels.clone(), cell.work.model.clone())
    }

    pub fn add(&mut self, cell: &CellFile) {
        if cell.status == CellStatus::Ok {
            self.0.entry(Self::key(&cell.settings)).or_insert_with(|| cell.server.clone());
        }
    }

    /// Says how the server differs from that of the cell's forerunners, if it is seen to.
    pub fn change(&self, cell: &Cell, target: &Target, now: &Identity) -> Option<String> {
        let before = self.0.get(&Self::key(cell))?;
        // A server that is started by the same command may size these by the memory that is free.
        let limits_count = matches!(target.location, Location::Url(_));
        let facts = |server: &Identity| {
            let limit = |value: Option<u64>| Some(value?.to_string()).filter(|_| limits_count);
            let is_listed = !server.models.is_empty();
            [
                ("model", server.served_model().cloned()),
                ("kind", is_listed.then(|| server.kind.name().to_owned())),
                ("version", server.version.clone()),
                ("context", limit(server.context)),
                ("number of slots", limit(server.slots)),
            ]
        };
        let mut changes = Vec::new();
        for ((name, before), (_, now)) in facts(before).into_iter().zip(facts(now)) {
            if let (Some(before), Some(now)) = (before, now)
                && before != now
            {
                changes.push(format!("its {name} was {before} and is now {now}"));
            }
        }
        if changes.is_empty() {
            return None;
        }
        Some(format!("{} is not the server of the earlier cells: {}", now.url, changes.join("; ")))
    }
}

pub fn refusal(change: &str) -> anyhow::Error {
    usage!("--resume: {change}. Bring that server back, or choose another folder with --out")
}

/// Asks each running server that has both finished cells and cells to come what it is now. Every
/// cell is held to the same when its turn comes, but by then others may have been sent.
pub fn check_servers(plan: &Plan, finished: &[CellFile], interrupt: &Interrupt) -> Result<()> {
    let precedents = Precedents::of(finished);
    let done: HashSet<&String> = finished.iter().map(|cell| &cell.id).collect();
    // Only running a search shows whether it has cells to come.
    for scenario in plan.selected().filter(|scenario| scenario.search.is_none()) {
        for target in &scenario.targets {
            let mut cells = scenario.cells_for(target);
            cells.retain(|cell| {
                precedents.0.contains_key(&Precedents::key(cell)) && !done.contains(&cell.id())
            });
            if cells.is_empty() || !matches!(target.location, Location::Url(_)) {
                continue;
            }
            let session = Session::new(target, None, &plan.secrets, interrupt)?;
            for same_model in group_by(&cells, |cell| &cell.work.model) {
                let cell = same_model[0];
                // One that cannot be reached is left to the check, which may wait for it.
                let found =
                    discovery::identify(&session.client, target, cell.work.model.as_deref());
                if let Some(change) =
                    found.ok().and_then(|now| precedents.change(cell, target, &now))
                {
                    return Err(refusal(&change));
                }
            }
        }
    }
    Ok(())
}
