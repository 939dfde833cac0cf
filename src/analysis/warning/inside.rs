//! Warnings that come from the server's metrics and the GPU readings.

use crate::analysis::gpu::throttling_of;
use crate::model::results::cell::CellResult;
use crate::model::results::warning::Warning;

/// The server's count is too low if it is under this share of the tokens that the client received.
const MIN_COUNTED: f64 = 0.98;

/// If less than this share of the GPU readings is missing, the means of the other readings are good enough.
const TOO_MANY_MISSED: f64 = 0.1;

pub fn other_traffic(cell: &CellResult) -> Option<Warning> {
    let metrics = cell.server.metrics.as_ref()?;
    if !metrics.served_others() || cell.figures.replies.estimated > 0 {
        return None;
    }
    Some(Warning::OtherTraffic {
        server_tokens: metrics.output_tokens?.round() as u64,
        client_tokens: metrics.client_output_tokens,
    })
}

pub fn not_freed(cell: &CellResult) -> Option<Warning> {
    (cell.cancellation?.freed == Some(false)).then_some(Warning::NotFreed)
}

pub fn counters_differ(cell: &CellResult) -> Option<Warning> {
    let metrics = cell.server.metrics.as_ref()?;
    if metrics.counters_reset {
        return Some(Warning::CountersReset);
    }
    let (server_tokens, client_tokens) = (metrics.output_tokens?, metrics.client_output_tokens);
    let is_too_low = server_tokens + metrics.rounding < MIN_COUNTED * client_tokens as f64;
    is_too_low.then_some(Warning::CountersTooLow {
        server_tokens: server_tokens.round() as u64,
        client_tokens,
    })
}

pub fn throttled(cell: &CellResult) -> Option<Warning> {
    let mut gpus = cell.gpu.as_ref()?.devices.iter();
    let (gpu, throttling) = gpus.find_map(|gpu| Some((gpu, throttling_of(gpu)?)))?;
    Some(Warning::Throttled {
        gpu: gpu.device.index,
        reason: throttling.reason,
        share_of_time: throttling.share,
    })
}

pub fn gpu_lost(cell: &CellResult) -> Option<Warning> {
    let index = cell.gpu.as_ref()?.devices.iter().find(|gpu| gpu.lost)?.device.index;
    Some(Warning::GpuLost { gpu: index })
}

pub fn gpus_unread(cell: &CellResult) -> Option<Warning> {
    let missed = cell.gpu.as_ref()?.missed_share?;
    (missed >= TOO_MANY_MISSED).then_some(Warning::GpusUnread { share_of_readings: missed })
}

pub fn gpus_idle(cell: &CellResult) -> Option<Warning> {
    let gpus = cell.gpu.as_ref()?;
    if gpus.idle.is_empty() {
        return None;
    }
    Some(Warning::GpusIdle { idle: gpus.idle.clone(), total: gpus.count as u64 })
}
