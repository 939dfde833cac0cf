//! Warnings about prompts that differ from the request, and about the prefix cache.

use super::replies::some_replies;
use crate::model::results::cell::CellResult;
use crate::model::results::warning::Warning;
use crate::model::work::Cache;

/// The cache missed if the server found less than this share of the tokens that should have been cached.
const MIN_FOUND: f64 = 0.5;
/// With `--depth`, the prefill speed covers only the new prompt if the server found at least this share of
/// the context.
const MIN_FOUND_AT_DEPTH: f64 = 0.8;

/// At this hit rate or higher, whole prompts were counted as cached. A server always computes the last block.
const WHOLE_PROMPTS: f64 = 0.75;

pub fn cache_hits(cell: &CellResult) -> Option<Warning> {
    if cell.workload.shares_prefixes {
        return None;
    }
    let replies = some_replies(cell.figures.replies.cache_hits, cell);
    if replies.is_none() && !cell.figures.cache_hits_by_counters {
        return None;
    }
    let hit_rate = cell.figures.cache_hit_rate?;
    Some(Warning::CacheHits { replies, hit_rate, are_whole_prompts: hit_rate >= WHOLE_PROMPTS })
}

pub fn cache_misses(cell: &CellResult) -> Option<Warning> {
    let Some(expected) = share_meant_to_be_cached(cell) else { return short_of_the_ideal(cell) };
    let Some(hit_rate) = cell.figures.cache_hit_rate else {
        return Some(Warning::CacheNotReported);
    };
    let min_share = if cell.settings.work.depth > 0 { MIN_FOUND_AT_DEPTH } else { MIN_FOUND };
    (hit_rate < min_share * expected).then_some(Warning::PrefixNotCached { expected, hit_rate })
}

fn short_of_the_ideal(cell: &CellResult) -> Option<Warning> {
    let ideal = cell.figures.ideal_cache_hit_rate?;
    let Some(found) = cell.figures.cache_hit_rate else {
        return cell.settings.work.has_long_sessions().then_some(Warning::CacheNotReported);
    };
    let reuse = cell.prefix_cache.as_ref().filter(|reuse| reuse.falls_short)?;
    Some(Warning::CacheBelowIdeal {
        ideal,
        hit_rate: found,
        cause: reuse.cause,
        sends_session_ids: !cell.workload.session_headers.is_empty(),
    })
}

/// The share of a prompt that should have been cached. None if nothing should be cached, or if no request
/// succeeded.
fn share_meant_to_be_cached(cell: &CellResult) -> Option<f64> {
    let work = &cell.settings.work;
    let mean_input = cell.figures.totals.input.checked_div(cell.figures.requests.ok)?;
    if work.cache == Cache::Warm {
        return Some(1.0);
    }
    let whole = (mean_input as u32).max(1);
    Some(f64::from(work.cached_start()?.of(whole)) / f64::from(whole))
}

pub fn input_length(cell: &CellResult) -> Option<Warning> {
    if let Some((batch, mean)) = cell.settings.work.batch.zip(cell.figures.inputs_per_request())
        && mean < f64::from(batch)
    {
        return Some(Warning::ShortBatches { batch, mean_texts: mean });
    }
    if cell.workload.each_image.is_some_and(|cost| cost.input_tokens == Some(0.0)) {
        return Some(Warning::ImagesIgnored);
    }
    some_replies(cell.figures.replies.off_length, cell).map(Warning::InputLength)
}

pub fn rows_unsendable(cell: &CellResult) -> Option<Warning> {
    let rows = &cell.workload.unsendable_rows;
    (!rows.is_empty()).then(|| Warning::RowsUnsendable(rows.clone()))
}
