//! GPUs and their readings, from any source. Each reading can be missing independently of the others.

use serde::{Deserialize, Serialize};

pub const GB: f64 = 1e9;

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
    /// Whether `devices` lists all the host's GPUs, because it is not known which GPUs the server uses.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub whole_host: bool,
}

impl Inventory {
    pub fn has(&self, index: u32) -> bool {
        self.devices.iter().any(|device| device.index == index)
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub index: u32,
    pub name: Option<String>,
    pub uuid: Option<String>,
    pub vbios: Option<String>,
    pub memory_total_gb: Option<f64>,
    /// The GPU shares the system's memory, so its memory figures are the whole system's.
    pub system_memory: bool,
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
}

impl GpuReading {
    /// The reading of a GPU that was queried and returned no values.
    pub fn blank(index: u32) -> Self {
        Self { index, ..Self::default() }
    }
}
