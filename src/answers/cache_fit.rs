//! How many sessions fit in the server's prefix cache, and how large that makes it.

use super::answer::Answer;
use super::finding::Fact;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;
use crate::model::results::reuse::{CacheFit, LossCause, Return, Reuse};

/// A size is believed if it explains all but this share of the hits and misses.
const MOST_UNEXPLAINED: f64 = 0.2;

/// A size whose ends are further apart than this factor is given with them. The server's own figure
/// is taken if it is no further than this from them.
const WIDE: f64 = 1.2;

pub struct CacheSize;

/// A level, and what became of its contexts.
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
        Vec::from_iter(
            curve.cache_fit.as_ref().map(|fit| Fact::CacheFit { fit, system_prompt_tokens }),
        )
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
        return at_least(levels.last().filter(|_| levels.len() > 1)?);
    };
    let short = &levels[first_short];
    // With nothing to say that it is too small, it takes a lighter load to show that the cache works.
    if first_short == 0 && short.reuse.cause.is_none() {
        return None;
    }
    let stated = short.cell.server.metrics.as_ref().and_then(|metrics| metrics.kv_capacity_tokens);
    let returns: Vec<Return> =
        levels.iter().flat_map(|level| &level.reuse.returns).copied().collect();
    let each = short.reuse.tokens_per_session.filter(|&tokens| tokens > 0.0)?;
    let common = f64::from(short.cell.workload.common_tokens.unwrap_or(0));
    let held_by = |level: &Observed| common + f64::from(level.sessions) * each;
    // Where requests do not tell what was cached, there are only the levels on either side.
    let by_levels = || (levels[..first_short].last().map_or(0.0, held_by), held_by(short));
    let (low, high) = if returns.is_empty() { by_levels() } else { size_between(&returns)? };
    let stated = stated.filter(|size| (low / WIDE..=high * WIDE).contains(size));
    let size = stated.unwrap_or((low * high).sqrt());
    (size > common).then(|| CacheFit {
        sessions: (((size - common) / each).round() as u64).min(u64::from(short.sessions) - 1),
        cache_tokens: size,
        is_stated: stated.is_some(),
        cache_tokens_low: low.min(size),
        cache_tokens_high: Some(high.max(size)),
        tokens_per_session: each,
        evicts_at: Some(short.sessions),
    })
}

/// Long pauses can hide a small cache from the hit rate, so a hit must have been seen that deep too.
fn at_least(top: &Observed) -> Option<CacheFit> {
    let each = top.reuse.tokens_per_session.filter(|&tokens| tokens > 0.0)?;
    let common = f64::from(top.cell.workload.common_tokens.unwrap_or(0));
    let found = top.reuse.returns.iter().filter(|it| it.found_any);
    let deepest = found.map(|it| it.depth).reduce(f64::max)?;
    let size = deepest.min(common + f64::from(top.sessions) * each);
    Some(CacheFit {
        sessions: (((size - common) / each).round() as u64).max(1),
        cache_tokens: size,
        is_stated: false,
        cache_tokens_low: size,
        cache_tokens_high: None,
        tokens_per_session: each,
        evicts_at: None,
    })
}

/// The sizes that go against the fewest returns: what was found lay within the cache, and what was
/// lost beyond it. None if even those go against too many.
fn size_between(returns: &[Return]) -> Option<(f64, f64)> {
    let mut returns = returns.to_vec();
    returns.sort_by(|a, b| a.depth.total_cmp(&b.depth));
    let mut against = returns.iter().filter(|it| it.found_any).count();
    let mut best = (against, 0.0, returns.first()?.depth);
    for (place, passed) in returns.iter().enumerate() {
        against = against + usize::from(passed.lost_much) - usize::from(passed.found_any);
        let next = returns.get(place + 1).unwrap_or(passed).depth;
        if against < best.0 {
            best = (against, passed.depth, next);
        } else if against == best.0 {
            best.2 = next;
        }
    }
    let (against, low, high) = best;
    // One that found a part of its context is at the very edge, and so a little against any size.
    let at_the_edge = returns.iter().filter(|it| it.found_any && it.lost_much).count();
    let unexplained = against.saturating_sub(at_the_edge) as f64;
    (unexplained <= MOST_UNEXPLAINED * returns.len() as f64).then_some((low, high))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::answers::results;
    use crate::model::work::Prompts;

    /// Sessions of 1,000 tokens come back behind some or all of the others, to a cache that `keeps` them.
    fn level(sessions: u32, keeps: fn(u32) -> bool) -> CellResult {
        let mut cell = CellResult::serving(sessions, 100.0);
        cell.settings.work.prompts = Prompts::Agents {
            shape: Default::default(),
            pace: Default::default(),
            filler: Default::default(),
        };
        cell.settings.load = cell.settings.work.load_for_sessions(cell.settings.load.clone());
        let comes_back = |place: u32| {
            let is_kept = keeps(place);
            let depth = 1000.0 * f64::from(if is_kept { place } else { place - 1 });
            Return { depth, found_any: is_kept, lost_much: !is_kept }
        };
        let returns: Vec<Return> = (1..=sessions).map(comes_back).collect();
        let falls_short = returns.iter().any(|it| it.lost_much);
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
    fn the_size_is_where_hits_end_and_is_not_told_where_no_size_explains_them() {
        let fit = fit_of([8, 64].map(|sessions| level(sessions, |place| place <= 20))).unwrap();
        assert_eq!((fit.sessions, fit.cache_tokens, fit.evicts_at), (20, 20_000.0, Some(64)));
        let roomy = fit_of([8, 64].map(|sessions| level(sessions, |_| true))).unwrap();
        assert_eq!((roomy.sessions, roomy.evicts_at), (64, None));
        assert!(fit_of([level(8, |_| true), level(64, |place| place % 2 == 1)]).is_none());
    }
}
