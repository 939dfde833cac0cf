//! GPU readings over the measured window.

use crate::model::gpu::{DCGM, Device, GpuReading, Inventory};
use crate::model::results::distribution::{Distribution, Gauge, ratio};
use crate::model::results::gpu::{DeviceReport, GpuReport};
use crate::model::sample::Sample;
use itertools::Itertools;
use std::collections::BTreeMap;
use std::ops::RangeInclusive;

/// The bits of NVML's throttle mask that slow a GPU down. The other bits, such as idle, do not indicate a
/// problem.
const THROTTLE_REASONS: [(u64, &str); 5] = [
    (0x4, POWER_CAP),
    (0x8, "hardware_slowdown"),
    (0x20, "software_thermal"),
    (0x40, "hardware_thermal"),
    (0x80, "power_brake"),
];
const POWER_CAP: &str = "power_cap";

/// A driver or a desktop uses less GPU memory than this, and a model uses more.
const EMPTY_GB: f64 = 1.0;
/// A GPU whose utilisation never reaches this percentage does no inference.
const IDLE_PERCENT: f64 = 5.0;

/// A GPU was throttled if at least this share of its readings had a throttle reason.
const THROTTLED_SHARE: f64 = 0.1;
/// A busy GPU is often at its power cap, so the cap counts only if it appears in this share of the readings.
const POWER_CAPPED_SHARE: f64 = 0.5;
/// The power cap also counts only if the mean clock is below this share of the highest clock.
const SLOWED_CLOCK: f64 = 0.9;

/// An energy counter's rate is extrapolated to a window of at most this multiple of the time that its
/// readings cover.
const MAX_EXTRAPOLATION: f64 = 3.0;

/// A value, and when it was read.
#[derive(Clone, Copy)]
struct Timed<T> {
    at_us: u64,
    value: T,
}

/// Why a GPU was throttled, and for what share of the time.
pub struct Throttling {
    pub reason: &'static str,
    pub share: f64,
}

/// `tokens` is the number of tokens that arrived within the window.
pub fn report(
    inventory: &Inventory,
    samples: &[Sample],
    window: &RangeInclusive<u64>,
    tokens: f64,
) -> GpuReport {
    // A blank sample from an exporter means only that the exporter did not answer. A blank sample from a
    // driver is evidence about the GPUs.
    let (missed, answered): (Vec<&Sample>, Vec<&Sample>) = samples
        .iter()
        .filter(|sample| window.contains(&sample.at_us) && !sample.gpus.is_empty())
        .partition(|sample| inventory.source == DCGM && is_blank(sample));
    let seconds = window.end().saturating_sub(*window.start()) as f64 / 1e6;
    let devices: Vec<DeviceReport> =
        inventory.devices.iter().map(|device| device_report(device, &answered, seconds)).collect();
    let total =
        |value: fn(&DeviceReport) -> Option<f64>| devices.iter().map(value).sum::<Option<f64>>();
    let readings = answered.iter().flat_map(|sample| &sample.gpus);
    let mut utilizations: Vec<f64> = readings.filter_map(|reading| reading.utilization).collect();
    let energy_j = total(|gpu| gpu.energy_j);
    let shares_memory = devices.iter().any(|gpu| gpu.device.system_memory);
    let knows_count = !inventory.whole_host || devices.len() == 1 || !answered.is_empty();
    let tokens_per_s_per_gpu = if tokens > 0.0 && knows_count {
        ratio(tokens, seconds * devices.len() as f64)
    } else {
        None
    };
    GpuReport {
        source: inventory.source.clone(),
        driver: inventory.driver.clone(),
        cuda: inventory.cuda.clone(),
        count: devices.len(),
        utilization: Distribution::of(&mut utilizations),
        memory_used_gb: total(|gpu| Some(gpu.memory_used_gb?.max)),
        memory_total_gb: total(|gpu| gpu.device.memory_total_gb),
        power_w: total(|gpu| Some(gpu.power_w?.mean)),
        energy_j,
        memory_kind: if shares_memory { "system" } else { "gpu" },
        joules_per_token: energy_j.and_then(|joules| ratio(joules, tokens)),
        tokens_per_s_per_gpu,
        missed_share: ratio(missed.len() as f64, (missed.len() + answered.len()) as f64),
        idle: if inventory.whole_host { idle_beside_busy(&devices) } else { Vec::new() },
        devices,
    }
}

/// Keeps only the GPUs that may belong to the server, and their readings. If the inventory lists the whole
/// host, GPUs that stayed empty and idle are removed. This is decided here, and not when the GPUs are first
/// listed, because an exporter's page can be older than the server.
pub fn retain_server_gpus(inventory: &mut Inventory, samples: &mut [Sample]) {
    if inventory.whole_host && !inventory.devices.iter().all(|gpu| is_unused(gpu, samples)) {
        inventory.devices.retain(|gpu| !is_unused(gpu, samples));
    }
    for sample in samples {
        sample.gpus.retain(|reading| inventory.has(reading.index));
    }
}

/// The first throttle reason that slowed the GPU enough to matter.
pub fn throttling_of(gpu: &DeviceReport) -> Option<Throttling> {
    let slowed = gpu.sm_clock_mhz.is_some_and(|clock| clock.mean < SLOWED_CLOCK * clock.max);
    for (&reason, &share) in &gpu.throttled {
        let matters = match reason {
            POWER_CAP => share >= POWER_CAPPED_SHARE && slowed,
            _ => share >= THROTTLED_SHARE,
        };
        if matters {
            return Some(Throttling { reason, share });
        }
    }
    None
}

fn is_blank(sample: &Sample) -> bool {
    sample.gpus.iter().all(|reading| *reading == GpuReading::blank(reading.index))
}

fn is_unused(device: &Device, samples: &[Sample]) -> bool {
    let readings = samples.iter().flat_map(|sample| &sample.gpus);
    let device_readings = readings.filter(|reading| reading.index == device.index);
    let memory = Gauge::of(device_readings.clone().filter_map(|reading| reading.memory_used_gb));
    let utilization = Gauge::of(device_readings.filter_map(|reading| reading.utilization));
    memory.is_some_and(|memory| memory.max < EMPTY_GB)
        && utilization.is_none_or(|utilization| utilization.max < IDLE_PERCENT)
}

fn idle_beside_busy(devices: &[DeviceReport]) -> Vec<u32> {
    let peak = |gpu: &DeviceReport| gpu.utilization.map(|utilization| utilization.max);
    if !devices.iter().any(|gpu| peak(gpu) >= Some(IDLE_PERCENT)) {
        return Vec::new();
    }
    let idle = devices.iter().filter(|gpu| peak(gpu).is_some_and(|peak| peak < IDLE_PERCENT));
    idle.map(|gpu| gpu.device.index).collect()
}

fn device_report(device: &Device, samples: &[&Sample], seconds: f64) -> DeviceReport {
    let mut readings = Vec::new();
    for sample in samples {
        let device_readings = sample.gpus.iter().filter(|reading| reading.index == device.index);
        readings.extend(device_readings.map(|value| Timed { at_us: sample.at_us, value }));
    }
    let gauge = |figure: fn(&GpuReading) -> Option<f64>| {
        Gauge::of(readings.iter().filter_map(|reading| figure(reading.value)))
    };
    let answers = |reading: &Timed<&GpuReading>| {
        reading.value.utilization.is_some() || reading.value.power_w.is_some()
    };
    let lost = readings.iter().any(answers) && !readings.last().is_some_and(answers);
    DeviceReport {
        device: device.clone(),
        utilization: gauge(|reading| reading.utilization),
        memory_used_gb: gauge(|reading| reading.memory_used_gb),
        power_w: gauge(|reading| reading.power_w),
        energy_j: if lost { None } else { energy(&readings, seconds) },
        sm_clock_mhz: gauge(|reading| reading.sm_clock_mhz),
        memory_clock_mhz: gauge(|reading| reading.memory_clock_mhz),
        temperature_c: gauge(|reading| reading.temperature_c),
        throttled: throttled_shares(&readings),
        lost,
    }
}

/// For each throttle reason that occurred, the share of the readings that had it.
fn throttled_shares(readings: &[Timed<&GpuReading>]) -> BTreeMap<&'static str, f64> {
    let masks: Vec<u64> = readings.iter().filter_map(|reading| reading.value.throttle).collect();
    let mut shares = BTreeMap::new();
    for (bit, reason) in THROTTLE_REASONS {
        let count = masks.iter().filter(|&mask| mask & bit != 0).count();
        if count > 0 {
            shares.insert(reason, count as f64 / masks.len() as f64);
        }
    }
    shares
}

/// The energy over the whole window, in joules. It is extrapolated from the counter's rate between its first
/// change and its last change. An exporter repeats a stale value for seconds, so the other readings are
/// ignored.
fn energy(readings: &[Timed<&GpuReading>], seconds: f64) -> Option<f64> {
    let joules: Vec<Timed<f64>> = readings
        .iter()
        .filter_map(|reading| Some(Timed { at_us: reading.at_us, value: reading.value.energy_j? }))
        .collect();
    let never_fell = joules.is_sorted_by(|before, after| before.value <= after.value);
    let mut moves = joules.iter().dedup_by(|before, after| before.value == after.value).skip(1);
    let first = moves.next()?;
    let last = moves.last()?;
    let covered = last.at_us.saturating_sub(first.at_us) as f64 / 1e6;
    if !never_fell || covered < seconds / MAX_EXTRAPOLATION {
        return None;
    }
    ratio((last.value - first.value) * seconds, covered)
}
