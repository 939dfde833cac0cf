//! The checklist for accepting a node.

use super::health::{GpuCheck, GpuFault, GpuNotice, Health};
use super::soak::SoakChange;
use super::verdict::{Reason, Verdict};
use super::warning::{Affected, ThroughputChange};
use crate::model::counted::Counted;
use crate::model::gpu::Device;
use crate::stats::estimate::Estimate;
use schemars::JsonSchema;
use serde::Serialize;

/// A server's speed beside the equal servers that were measured at the same time.
#[derive(Clone, Copy, Serialize, JsonSchema)]
pub struct AmongOthers {
    /// The server's speed divided by the speed of the second fastest of the other servers.
    pub relative_speed: Estimate,
    /// Whether the server is fast enough not to be an outlier.
    pub matches: Verdict,
}

#[derive(Serialize, JsonSchema)]
pub struct Checklist {
    /// False if a check failed. None if a check that the run asked for gave no answer.
    pub passed: Option<bool>,
    pub checks: Vec<NodeCheck>,
    pub gpus: Vec<NodeGpu>,
}

#[derive(Clone)]
pub struct NodeCheck {
    pub topic: Topic,
    pub status: CheckStatus,
    pub evidence: Evidence,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Topic {
    ModelsStart,
    OutputIsCorrect,
    GpusAreHealthy,
    GpusMatch,
    SpeedIsStable,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum CheckStatus {
    Pass,
    Fail,
    /// The run tried the check, but a reading was missing or the measurement was too noisy.
    Inconclusive,
    /// The run had nothing for this check, such as a soak test.
    NotRequested,
}

/// Why a check has its status. A `case` names a cell by its labels and its load.
#[derive(Clone)]
pub enum Evidence {
    Served {
        servers: usize,
        requests: u64,
    },
    CellsFailed {
        cells: Affected,
        case: String,
        error: String,
    },
    RequestsFailed {
        case: String,
        requests: Affected,
    },
    Unfinished {
        cells: usize,
    },
    OutputCorrect {
        probes: u64,
    },
    OutputCorrupt {
        case: String,
    },
    OutputUnchecked {
        case: String,
    },
    NoOutputCheck,
    /// `unchecked` has the checks that had no reading, each with the GPUs that lack it.
    NoGpuFault {
        gpus: usize,
        on_host: usize,
        unchecked: Vec<(GpuCheck, Vec<u32>)>,
        has_mig: bool,
        /// Whether the GPUs could not be read for a part of the run.
        has_gaps: bool,
        notices: Vec<(Vec<u32>, GpuNotice)>,
    },
    /// Each kind of fault comes with the GPUs that have it.
    GpuFaults(Vec<(Vec<u32>, GpuFault)>),
    NoGpuReadings {
        error: Option<String>,
    },
    ServersMatch {
        servers: usize,
        slowest: String,
        relative_speed: Estimate,
    },
    Outliers(Vec<(String, Estimate)>),
    MatchUnknown {
        server: String,
        reason: Reason,
    },
    OneServer,
    Stable {
        seconds: f64,
    },
    Unstable {
        case: String,
        change: SoakChange,
        counted: Counted,
    },
    /// The server slowed down during a cell that is too short for a soak test.
    SlowedDown {
        case: String,
        change: ThroughputChange,
    },
    StabilityUnknown {
        case: String,
        reason: Reason,
    },
    NoSoak,
}

/// One GPU over all the cells of a run.
#[derive(Clone, Serialize, JsonSchema)]
pub struct NodeGpu {
    #[serde(flatten)]
    pub device: Device,
    pub driver: Option<String>,
    /// The lowest of the median SM clocks that the GPU had while it was busy.
    pub busy_clock_mhz: Option<f64>,
    pub max_temperature_c: Option<f64>,
    pub max_power_w: Option<f64>,
    /// The lowest speed of a copy of the server on this GPU, as a share of the other copies' speed.
    pub relative_speed: Option<f64>,
    /// Whether that copy was an outlier.
    pub is_outlier: bool,
    pub health: Health,
}

impl NodeGpu {
    /// The checks that had no reading, and that this kind of GPU should have. Only some GPUs have NVLink. A GPU
    /// that shares the system's memory, such as a GB10, has few sensors.
    pub fn lacks(&self) -> impl Iterator<Item = GpuCheck> {
        self.health.unchecked().filter(|check| match check {
            GpuCheck::Responds | GpuCheck::Clock | GpuCheck::Temperature => true,
            GpuCheck::Nvlink => self.device.nvlink,
            _ => !self.device.system_memory,
        })
    }

    pub fn status(&self) -> CheckStatus {
        if !self.health.faults.is_empty() {
            CheckStatus::Fail
        } else if self.lacks().next().is_some() {
            CheckStatus::Inconclusive
        } else {
            CheckStatus::Pass
        }
    }
}
