//! What the shards of one run must have in common.

use crate::model::folder::{CellFile, RunFile};
use crate::model::workload::WorkloadFacts;
use serde_json::{Value, json};

/// Values to compare, each with its name for an error message.
type Named = [(&'static str, Value); 4];

/// Names the first difference between two shards' runs. None if they agree.
pub fn difference_of_runs(first: &RunFile, second: &RunFile) -> Option<&'static str> {
    first_unequal(of_run(first), of_run(second))
}

/// Names the first difference between two shards' parts of one cell. A part that never started is not
/// compared.
pub fn difference_of_cells(first: &CellFile, second: &CellFile) -> Option<&'static str> {
    if first.started_at.is_none() || second.started_at.is_none() {
        return None;
    }
    first_unequal(of_cell(first), of_cell(second))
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

fn first_unequal(first: Named, second: Named) -> Option<&'static str> {
    for ((name, value), (_, other_value)) in first.into_iter().zip(second) {
        if value != other_value {
            return Some(name);
        }
    }
    None
}
