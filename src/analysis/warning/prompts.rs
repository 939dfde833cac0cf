//! Warnings about prompts that were not as asked, and about the prefix cache.

use super::replies::some_replies;
use crate::model::results::cell::CellResult;
use crate::model::results::reuse::LossCause;
use crate::model::text::percent;
use crate::model::work::Cache;

/// The cache was missed if the server found less than this share of what was meant to be cached.
const LEAST_FOUND: f64 = 0.5;
/// The speed of prefill at a depth is of the prompt alone only if nearly all the context was found.
const LEAST_FOUND_AT_DEPTH: f64 = 0.8;

/// From this hit rate on, whole prompts were counted as cached. Only a last block is always computed.
const WHOLE_PROMPTS: f64 = 0.75;

const NOT_REPORTED: &str = "The server does not report cached tokens, so nothing shows that the \
                            cache was hit. On vLLM, add --enable-prompt-tokens-details.";

pub fn cache_hits(cell: &CellResult) -> Option<String> {
    if cell.workload.shares_prefixes {
        return None;
    }
    let which = match some_replies(cell.figures.replies.cache_hits, cell) {
        Some(replies) => replies,
        None if cell.figures.cache_hits_by_counters => "Requests".to_owned(),
        None => return None,
    };
    let share = cell.figures.cache_hit_rate?;
    let cause = if share >= WHOLE_PROMPTS {
        "With disaggregated serving, a decode worker counts the tokens from its prefill worker as cached, \
         and TTFT is correct: give the workers' metrics with --metrics-url. Otherwise --salt was used \
         before, and TTFT is too low."
    } else {
        "TTFT is therefore too low. Either --salt was used before, a gateway drops cache_salt, or the \
         template puts shared tools first."
    };
    Some(format!(
        "{which} had more cached tokens than the chat template explains ({} of all input). {cause}",
        percent(share)
    ))
}

pub fn cache_misses(cell: &CellResult) -> Option<String> {
    let Some(expected) = share_meant_to_be_cached(cell) else { return short_of_the_ideal(cell) };
    let Some(found) = cell.figures.cache_hit_rate else { return Some(NOT_REPORTED.to_owned()) };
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

fn short_of_the_ideal(cell: &CellResult) -> Option<String> {
    let ideal = cell.figures.ideal_cache_hit_rate?;
    let Some(found) = cell.figures.cache_hit_rate else {
        return cell.settings.work.has_long_sessions().then(|| NOT_REPORTED.to_owned());
    };
    let reuse = cell.prefix_cache.as_ref().filter(|reuse| reuse.falls_short)?;
    let reason = match reuse.cause {
        Some(LossCause::CacheSize) => {
            "The cache is too small: contexts are pushed out before their next turns. Run fewer \
             sessions, or give it more memory or offloading."
        }
        Some(LossCause::Routing) if cell.workload.session_headers.is_empty() => {
            "The routing is to blame: turns reach servers that have only an older turn of their \
             session. Use cache-aware routing, or give the router each session's id with \
             --session-header."
        }
        Some(LossCause::Routing) => {
            "The routing is to blame: turns reach servers that have only an older turn of their \
             session. Check that the router goes by the header of --session-header."
        }
        None => {
            "Why cannot be told from this cell: the cache may be off, too small or in large blocks, \
             or a router may scatter sessions. A lower load would mend only one that is too small."
        }
    };
    let [found, ideal] = [found, ideal].map(|share| share * 100.0);
    Some(format!("The cache hit rate is {found:.1}%, and could be {ideal:.1}%. {reason}"))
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
    if let Some((batch, mean)) = cell.settings.work.batch.zip(cell.figures.inputs_per_request())
        && mean < f64::from(batch)
    {
        return Some(format!(
            "Rows have fewer texts than --batch {batch}, so requests had {mean:.1} on average. \
             Lower --batch, or give longer lists."
        ));
    }
    if cell.workload.each_image.is_some_and(|cost| cost.input_tokens == Some(0.0)) {
        return Some(
            "Images added no tokens to a prompt, so the server or a gateway may be dropping them. \
             Check that the model takes images."
                .to_owned(),
        );
    }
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
