//! GPUs and their readings, from any source. Each reading can be missing independently of the others.

use super::record::is_default;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

pub const GB: f64 = 1e9;
pub const GB_PER_GIB: f64 = (1u64 << 30) as f64 / GB;

/// The value of `Inventory::source` for readings from a DCGM exporter.
pub const DCGM: &str = "dcgm";

/// The monitored GPUs, their driver, and the source of their readings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inventory {
    /// `nvml` or `dcgm`.
    pub source: String,
    pub driver: Option<String>,
    /// The newest CUDA version that the driver supports. The server may use an older version.
    pub cuda: Option<String>,
    pub devices: Vec<Device>,
    /// The host's GPUs that the server does not use. Only their hardware errors matter. The list is empty if the user
    /// chose the GPUs.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub others: Vec<Device>,
    /// Whether `devices` lists all the host's GPUs, because it is not known which GPUs the server uses.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub whole_host: bool,
    /// The indices of the GPUs that the driver could not reach before the load. `devices` does not have them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub lost: Vec<u32>,
    /// The number of GPUs that the host has, including the GPUs that the server does not use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub on_host: Option<usize>,
}

impl Inventory {
    /// Moves the GPUs that are not the server's from `devices` to `others`.
    pub fn keep_only(&mut self, is_the_servers: impl Fn(&Device) -> bool) {
        self.others.extend(self.devices.extract_if(.., |device| !is_the_servers(device)));
    }

    pub fn has(&self, index: u32) -> bool {
        self.devices.iter().any(|device| device.index == index)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Device {
    pub index: u32,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub vbios: Option<String>,
    pub memory_total_gb: Option<f64>,
    /// The GPU shares the system's memory, so its memory figures are the whole system's.
    pub system_memory: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub serial: Option<String>,
    /// The highest SM clock that the GPU is built for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rated_clock_mhz: Option<f64>,
    /// The power limit that the driver enforces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub power_limit_w: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub default_power_limit_w: Option<f64>,
    /// Whether the GPU is split into MIG instances. Such a GPU does not report its utilisation.
    #[serde(skip_serializing_if = "is_default")]
    pub mig: bool,
    /// Whether the driver shows an active NVLink link.
    #[serde(skip_serializing_if = "is_default")]
    pub nvlink: bool,
    /// The error counters before the load. Any rise from these values is a new error.
    #[serde(skip_serializing_if = "is_default")]
    pub earlier_errors: Errors,
}

/// A GPU's error counters. A counter is None if the GPU or the exporter does not report it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Errors {
    /// The uncorrectable ECC errors since the driver was loaded.
    pub uncorrectable_ecc: Option<u64>,
    /// The rows of memory that were remapped because of uncorrectable errors.
    pub remapped_rows: Option<u64>,
    pub remap_pending: Option<bool>,
    pub remap_failed: Option<bool>,
    pub pcie_replays: Option<u64>,
    /// The replays and recoveries of all the GPU's NVLink links.
    pub nvlink_errors: Option<u64>,
    /// The driver gives each Xid code since inferload started. An exporter gives only the latest code.
    pub xids: Option<Vec<u64>>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct GpuReading {
    pub index: u32,
    /// The time in which the GPU was busy, in percent (0 to 100).
    pub utilization: Option<f64>,
    pub memory_used_gb: Option<f64>,
    pub power_w: Option<f64>,
    /// The cumulative energy counter, in joules.
    pub energy_j: Option<f64>,
    pub sm_clock_mhz: Option<f64>,
    pub memory_clock_mhz: Option<f64>,
    pub temperature_c: Option<f64>,
    /// NVML's bit mask of throttle reasons.
    pub throttle: Option<u64>,
    /// None in most readings, because the counters are slow to read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub errors: Option<Box<Errors>>,
    /// Whether the driver said that it can no longer reach the GPU.
    #[serde(skip_serializing_if = "is_default")]
    pub lost: bool,
}

impl GpuReading {
    /// The reading of a GPU that was queried and returned no values.
    pub fn blank(index: u32) -> Self {
        Self { index, ..Self::default() }
    }
}
