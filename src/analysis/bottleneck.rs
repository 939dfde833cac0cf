//! Why a cell was slow, said only where the evidence supports it.

use super::slots::OVERSUBSCRIBED;
use crate::model::results::cell::CellResult;
use crate::model::results::engine::EngineReport;
use crate::model::results::verdict::{Doubt, Standing};
use crate::model::results::warning::{Bottleneck, Cause, Code};
use crate::model::text::percent;

/// Preemptions are put down to the KV cache only if this share of it was in use.
const KV_USAGE_THAT_PREEMPTS: f64 = 0.8;

/// The first cause that the evidence supports.
pub fn find(cell: &CellResult) -> Option<Bottleneck> {
    client(cell)
        .or_else(|| kv_cache(cell.server.metrics.as_ref()?))
        .or_else(|| throttling(cell))
        .or_else(|| slots(cell))
}

fn client(cell: &CellResult) -> Option<Bottleneck> {
    if cell.verdicts.standing != Standing::Aside(Doubt::ClientBound) {
        return None;
    }
    let message = if cell.client.pauses_s.is_empty() {
        "The client, not the server, is the limit."
    } else {
        "The client did not run for part of the time."
    };
    Some(Bottleneck { cause: Cause::Client, message: message.to_owned() })
}

fn kv_cache(metrics: &EngineReport) -> Option<Bottleneck> {
    let preemptions = metrics.preemptions.unwrap_or(0.0);
    let could_preempt = metrics.kv_usage.is_none_or(|usage| usage.max >= KV_USAGE_THAT_PREEMPTS);
    let has_a_queue = metrics.waiting.is_some_and(|waiting| waiting.mean >= 1.0);
    let effect = if preemptions > 0.0 && could_preempt {
        format!("the server preempted requests {preemptions} times")
    } else if metrics.kv_is_full() && has_a_queue {
        "requests wait for room in it".to_owned()
    } else {
        return None;
    };
    let peak = match metrics.kv_usage {
        Some(usage) => format!(" (up to {} in use)", percent(usage.max)),
        None => String::new(),
    };
    let message = format!(
        "The KV cache is full{peak}, and {effect}. Lower the concurrency or the lengths, or give \
         the cache more memory."
    );
    Some(Bottleneck { cause: Cause::KvCache, message })
}

fn throttling(cell: &CellResult) -> Option<Bottleneck> {
    if !cell.warns(Code::Throttled) {
        return None;
    }
    Some(Bottleneck { cause: Cause::Throttled, message: "The GPU is throttled.".to_owned() })
}

fn slots(cell: &CellResult) -> Option<Bottleneck> {
    let slots = cell.server.slot_limit?;
    let setting = cell.server.identity.kind.slots_setting();
    let latency = if cell.is_streamed() { "TTFT" } else { "E2E" };
    let message = format!(
        "Requests queue, and their {latency} shows it, because the server runs only {slots} at \
         once ({setting}).{}",
        slots_caveat(cell)
    );
    Some(Bottleneck { cause: Cause::Slots, message })
}

/// The slot limit that this cell's requests queued behind: the one that the server states, the
/// one that its streams show, or the one that its gauges show.
pub fn slot_limit(cell: &CellResult, by_streams: Option<u64>) -> Option<u64> {
    let metrics = cell.server.metrics.as_ref();
    let peak = cell.peak_in_flight?;
    if metrics.is_some_and(EngineReport::kv_is_full) || cell.figures.requests.ok == 0 {
        return None;
    }
    // An open loop may pass a limit for a moment without that mattering.
    let in_flight =
        if cell.settings.load.is_open() { cell.figures.mean_in_flight()? } else { peak as f64 };
    // Behind a balancer, one replica's word is less than what all of them run.
    if let Some(stated) = cell.server.identity.slots
        && stated >= cell.server.most_streams
    {
        return (in_flight > stated as f64).then_some(stated);
    }
    // Requests that failed were in flight without waiting for a slot.
    if matches!(cell.verdicts.standing, Standing::Refused | Standing::Aside(Doubt::ServerStopped)) {
        return None;
    }
    let by_gauges =
        if cell.is_streamed() { None } else { metrics.and_then(|metrics| metrics.full_batch) };
    let inferred = by_streams.or(by_gauges)?;
    (in_flight > OVERSUBSCRIBED * inferred as f64).then_some(inferred)
}

/// A sentence to follow one about a limit, if only the streams showed that limit.
pub fn slots_caveat(cell: &CellResult) -> &'static str {
    if cell.server.identity.slots.is_none() && cell.server.metrics.is_none() {
        " A full KV cache can look the same; the server's metrics would tell."
    } else {
        ""
    }
}
