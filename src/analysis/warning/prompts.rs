//! Warnings about prompts that were not as asked, and about the prefix cache.

use super::replies::some_replies;
use crate::model::results::cell::CellResult;
use crate::model::text::percent;
use crate::model::work::Cache;

/// The cache was missed if the server found less than this share of what was meant to be cached.
const LEAST_FOUND: f64 = 0.5;
/// The speed of prefill at a depth is of the prompt alone only if nearly all the context was found.
const LEAST_FOUND_AT_DEPTH: f64 = 0.8;

pub fn cache_hits(cell: &CellResult) -> Option<String> {
    if cell.workload.shares_prefixes {
        return None;
    }
    let which = match some_replies(cell.figures.replies.cache_hits, cell) {
        Some(replies) => replies,
        None if cell.figures.cache_hits_by_counters => "Requests".to_owned(),
        None => return None,
    };
    Some(format!(
        "{which} found more than the chat template in the server's cache ({} of all input), so \
         TTFT is too low. Either --salt was used before, a gateway drops cache_salt, or the \
         template puts shared tools first.",
        percent(cell.figures.cache_hit_rate?)
    ))
}

pub fn cache_misses(cell: &CellResult) -> Option<String> {
    let expected = share_meant_to_be_cached(cell)?;
    let Some(found) = cell.figures.cache_hit_rate else {
        let message = "The server does not report cached tokens, so nothing shows that the cache \
                       was hit. On vLLM, add --enable-prompt-tokens-details.";
        return Some(message.to_owned());
    };
    let least = if cell.settings.work.depth > 0 { LEAST_FOUND_AT_DEPTH } else { LEAST_FOUND };
    let was_missed = found < least * expected;
    if !was_missed {
        return None;
    }
    Some(format!(
        "{} of the input was meant to be cached, and the server found {}. Its prefix cache is \
         off, too small, or in blocks longer than the prefix.",
        percent(expected),
        percent(found)
    ))
}

/// None if nothing was, or no request succeeded.
fn share_meant_to_be_cached(cell: &CellResult) -> Option<f64> {
    let work = &cell.settings.work;
    let mean_input = cell.figures.totals.input.checked_div(cell.figures.requests.ok)?;
    if work.cache == Cache::Warm {
        return Some(1.0);
    }
    let whole = (mean_input as u32).max(1);
    Some(f64::from(work.cached_start()?.of(whole)) / f64::from(whole))
}

pub fn input_length(cell: &CellResult) -> Option<String> {
    let which = some_replies(cell.figures.replies.off_length, cell)?;
    Some(format!(
        "{which} had a prompt that the server counted over 1% off the asked length; the figures \
         use its counts. If --tokenizer was given, it is not this model's."
    ))
}

pub fn rows_unsendable(cell: &CellResult) -> Option<String> {
    let reasons = cell.workload.unsendable();
    if reasons.is_empty() {
        return None;
    }
    Some(format!(
        "Rows of the trace were left out, so the load is lighter than recorded: {reasons}."
    ))
}
