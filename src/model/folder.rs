//! The documents of an output folder, other than the records and the results made from them.

use super::account::Account;
use super::cell::{Cell, Labels};
use super::failure::{FailedTries, Failure, FailureKind};
use super::field::Fields;
use super::goals::Goals;
use super::gpu::Inventory;
use super::host::Host;
use super::launch::Started;
use super::output_check::OutputCheck;
use super::purpose::Purpose;
use super::record::is_default;
use super::server::{HttpVersion, Identity};
use super::shard::{Shard, Timetable};
use super::stability::SpeedChecks;
use super::tuning::TuningLog;
use super::workload::WorkloadFacts;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::cmp::Reverse;
use std::collections::BTreeMap;

/// The version of the folder's layout. Adding a field or a file does not change it.
pub const FORMAT: u32 = 1;

/// `run.json`: the command, the planned cells and the environment of a run.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct RunFile {
    pub format: u32,
    pub version: String,
    pub command: Vec<String>,
    /// The title that the user gave to the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub title: Option<String>,
    pub started_at: String,
    pub salt: String,
    /// The salt of each scenario that does not use the run's salt.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub scenario_salts: BTreeMap<String, String>,
    /// The time and the salt of each resumption. The salt is new each time, so that a restarted cell does not
    /// find its own earlier prompts in the server's cache.
    pub resumed: Vec<(String, String)>,
    pub cells: Vec<Planned>,
    pub servers: Vec<Identity>,
    pub labels: Labels,
    /// The machine that sent the load.
    pub host: Host,
    /// The servers' GPUs.
    pub gpus: Vec<Inventory>,
    pub timetable: Option<Timetable>,
    /// The shard that the folder holds. None if the folder holds the whole load.
    pub shard: Option<Shard>,
    /// Each shard's machine, if the folder was merged from shards.
    pub shard_hosts: Vec<Host>,
    /// Whether the folder was merged before every shard had measured all its cells.
    pub is_partial: bool,
    /// None unless `inferload tune` made the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tuning: Option<TuningLog>,
}

impl RunFile {
    /// A description of the hardware: the user's `hardware` label, or else the largest number of GPUs of each
    /// model that any server had. None if neither is known.
    pub fn hardware(&self) -> Option<String> {
        let mut kinds = Vec::new();
        for gpus in self.gpus.iter().sorted_by_key(|gpus| Reverse(gpus.devices.len())) {
            let Some(first) = gpus.devices.first() else { continue };
            let name = first.name.as_deref().unwrap_or("GPU");
            let memory =
                first.memory_total_gb.map(|gb| format!(" ({gb:.0} GB)")).unwrap_or_default();
            let driver =
                gpus.driver.as_ref().map(|it| format!(", driver {it}")).unwrap_or_default();
            kinds.push((name, format!("{} × {name}{memory}{driver}", gpus.devices.len())));
        }
        let seen = kinds.into_iter().unique_by(|(name, _)| *name).map(|(_, text)| text).join("; ");
        self.labels.get("hardware").cloned().or((!seen.is_empty()).then_some(seen))
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Planned {
    pub id: String,
    #[serde(flatten)]
    pub cell: Cell,
}

/// `cells/ID/cell.json`. The file is written when the cell starts, and again with the cell's outcome.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct CellFile {
    pub id: String,
    /// See `format1::REVISION`.
    pub revision: u32,
    /// The cell's index in the order of the run.
    pub position: usize,
    pub settings: Cell,
    pub server: Identity,
    /// The optional request fields that were sent.
    pub fields: Fields,
    /// The optional request fields that the server rejected.
    pub left_out: Fields,
    pub http: HttpVersion,
    /// The configured maximum number of streams per connection. None without HTTP/2.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub streams_per_connection: Option<u32>,
    pub workload: WorkloadFacts,
    pub gpus: Option<Inventory>,
    /// Why the GPUs could not be read when the cell started.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_error: Option<String>,
    /// The user's notes on the set-up. Unlike the labels in `settings`, these labels do not change the cell's
    /// id.
    pub labels: Labels,
    pub goals: Goals,
    pub launch: Option<Started>,
    /// A hash of the cell's server and input files. A resumed run must have the same hash.
    pub setup: String,
    /// Why the cell was measured. None if the cell ran for a fixed length, without the stop rule.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub purpose: Option<Purpose>,
    /// None if the server's speed was not checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speed_checks: Option<SpeedChecks>,
    /// None without `--check-outputs`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output_check: Option<OutputCheck>,
    /// The attempts that failed while the server's cache was warmed, and that were then retried successfully.
    #[serde(skip_serializing_if = "is_default")]
    pub cache_warming_failures: FailedTries,
    pub started_at: Option<String>,
    /// An upper bound on the time that the server took to drop the cancelled requests.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub freed_after_us: Option<u64>,
    /// Whether the cell's samples include the engine's counters from both before and after the cell.
    pub counters_whole: bool,
    pub status: CellStatus,
    pub error: Option<Failure>,
    /// None if the process was killed during the cell.
    pub account: Option<Account>,
    pub shard: Option<Shard>,
    /// The number of lines written to `requests.jsonl`. A merge uses this number to detect an incomplete
    /// copy.
    pub records: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum CellStatus {
    Ok,
    Failed,
    Oom,
    Skipped,
    #[default]
    Interrupted,
}

impl CellStatus {
    pub fn of_failure(failure: &Failure) -> Self {
        if failure.kind == FailureKind::OutOfMemory { Self::Oom } else { Self::Failed }
    }

    pub fn is_failure(self) -> bool {
        matches!(self, Self::Failed | Self::Oom)
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Ok => "ok",
            Self::Failed => "failed",
            Self::Oom => "oom",
            Self::Skipped => "skipped",
            Self::Interrupted => "interrupted",
        }
    }
}
