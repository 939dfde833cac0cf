//! GPUs and their readings, wherever those come from. Any reading may be missing by itself.

use serde::{Deserialize, Serialize};

pub const GB: f64 = 1e9;

/// The source of readings that came from an exporter.
pub const DCGM: &str = "dcgm";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Inventory {
    /// `nvml` or `dcgm`.
    pub source: String,
    pub driver: Option<String>,
    /// The newest that the driver supports, which the server need not be using.
    pub cuda: Option<String>,
    pub devices: Vec<Device>,
    /// These are all the host's, because nothing said which of them are the server's.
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
    pub utilization: Option<f64>,
    pub memory_used_gb: Option<f64>,
    pub power_w: Option<f64>,
    /// A counter.
    pub energy_j: Option<f64>,
    pub sm_clock_mhz: Option<f64>,
    pub memory_clock_mhz: Option<f64>,
    pub temperature_c: Option<f64>,
    /// NVML's mask of reasons.
    pub throttle: Option<u64>,
}

impl GpuReading {
    /// Of a GPU that was asked, and gave nothing.
    pub fn blank(index: u32) -> Self {
        Self { index, ..Self::default() }
    }
}
