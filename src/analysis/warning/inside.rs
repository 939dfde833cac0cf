//! Warnings that come from looking inside the server.

use crate::analysis::gpu::held_back;

use crate::model::results::cell::CellResult;

use crate::model::text::percent;
use itertools::Itertools;

/// The server's count is short if it is under this share of the tokens that we received.
const LEAST_COUNTED: f64 = 0.98;

/// Means over the other GPU readings are as good with less than this share missing.
const TOO_MANY_MISSED: f64 = 0.1;

pub fn other_traffic(cell: &CellResult) -> Option<String> {
    let metrics = cell.server.metrics.as_ref()?;
    if !metrics.served_others() || cell.figures.replies.estimated > 0 {
        return None;
    }
    let theirs = metrics.output_tokens?;
    let ours = metrics.client_output_tokens;
    Some(format!(
        "The server made {theirs:.0} tokens during the cell, and {ours} were ours. Someone else \
         is using it, which slows these figures: measure it when it is idle."
    ))
}

pub fn not_freed(cell: &CellResult) -> Option<String> {
    let message = "The server went on with requests that were hung up on, so it had more in hand than \
                   this load says. A proxy may not pass the close on: try the server directly.";
    (cell.cancellation?.freed == Some(false)).then(|| message.to_owned())
}

pub fn counters_differ(cell: &CellResult) -> Option<String> {
    let metrics = cell.server.metrics.as_ref()?;
    if metrics.counters_reset {
        return Some(
            "The server's counters went back during the cell: it restarted, or /metrics is \
             answered by several servers in turn. Figures from them may be off."
                .to_owned(),
        );
    }
    let theirs = metrics.output_tokens?;
    let ours = metrics.client_output_tokens;
    let is_short = theirs + metrics.rounding < LEAST_COUNTED * ours as f64;
    if !is_short {
        return None;
    }
    Some(format!(
        "We received {ours} tokens, and the server counted {theirs:.0}. Its /metrics may \
         cover only one of several replicas, and then so do the figures from it."
    ))
}

pub fn throttled(cell: &CellResult) -> Option<String> {
    let mut gpus = cell.gpu.as_ref()?.devices.iter();
    let (gpu, throttling) = gpus.find_map(|gpu| Some((gpu, held_back(gpu)?)))?;
    Some(format!(
        "GPU {} was throttled ({}) for {} of the time, so these figures may not repeat. Check \
         its cooling and power limit.",
        gpu.device.index,
        throttling.reason.replace('_', " "),
        percent(throttling.share)
    ))
}

pub fn gpu_lost(cell: &CellResult) -> Option<String> {
    let index = cell.gpu.as_ref()?.devices.iter().find(|gpu| gpu.lost)?.device.index;
    Some(format!(
        "GPU {index} stopped answering during the cell, and its figures cover only the time \
         before. Look for an Xid error in the kernel's log."
    ))
}

pub fn gpus_unread(cell: &CellResult) -> Option<String> {
    let missed = cell.gpu.as_ref()?.missed_share?;
    if missed < TOO_MANY_MISSED {
        return None;
    }
    Some(format!(
        "The exporter at --dcgm-url gave nothing for {} of the cell's readings, and the \
         GPU figures cover only the rest. Check that it is running.",
        percent(missed)
    ))
}

pub fn gpus_idle(cell: &CellResult) -> Option<String> {
    let gpus = cell.gpu.as_ref()?;
    if gpus.idle.is_empty() {
        return None;
    }
    Some(format!(
        "The GPU figures include {} of {} that did no work (index {}), and may be another \
         program's. Name the server's with --gpus.",
        gpus.idle.len(),
        gpus.count,
        gpus.idle.iter().join(", ")
    ))
}
