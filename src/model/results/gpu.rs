//! What the GPUs did during the measured window.

use super::distribution::{Distribution, Gauge};
use super::health::{GpuFault, Health};
use crate::model::gpu::Device;
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct GpuReport {
    pub source: String,
    pub driver: Option<String>,
    pub cuda: Option<String>,
    pub count: usize,
    /// The utilisation in percent of time, pooled over the GPUs.
    pub utilization: Option<Distribution>,
    /// The peak memory in use. This field and the next three are sums over the GPUs, and are None unless
    /// every GPU gave the reading. `power_w` is a mean over time.
    pub memory_used_gb: Option<f64>,
    pub memory_total_gb: Option<f64>,
    pub power_w: Option<f64>,
    pub energy_j: Option<f64>,
    /// `gpu`, or `system` if the GPU shares the system's memory.
    pub memory_kind: &'static str,
    pub joules_per_token: Option<f64>,
    pub tokens_per_s_per_gpu: Option<f64>,
    pub devices: Vec<DeviceReport>,
    /// The share of the queries that the DCGM exporter did not answer.
    pub missed_share: Option<f64>,
    /// The indices of the GPUs that were idle while other GPUs worked, and that are not known to be the
    /// server's.
    pub idle: Vec<u32>,
    /// The indices of the GPUs that the driver could not reach before the load.
    pub lost: Vec<u32>,
    /// The number of GPUs that the host has.
    #[serde(skip)]
    pub on_host: Option<usize>,
    /// The GPUs that the server does not use and that have hardware errors.
    #[serde(skip)]
    pub faulty_others: Vec<(Device, Vec<GpuFault>)>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct DeviceReport {
    #[serde(flatten)]
    pub device: Device,
    /// The time in which the GPU was busy, in percent (0 to 100).
    pub utilization: Option<Gauge>,
    pub memory_used_gb: Option<Gauge>,
    pub power_w: Option<Gauge>,
    pub energy_j: Option<f64>,
    pub sm_clock_mhz: Option<Gauge>,
    pub memory_clock_mhz: Option<Gauge>,
    pub temperature_c: Option<Gauge>,
    /// The share of the readings that had each throttle reason.
    pub throttled: BTreeMap<&'static str, f64>,
    /// Whether the GPU answered at first and had stopped answering by the end.
    pub lost: bool,
    /// The median SM clock in the GPU's slowest busy minute.
    pub busy_clock_mhz: Option<f64>,
    pub health: Health,
}

impl GpuReport {
    /// Each fault, after the index of its GPU.
    pub fn faults(&self) -> impl Iterator<Item = (u32, GpuFault)> {
        let lost = self.lost.iter().map(|&index| (index, GpuFault::LostBeforeTheLoad));
        let of_devices = self
            .devices
            .iter()
            .flat_map(|gpu| gpu.health.faults.iter().map(|&fault| (gpu.device.index, fault)));
        let of_others = self
            .faulty_others
            .iter()
            .flat_map(|(gpu, faults)| faults.iter().map(|&fault| (gpu.index, fault)));
        lost.chain(of_devices).chain(of_others)
    }
}
