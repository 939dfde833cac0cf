//! A request's time, split into waiting, prefill, decoding and stalls.

use super::stalls::{Stalls, Steps};
use super::timeline::{Delivery, RequestTiming, Timeline};
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::mean;
use crate::model::results::time_spent::TimeSpent;

/// If more than this share of the replies was held, the other replies may not be representative.
const MAX_HELD: f64 = 0.1;

/// The engine's counters are used only if at most this share of the requests were warm-up requests.
const MAX_WARM_UP: f64 = 0.1;

/// With at least this stall share and no full batch, a queue is assumed to be waiting for prefill.
const MUCH_PREFILL: f64 = 0.3;

/// None unless the replies were streamed without buffering.
pub fn of(
    cell: &CellResult,
    timeline: &Timeline,
    steps: &Steps,
    stalls: Option<Stalls>,
) -> Option<TimeSpent> {
    let held = timeline.finished().filter(|timing| timing.delivery == Delivery::Held).count();
    if held as f64 > MAX_HELD * timeline.finished().count() as f64 {
        return None;
    }
    let mean_ms = |seconds: &dyn Fn(&RequestTiming) -> f64| {
        Some(mean(timeline.finished().map(seconds))? * 1e3)
    };
    let first_token_ms = mean_ms(&|timing| timing.first - timing.sent)?;
    let decoding_ms = mean_ms(&|timing| timing.last - timing.first)?;
    if first_token_ms + decoding_ms <= 0.0 {
        return None;
    }
    let per_token = stalls.and_then(|stalls| stalls.seconds_per_prompt_token);
    let by_stalls = match per_token {
        _ if cell.peak_in_flight == Some(1) => Some(first_token_ms),
        Some(seconds) => mean_ms(&|timing| seconds * timing.fresh_input()),
        None => None,
    };
    let prefill_and_source = own_prefill(cell, timeline).or(by_stalls.map(|ms| (ms, "client")));
    let prefill_ms = prefill_and_source.map(|(ms, _)| ms.clamp(0.0, first_token_ms));
    let pace = stalls.and_then(pace_of_the_queue).unwrap_or(0.0);
    let ahead = mean_ms(&|timing| pace * steps.prompt_tokens_ahead_of(timing))?;
    let stalled_ms = stalls.map(|stalls| stalls.share * decoding_ms);
    Some(TimeSpent {
        first_token_ms,
        queue_ms: prefill_ms.map(|ms| first_token_ms - ms),
        prefill_ms,
        decoding_ms,
        clean_ms: stalled_ms.map(|ms| decoding_ms - ms),
        stalled_ms,
        prefill_source: prefill_and_source.map(|(_, source)| source),
        prompt_tokens_per_step: stalls.map(|stalls| stalls.prompt_tokens_per_step),
        others_prefill_ms: ahead,
    })
}

/// The seconds that each prompt token ahead of a request adds to its wait.
fn pace_of_the_queue(stalls: Stalls) -> Option<f64> {
    let seconds = stalls.seconds_per_prompt_token?;
    // A chunked prefill also waits for the decoding in each of its steps.
    let is_always_prefilling = stalls.share >= MUCH_PREFILL && !stalls.had_full_batch;
    Some(if is_always_prefilling { seconds / stalls.share } else { seconds })
}

/// The mean milliseconds from when the server scheduled a request until its first token, and the source of
/// the figure.
fn own_prefill(cell: &CellResult, timeline: &Timeline) -> Option<(f64, &'static str)> {
    if let Some(prefill) = cell.figures.phases.prefill_ms {
        return Some((prefill.mean, "server"));
    }
    // The counters include the warm-up, whose prompts may have been prefilled in a burst.
    let warm_up = timeline.timings.iter().filter(|timing| timing.is_warmup()).count();
    if warm_up as f64 > MAX_WARM_UP * timeline.timings.len() as f64 {
        return None;
    }
    let metrics = cell.server.metrics.as_ref().filter(|metrics| !metrics.served_others())?;
    Some((metrics.prefill_ms?, "counters"))
}
