//! Which GPUs are the server's, and where their readings come from.

use super::fetch::{FIRST_CONTACT, SAMPLE, fetch_text};
use super::nvml::Driver;
use super::{dcgm, host};
use crate::error::{require, usage};
use crate::interrupt::Interrupt;
use crate::model::gpu::{Device, GpuReading, Inventory};
use crate::plan::units::Gpus;
use crate::transport::{Client, Endpoint};
use anyhow::Result;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

/// After a server has stopped, the GPU memory in use is read this often, at most `MAX_POLLS` times.
const POLL_INTERVAL: Duration = Duration::from_millis(500);
const MAX_POLLS: usize = 120;
/// Memory is still being freed while it falls by at least this much between two readings.
const MIN_FALL_GB: f64 = 0.1;

/// Where GPU readings come from: the local driver, or a DCGM exporter.
enum Origin {
    Nvml(Box<Driver>),
    Dcgm(Arc<Endpoint>),
}

pub struct GpuSource {
    origin: Origin,
    pub inventory: Inventory,
}

impl GpuSource {
    /// The GPUs that a DCGM exporter shows.
    pub fn dcgm(
        endpoint: Arc<Endpoint>,
        wanted: Option<&Gpus>,
        interrupt: &Interrupt,
    ) -> Result<Option<Self>> {
        let address = &endpoint.address;
        let client = Client::new(endpoint.clone(), interrupt.clone())?;
        let page = fetch_text(&client, &address.path, FIRST_CONTACT).map_err(|failure| {
            usage!("--dcgm-url {address}: {failure}; check that the exporter is running")
        })?;
        let (inventory, _) = dcgm::read(&page);
        require!(
            !inventory.devices.is_empty(),
            "--dcgm-url {address} shows no GPU; give the exporter's page, such as \
             host:9400/metrics"
        );
        Self { origin: Origin::Dcgm(endpoint), inventory }.select(wanted, Vec::new())
    }

    /// An exporter that is not answering. Its GPUs are unknown, so every GPU that it shows later is read.
    pub fn silent_dcgm(endpoint: Arc<Endpoint>) -> Self {
        Self { origin: Origin::Dcgm(endpoint), inventory: Inventory::default() }
    }

    /// This host's GPUs. None unless the host has GPUs and the server at `peer` runs on it. If the user names
    /// no GPUs, the result is the GPUs that [`in_use`] finds, or all GPUs if it finds none.
    pub fn local(
        peer: SocketAddr,
        wanted: Option<&Gpus>,
        family: &[u32],
        visible: Option<&str>,
    ) -> Result<Option<Self>> {
        let named = wanted.is_some_and(|wanted| *wanted != Gpus::None);
        let is_here = host::owns(peer);
        require!(
            is_here || !named,
            "--gpus selects this host's GPUs, but the server is on another host; give \
             --dcgm-url too"
        );
        if !is_here || wanted == Some(&Gpus::None) {
            return Ok(None);
        }
        let driver = Driver::load();
        require!(
            driver.is_some() || !named,
            "--gpus: NVIDIA's driver library cannot be loaded on this host; remove the flag, or \
             give --dcgm-url"
        );
        let Some(driver) = driver else { return Ok(None) };
        if !named && host::is_tunnel(peer.port()) {
            return Ok(None);
        }
        let inventory = driver.inventory();
        let in_use = match wanted {
            Some(_) => Vec::new(),
            None => in_use(&driver, &inventory.devices, family, visible),
        };
        Self { inventory, origin: Origin::Nvml(Box::new(driver)) }.select(wanted, in_use)
    }

    /// Keeps the `wanted` GPUs. The default is the GPUs `in_use`, or all GPUs if that list is empty.
    fn select(mut self, wanted: Option<&Gpus>, in_use: Vec<u32>) -> Result<Option<Self>> {
        let devices = &mut self.inventory.devices;
        let chosen = match wanted {
            None => in_use,
            Some(Gpus::None) => return Ok(None),
            Some(Gpus::All) => Vec::new(),
            Some(Gpus::Some(names)) => indices_of(devices, names)?,
        };
        if !chosen.is_empty() {
            devices.retain(|device| chosen.contains(&device.index));
        }
        if devices.is_empty() {
            return Ok(None);
        }
        self.inventory.whole_host = wanted.is_none() && chosen.is_empty();
        Ok(Some(self))
    }

    /// Waits while the GPU memory of a stopped server is still being freed.
    pub fn wait_until_free(&self) {
        let Origin::Nvml(driver) = &self.origin else { return };
        let mut used_before = f64::INFINITY;
        for _ in 0..MAX_POLLS {
            let readings = self.inventory.devices.iter().map(|device| driver.read(device));
            let used: f64 = readings.filter_map(|reading| reading.memory_used_gb).sum();
            if used > used_before - MIN_FALL_GB {
                break;
            }
            used_before = used;
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Returns a function that takes readings on the calling thread.
    pub fn reader(&self, stop: &Interrupt) -> Result<Box<dyn Fn() -> Vec<GpuReading> + '_>> {
        let devices = &self.inventory.devices;
        Ok(match &self.origin {
            Origin::Nvml(driver) => {
                Box::new(move || devices.iter().map(|device| driver.read(device)).collect())
            }
            Origin::Dcgm(endpoint) => {
                let client = Client::new(endpoint.clone(), stop.clone())?;
                Box::new(move || self.read_exporter(&client))
            }
        })
    }

    /// If the exporter shows nothing, each GPU gets a blank reading.
    fn read_exporter(&self, client: &Client) -> Vec<GpuReading> {
        let devices = &self.inventory.devices;
        let page = fetch_text(client, &client.endpoint.address.path, SAMPLE).unwrap_or_default();
        let (_, mut readings) = dcgm::read(&page);
        if readings.is_empty() {
            return devices.iter().map(|device| GpuReading::blank(device.index)).collect();
        }
        if !devices.is_empty() {
            readings.retain(|reading| self.inventory.has(reading.index));
        }
        readings
    }
}

/// The GPUs that a process of the server's `family` uses. If no such process is visible, as in a container,
/// returns the GPUs in `visible`, which is the server's CUDA_VISIBLE_DEVICES. If that is not set, returns the
/// GPUs that any process uses.
fn in_use(driver: &Driver, devices: &[Device], family: &[u32], visible: Option<&str>) -> Vec<u32> {
    let indices = || devices.iter().map(|device| device.index);
    let has_family = |&index: &u32| driver.processes(index).iter().any(|id| family.contains(id));
    let of_family: Vec<u32> = indices().filter(has_family).collect();
    if !of_family.is_empty() {
        return of_family;
    }
    match visible {
        Some(names) => names.split(',').filter_map(|name| index_of(devices, name.trim())).collect(),
        None => indices().filter(|&index| !driver.processes(index).is_empty()).collect(),
    }
}

/// The GPUs that `--gpus` names.
fn indices_of(devices: &[Device], names: &[String]) -> Result<Vec<u32>> {
    let count = devices.len();
    let mut indices = Vec::new();
    for name in names {
        let Some(index) = index_of(devices, name) else {
            return Err(usage!(
                "--gpus: there is no GPU {name}; choose from the {count} GPUs that nvidia-smi \
                 lists"
            ));
        };
        indices.push(index);
    }
    Ok(indices)
}

/// The index of the GPU that `name` identifies. The name is an index or the start of a UUID.
fn index_of(devices: &[Device], name: &str) -> Option<u32> {
    let has_uuid = |device: &Device| {
        name.contains('-') && device.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(name))
    };
    devices
        .iter()
        .find(|device| device.index.to_string() == name || has_uuid(device))
        .map(|device| device.index)
}
