//! This host's GPUs, read through NVIDIA's driver library. The library is loaded only if it is installed.

use super::host;
use crate::model::gpu::{Device, GB, GpuReading, Inventory};
use nvml_wrapper::enum_wrappers::device::{Clock, TemperatureSensor};
use nvml_wrapper::error::NvmlError;
use nvml_wrapper::{Nvml, cuda_driver_version_major, cuda_driver_version_minor};

pub struct Driver(Nvml);

impl Driver {
    pub fn load() -> Option<Self> {
        Nvml::init().ok().map(Self)
    }

    pub fn inventory(&self) -> Inventory {
        let count = self.0.device_count().unwrap_or(0);
        Inventory {
            source: "nvml".to_owned(),
            driver: self.0.sys_driver_version().ok(),
            cuda: self.cuda_version(),
            devices: (0..count).filter_map(|index| self.device(index)).collect(),
            whole_host: false,
        }
    }

    fn cuda_version(&self) -> Option<String> {
        let version = self.0.sys_cuda_driver_version().ok()?;
        let major = cuda_driver_version_major(version);
        let minor = cuda_driver_version_minor(version);
        Some(format!("{major}.{minor}"))
    }

    fn device(&self, index: u32) -> Option<Device> {
        let gpu = self.0.device_by_index(index).ok()?;
        let name = gpu.name().ok();
        let memory = gpu.memory_info();
        // Some drivers report memory for a GB10, although it has no memory of its own.
        let system_memory = matches!(memory, Err(NvmlError::NotSupported))
            || name.as_ref().is_some_and(|name| name.contains("GB10"));
        let total = if system_memory {
            host::memory().map(|memory| memory.total)
        } else {
            memory.ok().map(|memory| memory.total)
        };
        Some(Device {
            index,
            name,
            uuid: gpu.uuid().ok(),
            vbios: gpu.vbios_version().ok(),
            memory_total_gb: total.map(|bytes| bytes as f64 / GB),
            system_memory,
        })
    }

    /// The processes that compute on a GPU. In a container their ids may be the host's.
    pub fn processes(&self, index: u32) -> Vec<u32> {
        let running = self.0.device_by_index(index).and_then(|gpu| gpu.running_compute_processes());
        running.into_iter().flatten().map(|process| process.pid).collect()
    }

    pub fn read(&self, device: &Device) -> GpuReading {
        let Ok(gpu) = self.0.device_by_index(device.index) else {
            return GpuReading::blank(device.index);
        };
        let used = if device.system_memory {
            host::memory().map(|memory| memory.total - memory.available)
        } else {
            gpu.memory_info().ok().map(|memory| memory.used)
        };
        GpuReading {
            index: device.index,
            utilization: gpu.utilization_rates().ok().map(|rates| rates.gpu.into()),
            memory_used_gb: used.map(|bytes| bytes as f64 / GB),
            power_w: gpu.power_usage().ok().map(|milliwatts| f64::from(milliwatts) / 1e3),
            energy_j: gpu
                .total_energy_consumption()
                .ok()
                .map(|millijoules| millijoules as f64 / 1e3),
            sm_clock_mhz: gpu.clock_info(Clock::SM).ok().map(f64::from),
            memory_clock_mhz: gpu.clock_info(Clock::Memory).ok().map(f64::from),
            temperature_c: gpu.temperature(TemperatureSensor::Gpu).ok().map(f64::from),
            throttle: gpu.current_throttle_reasons().ok().map(|reasons| reasons.bits()),
        }
    }
}
