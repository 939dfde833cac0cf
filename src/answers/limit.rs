//! The highest load that meets the SLO; or in an open loop without one, that is sustained.

use super::answer::Answer;
use super::curve::inconclusive;
use super::lone_cell::what_it_gives;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Bracket, Curve, Level};
use crate::model::results::reuse::LossCause;
use crate::model::results::verdict::{Doubt, Standing, Verdict};
use crate::model::results::warning::Cause;
use crate::model::text::percent;
use crate::stats::policy::WIDEST_BRACKET;
use itertools::Itertools;

/// The cache is to blame if what it lost adds this share to the prefill...
const MUCH_OF_PREFILL: f64 = 0.5;
/// ...but slow decoding is its own cause unless prefill takes this share of its time.
const MUCH_STALLED: f64 = 0.3;

pub struct HighestLoad;

impl Answer for HighestLoad {
    fn work_out(&self, results: &mut Results) {
        for curve in results.curves.iter_mut().filter(|curve| curve.was_measured()) {
            let cell = curve.any_cell(&results.cells);
            if cell.verdicts.slo.is_some() {
                find(curve, "meets the SLO", cell.is_of_a_search());
            } else if cell.settings.load.is_open() {
                find(curve, "is sustained", cell.is_of_a_search());
            }
        }
    }

    fn of_curve(&self, curve: &Curve, cells: &[CellResult]) -> Vec<String> {
        let limits = &curve.any_cell(cells).goals.slo;
        let goal = if !limits.is_empty() {
            format!("meets the SLO ({})", limits.iter().join(", "))
        } else if curve.levels.len() > 1 {
            "is sustained".to_owned()
        } else {
            return Vec::new();
        };
        let passing = curve.best_level().filter(|_| curve.levels.len() > 1);
        let gives =
            passing.and_then(|level| Some((&level.name, what_it_gives(&cells[level.typical])?)));
        let gives = gives.map(|(load, gives)| format!(" At {load} the server gives {gives}."));
        let sentence = sentence(curve, &goal).map(|sentence| sentence + &gives.unwrap_or_default());
        sentence
            .into_iter()
            .chain(failures(curve, cells))
            .chain(what_sets_it(curve, cells))
            .collect()
    }
}

fn find(curve: &mut Curve, goal: &str, is_a_search: bool) {
    let mut bracket = bracket(&curve.levels);
    if is_a_search {
        bracket.obstacle = bracket.obstacle.or_else(|| unfinished(&curve.levels, bracket));
    }
    curve.bracket = Some(bracket);
    match bracket.obstacle {
        None => curve.highest_within_slo = bracket.passes.map(|place| curve.levels[place].point),
        // A lone cell has a warning of its own, though not of repeats that disagree.
        Some((_, doubt)) if curve.levels.len() == 1 && doubt != Doubt::Disagreement => {}
        Some((place, doubt)) => {
            let question = format!("The highest load that {goal}");
            curve.warnings.push(inconclusive(&question, &curve.levels[place], doubt));
        }
    }
}

/// Where failed requests, and not slow ones, are why a level misses the SLO.
fn failures(curve: &Curve, cells: &[CellResult]) -> Option<String> {
    let level = &curve.levels[curve.bracket?.too_much?];
    let cell = &cells[level.typical];
    cell.verdicts.slo.as_ref()?.objectives.iter().find(|report| report.is_missed_by_failures())?;
    let failed = cell.figures.requests.failed_share()?;
    Some(format!(
        "At {}, {} of requests failed, and a failed request misses every limit.",
        level.name,
        percent(failed)
    ))
}

/// For agents: whether the cache, prefill or decoding is why the next level is too much.
fn what_sets_it(curve: &Curve, cells: &[CellResult]) -> Option<String> {
    let cell = &cells[curve.levels[curve.bracket?.too_much?].typical];
    let sessions = cell.settings.load.session_slots()?;
    let reports = &cell.verdicts.slo.as_ref()?.objectives;
    let missed: Vec<_> =
        reports.iter().filter(|it| it.met == Verdict::No).map(|it| &it.objective).collect();
    if missed.is_empty() || cell.verdicts.standing != Standing::Sound {
        return None;
    }
    let cause = cause(cell, curve, missed.iter().all(|it| it.metric.is_of_decoding()))?;
    Some(format!(
        "{cause} sets that limit: {sessions} sessions miss {}.",
        missed.iter().join(" and ")
    ))
}

fn cause(cell: &CellResult, curve: &Curve, is_only_slow: bool) -> Option<&'static str> {
    let fresh = 1.0 - cell.figures.ideal_cache_hit_rate?;
    let loss = cell.prefix_cache.as_ref().filter(|it| it.lost_share >= MUCH_OF_PREFILL * fresh);
    if is_only_slow && cell.stall_share.is_some_and(|share| share < MUCH_STALLED) {
        return Some("Decoding");
    }
    match (loss, cell.bottleneck.as_ref().map(|it| it.cause)) {
        (Some(loss), _) if loss.cause == Some(LossCause::Routing) => Some("The routing"),
        (Some(loss), _) if loss.cause.is_some() || curve.cache_fit.is_some() => Some("The cache"),
        (_, Some(Cause::KvCache)) => Some("The cache"),
        (_, Some(Cause::Slots)) => Some("The server's limit on running requests"),
        (Some(_), _) => Some("Prefill of what the cache lost"),
        (None, Some(cause)) if cause.is_a_limit() => None,
        (None, _) if is_only_slow => cell.stall_share.map(|_| "Prefill, which stalls decoding,"),
        (None, Some(Cause::Prefill | Cause::Stall)) => Some("Prefill"),
        (None, _) => None,
    }
}

/// A search that ended with a wide gap between what passes and what does not has not found the limit.
fn unfinished(levels: &[Level], bracket: Bracket) -> Option<(usize, Doubt)> {
    let [low, high] = [bracket.passes?, bracket.too_much?].map(|place| levels[place].load);
    let are_adjacent = levels[0].point.rate.is_none() && high - low <= 1.0;
    (high > WIDEST_BRACKET * low && !are_adjacent).then_some((bracket.too_much?, Doubt::Unfinished))
}

/// Where the levels go from passing to being too much.
fn bracket(levels: &[Level]) -> Bracket {
    let too_much = levels.iter().position(|level| level.passes == Verdict::No);
    let end = too_much.unwrap_or(levels.len());
    let passes = levels[..end].iter().rposition(|level| level.passes == Verdict::Yes);
    if let Some(above) = (end..levels.len()).find(|&place| levels[place].passes == Verdict::Yes) {
        return Bracket { passes, too_much, obstacle: Some((above, Doubt::Disagreement)) };
    }
    let is_narrow = passes
        .zip(too_much)
        .is_some_and(|(low, high)| levels[high].load <= WIDEST_BRACKET * levels[low].load);
    // A level that was only explored is the reason only if no other is.
    let between = passes.map_or(0, |place| place + 1)..end;
    let doubts = between.filter_map(|place| Some((place, levels[place].passes.doubt()?)));
    let obstacle = doubts.min_by_key(|&(_, doubt)| doubt == Doubt::Explored).filter(|_| !is_narrow);
    Bracket { passes, too_much, obstacle }
}

/// What is known of the highest load that reaches `goal`. A warning says what is not.
fn sentence(curve: &Curve, goal: &str) -> Option<String> {
    let bracket = curve.bracket?;
    let name = |place: Option<usize>| place.map(|place| curve.levels[place].name.as_str());
    let sentence = match (name(bracket.passes), name(bracket.too_much), bracket.obstacle) {
        (Some(highest), Some(above), None) => {
            format!("{highest} is the highest load that {goal}; {above} is too much.")
        }
        (Some(top), None, None) => format!("The highest load tried, {top}, {goal}."),
        (None, _, None) => format!("No load that was tried {goal}."),
        (Some(lower), Some(above), Some(_)) => format!("{lower} {goal}, and {above} is too much."),
        (Some(lower), None, Some(_)) => format!("{lower} {goal}."),
        (None, Some(above), Some(_)) => format!("{above} is too much."),
        (None, None, Some(_)) => return None,
    };
    Some(match sentence.strip_prefix("concurrency") {
        Some(rest) => format!("Concurrency{rest}"),
        None => sentence,
    })
}
