//! Which GPUs are the server's, and where their readings come from.

use super::nvml::Driver;
use super::{FIRST_CONTACT, SAMPLE, dcgm, fetch_text, host};
use crate::error::{require, usage};
use crate::interrupt::Interrupt;
use crate::model::gpu::{Device, GpuReading, Inventory};
use crate::plan::units::Gpus;
use crate::transport::{Client, Endpoint};
use anyhow::Result;
use std::net::SocketAddr;
use std::sync::Arc;

enum Origin {
    Nvml(Box<Driver>),
    Dcgm(Arc<Endpoint>),
}

pub struct GpuSource {
    origin: Origin,
    pub inventory: Inventory,
}

/// The GPU with this index, or whose UUID starts like this.
fn index_of(devices: &[Device], name: &str) -> Option<u32> {
    let has_uuid = |device: &Device| {
        name.contains('-') && device.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(name))
    };
    devices
        .iter()
        .find(|device| device.index.to_string() == name || has_uuid(device))
        .map(|device| device.index)
}

impl GpuSource {
    pub fn dcgm(
        endpoint: Arc<Endpoint>,
        wanted: Option<&Gpus>,
        interrupt: &Interrupt,
    ) -> Result<Option<Self>> {
        let address = &endpoint.address;
        let client = Client::new(endpoint.clone(), interrupt.clone())?;
        let page = fetch_text(&client, &address.path, FIRST_CONTACT);
        let (inventory, _) = dcgm::read(&page.map_err(|failure| {
            usage!("--dcgm-url {address}: {failure}; check that the exporter is running")
        })?);
        require!(
            !inventory.devices.is_empty(),
            "--dcgm-url {address} shows no GPU; give the exporter's page, such as \
             host:9400/metrics"
        );
        Self { origin: Origin::Dcgm(endpoint), inventory }.select(wanted, |_, _| false)
    }

    /// An exporter that is not answering. Its GPUs are unknown, so all that it comes to show are read.
    pub fn silent_dcgm(endpoint: Arc<Endpoint>) -> Self {
        Self { origin: Origin::Dcgm(endpoint), inventory: Inventory::default() }
    }

    /// This host's GPUs, if it has any and the server at `peer` runs on it. Unless some are asked
    /// for, they are those on which a process of the server's `family` computes. If none can be
    /// seen, as in a container, they are those `visible` to it by CUDA_VISIBLE_DEVICES, or else
    /// those on which any process computes, or failing that all.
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
            "--gpus selects this host's GPUs, and the server is on another; give --dcgm-url as \
             well"
        );
        let driver = (is_here && wanted != Some(&Gpus::None)).then(Driver::load).flatten();
        require!(
            driver.is_some() || !named,
            "--gpus: NVIDIA's driver library cannot be loaded on this host; drop the flag, or \
             give --dcgm-url"
        );
        let Some(driver) = driver.filter(|_| named || !host::is_tunnel(peer.port())) else {
            return Ok(None);
        };
        let computes = |driver: &Driver, index, ours: bool| {
            driver.processes(index).iter().any(|id| !ours || family.contains(id))
        };
        let inventory = driver.inventory();
        let is_seen = inventory.devices.iter().any(|device| computes(&driver, device.index, true));
        let visible: Option<Vec<u32>> = visible.filter(|_| !is_seen).map(|names| {
            names.split(',').filter_map(|name| index_of(&inventory.devices, name.trim())).collect()
        });
        let in_use = |origin: &Origin, index| match &visible {
            Some(visible) => visible.contains(&index),
            None => matches!(origin, Origin::Nvml(driver) if computes(driver, index, is_seen)),
        };
        Self { inventory, origin: Origin::Nvml(Box::new(driver)) }.select(wanted, in_use)
    }

    fn select(
        mut self,
        wanted: Option<&Gpus>,
        in_use: impl Fn(&Origin, u32) -> bool,
    ) -> Result<Option<Self>> {
        let devices = &mut self.inventory.devices;
        let chosen: Vec<u32> = match wanted {
            None => devices
                .iter()
                .map(|device| device.index)
                .filter(|&index| in_use(&self.origin, index))
                .collect(),
            Some(Gpus::None) => return Ok(None),
            Some(Gpus::All) => Vec::new(),
            Some(Gpus::Some(names)) => {
                let index = |name: &String| {
                    index_of(devices, name).ok_or_else(|| {
                        usage!(
                            "--gpus: there is no GPU {name}; choose among the {} that nvidia-smi \
                             lists",
                            devices.len()
                        )
                    })
                };
                names.iter().map(index).collect::<Result<_>>()?
            }
        };
        devices.retain(|device| chosen.is_empty() || chosen.contains(&device.index));
        self.inventory.whole_host = wanted.is_none() && chosen.is_empty();
        Ok((!devices.is_empty()).then_some(self))
    }

    /// After a server has stopped: waits while its memory is still being given back.
    pub fn wait_until_free(&self) {
        let (Origin::Nvml(driver), mut before) = (&self.origin, f64::INFINITY) else { return };
        for _ in 0..120 {
            let used: f64 = self
                .inventory
                .devices
                .iter()
                .filter_map(|device| driver.read(device).memory_used_gb)
                .sum();
            if used > std::mem::replace(&mut before, used) - 0.1 {
                break;
            }
            std::thread::sleep(std::time::Duration::from_millis(500));
        }
    }

    /// A way to take readings on the calling thread.
    pub fn reader(&self, stop: &Interrupt) -> Result<Box<dyn Fn() -> Vec<GpuReading> + '_>> {
        let devices = &self.inventory.devices;
        Ok(match &self.origin {
            Origin::Nvml(driver) => {
                Box::new(move || devices.iter().map(|device| driver.read(device)).collect())
            }
            Origin::Dcgm(endpoint) => {
                let client = Client::new(endpoint.clone(), stop.clone())?;
                Box::new(move || {
                    let page = fetch_text(&client, &endpoint.address.path, SAMPLE);
                    let (_, mut readings) = dcgm::read(&page.unwrap_or_default());
                    if readings.is_empty() {
                        return devices
                            .iter()
                            .map(|device| GpuReading::blank(device.index))
                            .collect();
                    }
                    if !devices.is_empty() {
                        readings.retain(|reading| self.inventory.has(reading.index));
                    }
                    readings
                })
            }
        })
    }
}
