//! Another host's GPUs, from the page of its DCGM exporter.

use crate::model::gpu::{DCGM, Device, GB, GpuReading, Inventory};
use crate::protocol::prometheus::{self, Series};
use std::collections::BTreeMap;

const MIB: f64 = (1 << 20) as f64;

/// DCGM's stand-ins for a missing value are the very largest integers of 32 and 64 bits.
fn is_blank(value: f64) -> bool {
    (f64::from(0x7FFF_FFF0)..=f64::from(i32::MAX)).contains(&value) || value >= 1.4e14
}

pub fn read(page: &str) -> (Inventory, Vec<GpuReading>) {
    let mut gpus = BTreeMap::<u32, Vec<Series>>::new();
    for series in prometheus::parse(page)
        .filter(|series| series.name.starts_with("DCGM_FI_") && !is_blank(series.value))
    {
        if let Some(index) = series.label("gpu").and_then(|index| index.parse().ok()) {
            gpus.entry(index).or_default().push(series);
        }
    }
    let mut inventory = Inventory { source: DCGM.to_owned(), ..Inventory::default() };
    let mut readings = Vec::new();
    for (index, all) in gpus {
        let value = |name: &str| {
            all.iter()
                .find(|series| series.name.strip_prefix("DCGM_FI_DEV_") == Some(name))
                .map(|series| series.value)
        };
        let label =
            |name: &str| all.iter().find_map(|series| series.label(name)).map(str::to_owned);
        let total = value("FB_USED")
            .zip(value("FB_FREE"))
            .map(|(used, free)| used + free + value("FB_RESERVED").unwrap_or(0.0));
        inventory.driver = label("DCGM_FI_DRIVER_VERSION").or(inventory.driver);
        inventory.devices.push(Device {
            index,
            name: label("modelName"),
            uuid: label("UUID"),
            vbios: label("DCGM_FI_DEV_VBIOS_VERSION"),
            memory_total_gb: total.map(|mib| mib * MIB / GB),
            system_memory: false,
        });
        readings.push(GpuReading {
            index,
            utilization: value("GPU_UTIL"),
            memory_used_gb: value("FB_USED").map(|mib| mib * MIB / GB),
            power_w: value("POWER_USAGE"),
            energy_j: value("TOTAL_ENERGY_CONSUMPTION").map(|millijoules| millijoules / 1e3),
            sm_clock_mhz: value("SM_CLOCK"),
            memory_clock_mhz: value("MEM_CLOCK"),
            temperature_c: value("GPU_TEMP"),
            throttle: value("CLOCKS_EVENT_REASONS")
                .or(value("CLOCK_THROTTLE_REASONS"))
                .map(|mask| mask as u64),
        });
    }
    (inventory, readings)
}
