//! What the GPUs did during the measured window.

use super::distribution::{Distribution, Gauge};
use crate::model::gpu::Device;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Default, Serialize)]
pub struct GpuReport {
    pub source: String,
    pub driver: Option<String>,
    pub cuda: Option<String>,
    pub count: usize,
    /// Percent of time, pooled over the GPUs.
    pub utilization: Option<Distribution>,
    /// These are sums over the GPUs, and null unless every one gave the reading. Memory is the
    /// most in use, and power the mean.
    pub memory_used_gb: Option<f64>,
    pub memory_total_gb: Option<f64>,
    pub power_w: Option<f64>,
    pub energy_j: Option<f64>,
    /// `gpu`, or `system` where the GPU shares it.
    pub memory_kind: &'static str,
    pub joules_per_token: Option<f64>,
    pub tokens_per_s_per_gpu: Option<f64>,
    pub devices: Vec<DeviceReport>,
    /// The share of times that the exporter was asked and did not answer.
    pub missed_share: Option<f64>,
    /// Those that did no work while others did, and that nothing shows to be the server's.
    pub idle: Vec<u32>,
}

#[derive(Clone, Serialize)]
pub struct DeviceReport {
    #[serde(flatten)]
    pub device: Device,
    pub utilization: Option<Gauge>,
    pub memory_used_gb: Option<Gauge>,
    pub power_w: Option<Gauge>,
    pub energy_j: Option<f64>,
    pub sm_clock_mhz: Option<Gauge>,
    pub memory_clock_mhz: Option<Gauge>,
    pub temperature_c: Option<Gauge>,
    /// The share of readings that had each reason.
    pub throttled: BTreeMap<&'static str, f64>,
    /// It answered at first, and not at the end.
    pub lost: bool,
}
