//! How many sessions fit in the server's prefix cache, and the cache size that follows from that.

use super::answer::Answer;
use super::finding::Fact;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;
use crate::model::results::reuse::{CacheFit, LossCause, Return, Reuse};

/// A cache size is accepted if it explains all the hits and misses except for this share.
const MAX_UNEXPLAINED: f64 = 0.2;

/// The cache size that the server reports is used if it is within this factor of the measured range.
const STATED_SIZE_TOLERANCE: f64 = 1.2;

pub struct CacheSize;

/// A level's number of sessions, its typical cell, and its prefix cache hits and misses.
struct Observed<'a> {
    sessions: u32,
    cell: &'a CellResult,
    reuse: &'a Reuse,
}

impl Answer for CacheSize {
    fn work_out(&self, results: &mut Results) {
        for curve in &mut results.curves {
            curve.cache_fit = fit(curve, &results.cells);
        }
    }

    fn of_curve<'a>(&self, curve: &'a Curve, cells: &'a [CellResult]) -> Vec<Fact<'a>> {
        let system_prompt_tokens =
            curve.any_cell(cells).workload.common_tokens.filter(|&tokens| tokens > 0);
        let reported_tokens = curve
            .any_cell(cells)
            .server
            .metrics
            .as_ref()
            .and_then(|metrics| metrics.kv_capacity_tokens);
        Vec::from_iter(curve.cache_fit.as_ref().map(|fit| Fact::CacheFit {
            fit,
            system_prompt_tokens,
            reported_tokens,
        }))
    }
}

fn fit(curve: &Curve, cells: &[CellResult]) -> Option<CacheFit> {
    let usable =
        curve.levels.iter().filter(|level| level.usable).map(|level| &cells[level.typical]);
    let levels: Vec<Observed> = usable
        .filter_map(|cell| {
            Some(Observed {
                sessions: cell.settings.load.session_slots()?,
                cell,
                reuse: cell.prefix_cache.as_ref()?,
            })
        })
        .collect();
    if levels.iter().any(|level| level.reuse.cause == Some(LossCause::Routing)) {
        return None;
    }
    let Some(first_short) = levels.iter().position(|level| level.reuse.falls_short) else {
        return lower_bound(levels.last().filter(|_| levels.len() > 1)?);
    };
    let short = &levels[first_short];
    // If the lowest level already misses the cache for an unknown cause, nothing shows that the cache works
    // at all.
    if first_short == 0 && short.reuse.cause.is_none() {
        return None;
    }
    let stated = short.cell.server.metrics.as_ref().and_then(|metrics| metrics.kv_capacity_tokens);
    let returns: Vec<Return> =
        levels.iter().flat_map(|level| &level.reuse.returns).copied().collect();
    let session_tokens = short.reuse.tokens_per_session.filter(|&tokens| tokens > 0.0)?;
    let common_tokens = f64::from(short.cell.workload.common_tokens.unwrap_or(0));
    let held_by = |level: &Observed| common_tokens + f64::from(level.sessions) * session_tokens;
    // If requests do not report their cached tokens, the size lies between the last level that fits and the
    // first level that does not.
    let by_levels = || (levels[..first_short].last().map_or(0.0, held_by), held_by(short));
    let (low, high) = if returns.is_empty() { by_levels() } else { size_between(&returns)? };
    let stated = stated
        .filter(|size| (low / STATED_SIZE_TOLERANCE..=high * STATED_SIZE_TOLERANCE).contains(size));
    let size = stated.unwrap_or((low * high).sqrt());
    (size > common_tokens).then(|| CacheFit {
        sessions: (((size - common_tokens) / session_tokens) as u64)
            .min(u64::from(short.sessions) - 1),
        cache_tokens: size,
        is_stated: stated.is_some(),
        cache_tokens_low: low.min(size),
        cache_tokens_high: Some(high.max(size)),
        tokens_per_session: session_tokens,
        evicts_at: Some(short.sessions),
    })
}

/// A lower bound on the cache size, for a curve on which the cache never fell short. Long pauses can keep the
/// hit rate high on a small cache, so the bound is never above the deepest observed hit.
fn lower_bound(top: &Observed) -> Option<CacheFit> {
    let session_tokens = top.reuse.tokens_per_session.filter(|&tokens| tokens > 0.0)?;
    let common_tokens = f64::from(top.cell.workload.common_tokens.unwrap_or(0));
    let found = top.reuse.returns.iter().filter(|it| it.found_any);
    let deepest = found.map(|it| it.depth).reduce(f64::max)?;
    let size = deepest.min(common_tokens + f64::from(top.sessions) * session_tokens);
    Some(CacheFit {
        sessions: (((size - common_tokens) / session_tokens).round() as u64).max(1),
        cache_tokens: size,
        is_stated: false,
        cache_tokens_low: size,
        cache_tokens_high: None,
        tokens_per_session: session_tokens,
        evicts_at: None,
    })
}

/// The range of cache sizes, in tokens, that contradicts the fewest returns. A hit means that the return's
/// depth is within the cache, and a miss means that it is beyond the cache. None if even the best size
/// contradicts too many returns.
fn size_between(returns: &[Return]) -> Option<(f64, f64)> {
    let mut returns = returns.to_vec();
    returns.sort_by(|a, b| a.depth.total_cmp(&b.depth));
    let mut contradictions = returns.iter().filter(|it| it.found_any).count();
    let mut best = (contradictions, 0.0, returns.first()?.depth);
    for (position, passed) in returns.iter().enumerate() {
        contradictions =
            contradictions + usize::from(passed.lost_many_tokens) - usize::from(passed.found_any);
        let next = returns.get(position + 1).unwrap_or(passed).depth;
        if contradictions < best.0 {
            best = (contradictions, passed.depth, next);
        } else if contradictions == best.0 {
            best.2 = next;
        }
    }
    let (contradictions, low, high) = best;
    // A partial hit lies exactly at the cache's limit. It contradicts every size once, so it is not counted.
    let at_the_edge = returns.iter().filter(|it| it.found_any && it.lost_many_tokens).count();
    let unexplained = contradictions.saturating_sub(at_the_edge) as f64;
    (unexplained <= MAX_UNEXPLAINED * returns.len() as f64).then_some((low, high))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::answers::results;
    use crate::model::work::Prompts;

    /// A level whose sessions have 1,000 tokens each. `keeps` says whether the cache still holds a session at
    /// a given position, counted from the most recently used.
    fn level(sessions: u32, keeps: fn(u32) -> bool) -> CellResult {
        let mut cell = CellResult::serving(sessions, 100.0);
        cell.settings.work.prompts = Prompts::Agents {
            shape: Default::default(),
            pace: Default::default(),
            filler: Default::default(),
        };
        cell.settings.load = cell.settings.work.load_for_sessions(cell.settings.load.clone());
        let comes_back = |position: u32| {
            let is_kept = keeps(position);
            let depth = 1000.0 * f64::from(if is_kept { position } else { position - 1 });
            Return { depth, found_any: is_kept, lost_many_tokens: !is_kept }
        };
        let returns: Vec<Return> = (1..=sessions).map(comes_back).collect();
        let falls_short = returns.iter().any(|it| it.lost_many_tokens);
        cell.prefix_cache = Some(Reuse {
            falls_short,
            tokens_per_session: Some(1000.0),
            returns,
            ..Reuse::default()
        });
        cell
    }

    fn fit_of(levels: [CellResult; 2]) -> Option<CacheFit> {
        results(levels.into()).curves.remove(0).cache_fit
    }

    #[test]
    fn the_size_is_where_hits_end_and_is_unknown_if_no_size_explains_them() {
        let fit =
            fit_of([8, 64].map(|sessions| level(sessions, |position| position <= 20))).unwrap();
        assert_eq!((fit.sessions, fit.cache_tokens, fit.evicts_at), (20, 20_000.0, Some(64)));
        let large_cache = fit_of([8, 64].map(|sessions| level(sessions, |_| true))).unwrap();
        assert_eq!((large_cache.sessions, large_cache.evicts_at), (64, None));
        assert!(fit_of([level(8, |_| true), level(64, |position| position % 2 == 1)]).is_none());
    }
}
