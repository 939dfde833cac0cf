//! Warnings that come from looking inside the server.

use crate::analysis::gpu::held_back;
use crate::model::metric::E2E;
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::Gauge;

pub fn other_traffic(cell: &CellResult) -> Option<String> {
    let metrics = cell
        .server
        .metrics
        .as_ref()
        .filter(|metrics| metrics.served_others() && cell.figures.replies.estimated == 0)?;
    let (theirs, ours) = (metrics.output_tokens?, metrics.client_output_tokens);
    Some(format!(
        "The server made {theirs:.0} tokens during the cell, and {ours} were ours. Someone else \
         is using it, which slows these figures: measure it when it is idle."
    ))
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
    let (theirs, ours) = (metrics.output_tokens?, metrics.client_output_tokens);
    (theirs + metrics.rounding < 0.98 * ours as f64).then(|| {
        format!(
            "We received {ours} tokens, and the server counted {theirs:.0}. Its /metrics may \
             cover only one of several replicas, and then so do the figures from it."
        )
    })
}

pub fn throttled(cell: &CellResult) -> Option<String> {
    let (gpu, (reason, share)) =
        cell.gpu.as_ref()?.devices.iter().find_map(|gpu| Some((gpu, held_back(gpu)?)))?;
    Some(format!(
        "GPU {} was throttled ({}) for {:.0}% of the time, so these figures may not repeat. Check \
         its cooling and power limit.",
        gpu.device.index,
        reason.replace('_', " "),
        share * 100.0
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
    /// Means over the other readings are as good with fewer than this missing.
    const TOO_MANY: f64 = 0.1;
    let missed = cell.gpu.as_ref()?.missed_share?;
    (missed >= TOO_MANY).then(|| {
        format!(
            "The exporter at --dcgm-url gave nothing for {:.0}% of the cell's readings, and the \
             GPU figures cover only the rest. Check that it is running.",
            missed * 100.0
        )
    })
}

pub fn gpus_idle(cell: &CellResult) -> Option<String> {
    let gpus = cell.gpu.as_ref()?;
    let idle: Vec<String> = gpus.idle.iter().map(u32::to_string).collect();
    (!idle.is_empty()).then(|| {
        format!(
            "The GPU figures include {} of {} that did no work (index {}), and may be another \
             program's. Name the server's with --gpus.",
            idle.len(),
            gpus.count,
            idle.join(", ")
        )
    })
}

pub fn drift(cell: &CellResult) -> Option<String> {
    let (steady, e2e) = cell
        .steady
        .as_ref()
        .zip(cell.figures.of(&E2E))
        .filter(|_| !cell.settings.load.is_open())?;
    let third = steady.duration_s / 3.0;
    let rate = |from: f64| {
        let bins = cell
            .detail
            .series
            .iter()
            .filter(|bin| (from..from + third - bin.duration_s).contains(&bin.start_s));
        Gauge::of(bins.map(|bin| bin.tokens_per_s)).map(|level| level.mean)
    };
    // A shorter third would show the waves of a closed loop, and not a trend.
    let (first, last) = rate(steady.start_s)
        .zip(rate(steady.start_s + 2.0 * third))
        .filter(|_| third >= (5.0 * e2e.mean / 1e3).max(10.0))?;
    ((last - first).abs() > 0.2 * first).then(|| {
        format!(
            "Throughput went from {first:.0} to {last:.0} tokens/s during the cell. The server \
             was still warming up, heating up or filling up: try a longer --warmup."
        )
    })
}
