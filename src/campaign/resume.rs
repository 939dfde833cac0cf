//! `--resume`: which cells of a folder stand, and whether the plan is still theirs.

use crate::error::require;
use crate::input::Inputs;
use crate::plan::cell::{Cell, fingerprint};
use crate::plan::target::{Location, Target};
use crate::plan::{Plan, Scenario};
use crate::store::Folder;
use crate::store::format::{CellFile, CellStatus};
use anyhow::Result;
use std::collections::HashMap;
use std::sync::Arc;

/// A hash of what shapes a cell's figures without being in its settings.
pub fn setup(plan: &Plan, scenario: &Scenario, target: &Target, inputs: &Inputs) -> String {
    let server = match &target.location {
        Location::Url(address) => address.to_string(),
        Location::Sim => String::new(),
        Location::Launch(launch) => launch.public(&plan.secrets).line(),
    };
    fingerprint(&(server, target.http, &scenario.labels, inputs.fingerprints()))
}

/// A cell as the start of the search that would come to it.
fn as_start(cell: &Cell, over_rate: bool) -> String {
    let mut cell = Cell { repeat: 0, ..cell.clone() };
    if over_rate {
        cell.load.rate = Some(1.0)
    } else {
        cell.load.concurrency = Some(1)
    }
    cell.id()
}

/// The cells that need not be measured again.
pub fn finished(
    plan: &Plan,
    inputs: &[Arc<Inputs>],
    folder: &Folder,
    retry_failed: bool,
) -> Result<Vec<CellFile>> {
    let mut planned = HashMap::new();
    for (scenario, inputs) in plan.scenarios.iter().zip(inputs) {
        for target in &scenario.targets {
            // The files of a scenario that is not selected were not read.
            let setup = scenario.is_selected.then(|| setup(plan, scenario, target, inputs));
            planned.extend(scenario.cells_for(target).iter().map(|cell| {
                ((cell.id(), scenario.search.map(|search| search.over_rate)), setup.clone())
            }));
        }
    }
    let mut cells = folder.cells()?;
    for cell in cells.iter().filter(|cell| cell.status == CellStatus::Ok) {
        let keys = [
            (cell.id.clone(), None),
            (as_start(&cell.settings, false), Some(false)),
            (as_start(&cell.settings, true), Some(true)),
        ];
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
        |cell: &CellFile| planned.get(&(cell.id.clone(), None)).is_none_or(Option::is_some);
    cells.retain(|cell| {
        !is_selected(cell)
            || cell.status == CellStatus::Ok
            || (cell.status != CellStatus::Interrupted && !retry_failed)
    });
    Ok(cells)
}
