//! GPU readings over the measured window.

use crate::model::gpu::{DCGM, Device, GpuReading, Inventory};
use crate::model::results::distribution::{Distribution, Gauge, ratio};
use crate::model::results::gpu::{DeviceReport, GpuReport};
use crate::model::sample::Sample;
use std::ops::RangeInclusive;

/// The reasons that slow a GPU down. The others, such as being idle, are no fault.
const THROTTLE_REASONS: [(u64, &str); 5] = [
    (0x4, POWER_CAP),
    (0x8, "hardware_slowdown"),
    (0x20, "software_thermal"),
    (0x40, "hardware_thermal"),
    (0x80, "power_brake"),
];
const POWER_CAP: &str = "power_cap";

/// A driver or a desktop holds less memory than this, and a model more.
const EMPTY_GB: f64 = 1.0;
/// A GPU whose utilisation never reaches this percentage does no inference.
const IDLE_PERCENT: f64 = 5.0;

/// Keeps only the GPUs that may be the server's, and their readings. Of a whole host's, those that
/// stayed empty and idle are not. That is judged here, and not when they are first listed, because
/// an exporter's page can be older than the server.
pub fn keep_the_servers(inventory: &mut Inventory, samples: &mut [Sample]) {
    let is_unused = |device: &Device| {
        let readings = samples.iter().flat_map(|sample| &sample.gpus);
        let own = || readings.clone().filter(|reading| reading.index == device.index);
        let memory = Gauge::of(own().filter_map(|reading| reading.memory_used_gb));
        let utilization = Gauge::of(own().filter_map(|reading| reading.utilization));
        memory.is_some_and(|memory| memory.max < EMPTY_GB)
            && utilization.is_none_or(|utilization| utilization.max < IDLE_PERCENT)
    };
    if inventory.whole_host && !inventory.devices.iter().all(is_unused) {
        inventory.devices.retain(|device| !is_unused(device));
    }
    for sample in samples {
        sample.gpus.retain(|reading| inventory.has(reading.index));
    }
}

fn idle_beside_busy(devices: &[DeviceReport]) -> Vec<u32> {
    let peak = |gpu: &DeviceReport| gpu.utilization.map(|utilization| utilization.max);
    if !devices.iter().any(|gpu| peak(gpu) >= Some(IDLE_PERCENT)) {
        return Vec::new();
    }
    let idle = devices.iter().filter(|gpu| peak(gpu).is_some_and(|peak| peak < IDLE_PERCENT));
    idle.map(|gpu| gpu.device.index).collect()
}

/// `tokens` are all those that arrived in the window.
pub fn report(
    inventory: &Inventory,
    samples: &[Sample],
    window: &RangeInclusive<u64>,
    tokens: f64,
) -> GpuReport {
    // An exporter that is silent says nothing about its GPUs, as a driver would.
    let is_missed = |sample: &&Sample| {
        inventory.source == DCGM
            && sample.gpus.iter().all(|reading| *reading == GpuReading::blank(reading.index))
    };
    let (missed, answered): (Vec<&Sample>, Vec<&Sample>) = samples
        .iter()
        .filter(|sample| window.contains(&sample.at_us) && !sample.gpus.is_empty())
        .partition(is_missed);
    let inside = || {
        answered.iter().flat_map(|sample| sample.gpus.iter().map(|reading| (sample.at_us, reading)))
    };
    let seconds = window.end().saturating_sub(*window.start()) as f64 / 1e6;
    let report = |device: &Device| {
        device_report(
            device,
            &inside().filter(|(_, reading)| reading.index == device.index).collect::<Vec<_>>(),
            seconds,
        )
    };
    let devices: Vec<DeviceReport> = inventory.devices.iter().map(report).collect();
    let total =
        |value: fn(&DeviceReport) -> Option<f64>| devices.iter().map(value).sum::<Option<f64>>();
    let energy_j = total(|gpu| gpu.energy_j);
    let knows_count = !inventory.whole_host || devices.len() == 1 || !answered.is_empty();
    GpuReport {
        source: inventory.source.clone(),
        driver: inventory.driver.clone(),
        cuda: inventory.cuda.clone(),
        count: devices.len(),
        utilization: Distribution::of(
            &mut inside().filter_map(|(_, reading)| reading.utilization).collect::<Vec<_>>(),
        ),
        memory_used_gb: total(|gpu| Some(gpu.memory_used_gb?.max)),
        memory_total_gb: total(|gpu| gpu.device.memory_total_gb),
        power_w: total(|gpu| Some(gpu.power_w?.mean)),
        energy_j,
        memory_kind: if devices.iter().any(|gpu| gpu.device.system_memory) {
            "system"
        } else {
            "gpu"
        },
        joules_per_token: energy_j.and_then(|joules| ratio(joules, tokens)),
        tokens_per_s_per_gpu: ratio(tokens, seconds * devices.len() as f64)
            .filter(|_| tokens > 0.0 && knows_count),
        missed_share: ratio(missed.len() as f64, (missed.len() + answered.len()) as f64),
        idle: if inventory.whole_host { idle_beside_busy(&devices) } else { Vec::new() },
        devices,
    }
}

fn device_report(device: &Device, readings: &[(u64, &GpuReading)], seconds: f64) -> DeviceReport {
    let level = |value: fn(&GpuReading) -> Option<f64>| {
        Gauge::of(readings.iter().filter_map(|(_, reading)| value(reading)))
    };
    let masks: Vec<u64> = readings.iter().filter_map(|(_, reading)| reading.throttle).collect();
    let share = |&(bit, name): &(u64, &'static str)| {
        Some((
            name,
            ratio(masks.iter().filter(|&mask| mask & bit != 0).count() as f64, masks.len() as f64)
                .filter(|&share| share > 0.0)?,
        ))
    };
    let answers =
        |(_, reading): &(u64, &GpuReading)| reading.utilization.or(reading.power_w).is_some();
    let lost = readings.iter().any(answers) && !readings.last().is_some_and(answers);
    DeviceReport {
        device: device.clone(),
        utilization: level(|reading| reading.utilization),
        memory_used_gb: level(|reading| reading.memory_used_gb),
        power_w: level(|reading| reading.power_w),
        energy_j: energy(readings, seconds).filter(|_| !lost),
        sm_clock_mhz: level(|reading| reading.sm_clock_mhz),
        memory_clock_mhz: level(|reading| reading.memory_clock_mhz),
        temperature_c: level(|reading| reading.temperature_c),
        throttled: THROTTLE_REASONS.iter().filter_map(share).collect(),
        lost,
    }
}

/// A reason that held it back, and for what share of the time. A busy GPU is often at its
/// power cap, so that counts only if it pulled the clock down.
pub fn held_back(gpu: &DeviceReport) -> Option<(&'static str, f64)> {
    let slowed = gpu.sm_clock_mhz.is_some_and(|clock| clock.mean < 0.9 * clock.max);
    gpu.throttled.iter().map(|(&reason, &share)| (reason, share)).find(|&(reason, share)| {
        if reason == POWER_CAP { share >= 0.5 && slowed } else { share >= 0.1 }
    })
}

/// The counter's rate between the first and last time that it was seen to move, over the whole
/// window. An exporter repeats a stale value for seconds, so its other readings mean nothing.
fn energy(readings: &[(u64, &GpuReading)], seconds: f64) -> Option<f64> {
    let values: Vec<(u64, f64)> =
        readings.iter().filter_map(|&(at, reading)| Some((at, reading.energy_j?))).collect();
    let mut moves = values.windows(2).filter(|pair| pair[1].1 != pair[0].1).map(|pair| pair[1]);
    let (first, last) = (moves.next()?, moves.next_back()?);
    let covered = last.0.saturating_sub(first.0) as f64 / 1e6;
    ratio((last.1 - first.1) * seconds, covered).filter(|_| {
        covered >= seconds / 3.0 && values.is_sorted_by(|before, after| before.1 <= after.1)
    })
}
