//! Why a cell was slow, said only where the evidence supports it.

use crate::model::results::cell::CellResult;
use crate::model::results::verdict::{Doubt, Standing};
use crate::model::results::warning::{Bottleneck, Cause, Code};

/// The slot limit that this cell's requests queued behind: the one that the server states, the
/// one that its streams show, or the one that its gauges show.
pub fn slot_limit(cell: &CellResult, inferred: Option<u64>) -> Option<u64> {
    let (metrics, offered) = (cell.server.metrics.as_ref(), cell.peak_in_flight?);
    if metrics.is_some_and(|metrics| metrics.kv_is_full()) || cell.figures.requests.ok == 0 {
        return None;
    }
    let is_streamed = cell.is_streamed();
    let by_gauges = if is_streamed { None } else { metrics.and_then(|metrics| metrics.full_batch) };
    // An open loop may pass a limit for a moment without that mattering.
    let in_flight = cell
        .settings
        .load
        .closed_slots()
        .map_or_else(|| cell.figures.mean_in_flight(), |_| Some(offered as f64));
    // Behind a balancer, one replica's word is less than what all of them run.
    let stated = cell.server.identity.slots.filter(|&slots| slots >= cell.server.most_streams);
    // Requests that failed were in flight without waiting for a slot.
    let has_failures =
        matches!(cell.verdicts.standing, Standing::Refused | Standing::Aside(Doubt::ServerStopped));
    match stated {
        None if has_failures => None,
        Some(slots) => Some(slots).filter(|&slots| in_flight > Some(slots as f64)),
        None => inferred.or(by_gauges).filter(|&slots| in_flight > Some(1.1 * slots as f64)),
    }
}

pub fn find(cell: &CellResult) -> Option<Bottleneck> {
    let found = |cause, message: String| Some(Bottleneck { cause, message });
    if cell.verdicts.standing == Standing::Aside(Doubt::ClientBound) {
        let message = if cell.client.pauses_s.is_empty() {
            "The client, not the server, is the limit."
        } else {
            "The client did not run for part of the time."
        };
        return found(Cause::Client, message.to_owned());
    }
    if let Some(metrics) = &cell.server.metrics {
        let (preemptions, peak) =
            (metrics.preemptions.unwrap_or(0.0), metrics.kv_usage.map(|usage| usage.max));
        let peak =
            peak.map(|peak| format!(" (up to {:.0}% in use)", peak * 100.0)).unwrap_or_default();
        let remedy = "Lower the concurrency or the lengths, or give the cache more memory";
        if preemptions > 0.0 && metrics.kv_usage.is_none_or(|usage| usage.max >= 0.8) {
            return found(
                Cause::KvCache,
                format!(
                    "The KV cache is full{peak}, and the server preempted requests {preemptions} \
                     times. {remedy}."
                ),
            );
        }
        if metrics.kv_is_full() && metrics.waiting.is_some_and(|waiting| waiting.mean >= 1.0) {
            return found(
                Cause::KvCache,
                format!("The KV cache is full{peak}, and requests wait for room in it. {remedy}."),
            );
        }
    }
    if cell.warns(Code::Throttled) {
        return found(Cause::Throttled, "The GPU is throttled.".to_owned());
    }
    let (slots, setting) = (cell.server.slot_limit?, cell.server.identity.kind.slots_setting());
    let latency = if cell.is_streamed() { "TTFT" } else { "E2E" };
    found(
        Cause::Slots,
        format!(
            "Requests queue, and their {latency} shows it, because the server runs only {slots} at \
             once ({setting}).{}",
            slots_caveat(cell)
        ),
    )
}

/// A sentence to follow one about a limit, if only the streams showed that limit.
pub fn slots_caveat(cell: &CellResult) -> &'static str {
    if cell.server.identity.slots.is_none() && cell.server.metrics.is_none() {
        " A full KV cache can look the same; the server's metrics would tell."
    } else {
        ""
    }
}
