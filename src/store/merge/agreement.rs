//! What the shards of one run must have in common.

use crate::model::folder::{CellFile, RunFile};
use crate::model::workload::WorkloadFacts;
use serde_json::{Value, json};

/// Values to compare, each with its name for an error message.
type Named = [(&'static str, Value); 4];

/// Names the first difference between two shards' runs. None if they agree.
pub fn difference_of_runs(ours: &RunFile, theirs: &RunFile) -> Option<&'static str> {
    first_unequal(of_run(ours), of_run(theirs))
}

/// Names the first difference between two shards' parts of one cell. A part that never started is not
/// compared.
pub fn difference_of_cells(ours: &CellFile, theirs: &CellFile) -> Option<&'static str> {
    if ours.started_at.is_none() || theirs.started_at.is_none() {
        return None;
    }
    first_unequal(of_cell(ours), of_cell(theirs))
}

fn of_run(run: &RunFile) -> Named {
    [
        ("inferload's version", json!(run.version)),
        ("--start-at or --start-every", json!(run.timetable)),
        ("--salt", json!([run.salt, run.scenario_salts])),
        ("their settings", json!(run.cells)),
    ]
}

fn of_cell(cell: &CellFile) -> Named {
    // Each shard measures the cost of an image separately, so that cost may differ.
    let counting = WorkloadFacts { each_image: None, ..cell.workload.clone() };
    [
        ("their input files", json!(cell.workload.fingerprint)),
        ("the server", json!([cell.server.kind, cell.server.model, cell.fields])),
        ("how prompts were counted", json!(counting)),
        (
            "their settings",
            json!([cell.http, cell.streams_per_connection, cell.goals, cell.labels]),
        ),
    ]
}

fn first_unequal(ours: Named, theirs: Named) -> Option<&'static str> {
    for ((name, ours), (_, theirs)) in ours.into_iter().zip(theirs) {
        if ours != theirs {
            return Some(name);
        }
    }
    None
}
