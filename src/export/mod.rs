//! `--export`: writing a cell's requests to a file instead of sending them.

mod rows;

use crate::error::{require, usage};
use crate::interrupt::Interrupt;
use crate::model::cell::Cell;
use crate::model::load::Load;
use crate::model::work::{ApiName, Work};
use crate::plan::inputs::InputCache;
use crate::plan::{Plan, Scenario};
use crate::progress::Progress;
use crate::server::checked::CheckedServer;
use crate::store::lines::LineWriter;
use crate::workload::class::Class;
use anyhow::{Result, anyhow, ensure};
use itertools::Itertools;
use std::path::Path;

/// Writes the requests to `path`. Returns the flags that replay the file.
pub fn run(
    plan: &Plan,
    path: &Path,
    interrupt: &Interrupt,
    progress: &dyn Progress,
) -> Result<String> {
    let Some((scenario, cell)) = only_cell(plan) else {
        return Err(usage!(
            "--export writes the requests of one cell; give one value for each list and one \
             --dataset, and choose a plan's scenario with --only"
        ));
    };
    require!(
        !cell.work.has_long_sessions(),
        "--export cannot write agent sessions or a synthetic history: each request repeats the \
         whole context, and its start time depends on the previous reply. To send the same \
         sessions again, use the same --seed"
    );
    require!(
        cell.work.api == ApiName::default()
            || cell.work.parts().map(|work| work.generation.thinking).all_equal(),
        "--export can write a thinking setting for each class only with --api chat; give all \
         classes the same setting"
    );
    require!(
        cell.work.cancel.is_none(),
        "--export does not write cancellations; give --cancel when you replay the file"
    );
    require!(
        !path.exists(),
        "--export {}: the file already exists, and inferload never overwrites it; choose \
         another name",
        path.display()
    );
    let inputs = InputCache::default().read(scenario, &|note| progress.notice(note))?;
    let mut checked_server =
        CheckedServer::new(&scenario.targets[0], None, &plan.secrets, interrupt)?;
    let workload = checked_server
        .prepare(cell, inputs.of(&cell.work), &plan.salt(), progress)?
        .map_err(|(_, failure)| anyhow!("{failure}"))?;
    for notice in workload.classes.iter().flat_map(Class::notices) {
        progress.notice(&notice);
    }
    let load = &workload.cell.load;
    require!(
        load.requests.is_some() || (load.is_open() && load.duration.is_some()),
        "--export needs the number of requests; give --requests"
    );
    let mut file = LineWriter::create(path.to_owned()).map_err(|error| {
        usage!("--export {}: {}; choose another path", path.display(), error.root_cause())
    })?;
    let written = rows::write(&workload, |row| {
        ensure!(!interrupt.is_raised(), "interrupted");
        file.append(&row)
    });
    if matches!(written, Ok(true)) {
        progress
            .notice("The headers of classes and rows are secret, and are not written to the file.");
    }
    if let Err(error) = written.and_then(|_| file.flush()) {
        // An incomplete file could be mistaken for the whole workload.
        let _ = std::fs::remove_file(path);
        return Err(error);
    }
    Ok(replay_flags(path, load, &cell.work))
}

/// The plan's only cell. None if the plan has several cells or a search.
fn only_cell(plan: &Plan) -> Option<(&Scenario, &Cell)> {
    let scenario = plan.selected().exactly_one().ok()?;
    match &scenario.cells[..] {
        [cell] if scenario.search.is_none() => Some((scenario, cell)),
        _ => None,
    }
}

fn replay_flags(path: &Path, load: &Load, work: &Work) -> String {
    let mut flags = if load.is_open() {
        format!("--trace {}", path.display())
    } else {
        format!("--dataset {} --in-order", path.display())
    };
    if let Some(streams) = load.concurrency() {
        flags += &format!(" -c {streams}");
    }
    if work.think_time.most.0 > 0 {
        flags += &format!(" --think-time {}", work.think_time);
    }
    if work.api != ApiName::default() {
        flags += &format!(" --api {}", work.api.name());
        if let Some(on) = work.parts().find_map(|work| work.generation.thinking) {
            flags += if on { " --thinking on" } else { " --thinking off" };
        }
    }
    flags
}
