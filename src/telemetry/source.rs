//! Which GPUs are the server's, and where their readings come from.

use super::fetch::{FIRST_CONTACT, SAMPLE, fetch_text};
use super::nvml::Driver;
use super::{dcgm, host};
use crate::error::{require, usage};
use crate::interrupt::Interrupt;
use crate::model::gpu::{Device, GpuReading, Inventory};
use crate::model::launch::VISIBLE_DEVICES;
use crate::plan::units::Gpus;
use crate::transport::{Client, Endpoint};
use anyhow::Result;
use itertools::Itertools;
use std::fmt;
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
    Nvml(&'static Driver),
    Dcgm(Arc<Endpoint>),
}

/// NVIDIA's library is installed, but it does not work. A run continues without GPU readings.
#[derive(Debug)]
pub struct BrokenDriver(String);

impl fmt::Display for BrokenDriver {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for BrokenDriver {}

pub struct GpuSource {
    origin: Origin,
    pub inventory: Inventory,
}

/// How much one reading includes.
#[derive(Clone, Copy, PartialEq)]
pub enum Depth {
    /// The gauges of the server's GPUs.
    Gauges,
    /// Also their error counters.
    Errors,
    /// Also the gauges and error counters of the host's other GPUs.
    WholeHost,
}

/// What is known about the processes of a server, for finding its GPUs.
pub struct Clues<'a> {
    /// Finds the ids of the server's processes on this host. The search is slow, and only local GPUs need it.
    pub processes: &'a dyn Fn() -> Vec<u32>,
    /// The CUDA_VISIBLE_DEVICES of a server that inferload started.
    pub visible: Option<String>,
    /// Whether the server is a copy. The plan then states how many GPUs the host must have.
    pub is_a_copy: bool,
}

impl GpuSource {
    /// The GPUs that a DCGM exporter shows.
    pub fn dcgm(
        endpoint: Arc<Endpoint>,
        wanted: Option<&Gpus>,
        clues: Option<&Clues>,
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
        let visible = clues.map(|clues| clues.visible_in(&inventory));
        Self { origin: Origin::Dcgm(endpoint), inventory }
            .select(wanted, visible.unwrap_or_default())
    }

    /// An exporter that is not answering. Its GPUs are unknown, so every GPU that it shows later is read.
    pub fn silent_dcgm(endpoint: Arc<Endpoint>) -> Self {
        Self { origin: Origin::Dcgm(endpoint), inventory: Inventory::default() }
    }

    /// This host's GPUs. None unless the host has GPUs and the server at `peer` runs on it. If the user names
    /// no GPUs, the result is the GPUs that the `clues` point to, or else all GPUs.
    pub fn local(
        peer: SocketAddr,
        wanted: Option<&Gpus>,
        clues: Option<&Clues>,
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
        let driver = Driver::get();
        require!(
            !named || !matches!(driver, Ok(None)),
            "--gpus: NVIDIA's driver library cannot be loaded on this host; remove the flag, or \
             give --dcgm-url"
        );
        if matches!(driver, Ok(None)) || (!named && host::is_tunnel(peer.port())) {
            return Ok(None);
        }
        let Some(driver) = driver.map_err(BrokenDriver)? else { return Ok(None) };
        let source = Self { inventory: driver.inventory.clone(), origin: Origin::Nvml(driver) };
        source.select(wanted, clues.map(|clues| in_use(driver, clues)).unwrap_or_default())
    }

    /// Keeps the `wanted` GPUs. The default is the GPUs `in_use`, or all GPUs if that list is empty.
    fn select(mut self, wanted: Option<&Gpus>, in_use: Vec<u32>) -> Result<Option<Self>> {
        let inventory = &mut self.inventory;
        inventory.on_host = Some(inventory.devices.len() + inventory.lost.len());
        let chosen = match wanted {
            None => in_use,
            Some(Gpus::None) => return Ok(None),
            Some(Gpus::All) => Vec::new(),
            Some(Gpus::Some(names)) => indices_of(inventory, names)?,
        };
        if !chosen.is_empty() {
            // A server may have been given a GPU that the driver no longer lists.
            let missing = chosen.iter().copied().filter(|&index| !inventory.has(index));
            inventory.lost = missing.chain(inventory.lost.clone()).sorted().dedup().collect();
            inventory.keep_only(|device| chosen.contains(&device.index));
        }
        if wanted.is_some() {
            inventory.others.clear();
        }
        if inventory.devices.is_empty() && inventory.lost.is_empty() {
            return Ok(None);
        }
        inventory.whole_host = wanted.is_none() && chosen.is_empty();
        Ok(Some(self))
    }

    /// Waits while the GPU memory of a stopped server is still being freed.
    pub fn wait_until_free(&self) {
        let Origin::Nvml(driver) = &self.origin else { return };
        let mut used_before = f64::INFINITY;
        for _ in 0..MAX_POLLS {
            let readings = self.inventory.devices.iter().map(|device| driver.read(device, false));
            let used: f64 = readings.filter_map(|reading| reading.memory_used_gb).sum();
            if used > used_before - MIN_FALL_GB {
                break;
            }
            used_before = used;
            std::thread::sleep(POLL_INTERVAL);
        }
    }

    /// Returns a function that takes readings on the calling thread.
    pub fn reader(&self, stop: &Interrupt) -> Result<Box<dyn Fn(Depth) -> Vec<GpuReading> + '_>> {
        Ok(match &self.origin {
            Origin::Nvml(driver) => Box::new(move |depth| {
                self.devices(depth)
                    .map(|device| driver.read(device, depth != Depth::Gauges))
                    .collect()
            }),
            Origin::Dcgm(endpoint) => {
                let client = Client::new(endpoint.clone(), stop.clone())?;
                Box::new(move |depth| self.read_exporter(&client, depth))
            }
        })
    }

    fn devices(&self, depth: Depth) -> impl Iterator<Item = &Device> {
        let others = if depth == Depth::WholeHost { &self.inventory.others[..] } else { &[] };
        self.inventory.devices.iter().chain(others)
    }

    /// A GPU that the exporter does not show gets a blank reading.
    fn read_exporter(&self, client: &Client, depth: Depth) -> Vec<GpuReading> {
        let page = fetch_text(client, &client.endpoint.address.path, SAMPLE).unwrap_or_default();
        let (_, mut readings) = dcgm::read(&page);
        for reading in &mut readings {
            reading.errors.take_if(|_| depth == Depth::Gauges);
        }
        if self.inventory.devices.is_empty() {
            return readings;
        }
        let reading_of = |device: &Device| {
            let shown = readings.iter().find(|reading| reading.index == device.index);
            shown.cloned().unwrap_or(GpuReading::blank(device.index))
        };
        self.devices(depth).map(reading_of).collect()
    }
}

/// Starts to watch this host's GPUs for errors. Call it before a server starts, because a fault can appear while
/// the model loads.
pub fn watch_local_gpus() {
    let _ = Driver::get();
}

/// The GPUs that the server most likely uses, from the best evidence that exists.
fn in_use(driver: &'static Driver, clues: &Clues) -> Vec<u32> {
    let inventory = &driver.inventory;
    let with_a_process = |is_wanted: &dyn Fn(&u32) -> bool| {
        let indices = inventory.devices.iter().map(|device| device.index);
        indices.filter(|&index| driver.processes(index).iter().any(is_wanted)).collect_vec()
    };

    // A server that inferload did not start may not share inferload's environment.
    let inherited = named_in(inventory, &std::env::var(VISIBLE_DEVICES).unwrap_or_default(), false);
    let busy = with_a_process(&|_| true);
    let processes = (clues.processes)();
    let candidates = [
        // In a container, the driver may give the host's process ids, which never match.
        with_a_process(&|id| processes.contains(id)),
        clues.visible_in(inventory),
        inherited.iter().copied().filter(|index| busy.contains(index)).collect(),
        busy,
        inherited,
    ];
    candidates.into_iter().find(|indices| !indices.is_empty()).unwrap_or_default()
}

/// The indices of the GPUs in a value of CUDA_VISIBLE_DEVICES. CUDA numbers only the GPUs that the process may
/// access. With `keeps_missing`, a number beyond those GPUs is kept as it is.
fn named_in(inventory: &Inventory, names: &str, keeps_missing: bool) -> Vec<u32> {
    let working = inventory.devices.iter().map(|device| device.index);
    let accessible = working.chain(inventory.lost.clone()).sorted().collect_vec();
    let index = |name: &str| match name.parse::<u32>() {
        Ok(number) => accessible.get(number as usize).copied().or(keeps_missing.then_some(number)),
        Err(_) => index_of(inventory, name),
    };
    names.split(',').filter_map(|name| index(name.trim())).collect()
}

impl Clues<'_> {
    fn visible_in(&self, inventory: &Inventory) -> Vec<u32> {
        named_in(inventory, self.visible.as_deref().unwrap_or_default(), self.is_a_copy)
    }
}

/// The GPUs that `--gpus` names.
fn indices_of(inventory: &Inventory, names: &[String]) -> Result<Vec<u32>> {
    let count = inventory.devices.len();
    let mut indices = Vec::new();
    for name in names {
        let Some(index) = index_of(inventory, name) else {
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
fn index_of(inventory: &Inventory, name: &str) -> Option<u32> {
    let has_uuid = |device: &Device| {
        name.contains('-') && device.uuid.as_ref().is_some_and(|uuid| uuid.starts_with(name))
    };
    let is_named = |device: &&Device| device.index.to_string() == name || has_uuid(device);
    let working = inventory.devices.iter().find(is_named).map(|device| device.index);
    working.or_else(|| inventory.lost.iter().copied().find(|index| index.to_string() == name))
}
