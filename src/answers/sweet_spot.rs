//! The smallest concurrency that comes close enough to the best throughput.

use super::Answer;
use super::curve::inconclusive;
use super::lone_cell::what_it_gives;
use crate::analysis::bottleneck::slots_caveat;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Curve, Level, SweetSpot};
use crate::model::results::verdict::{Doubt, Standing, TOLERANCE, Verdict};
use crate::model::results::warning::{Code, Warning};
use crate::model::text::percent;
use itertools::Itertools;

/// A smaller level is close if it reaches this share of the best.
const CLOSE: f64 = 0.9;
/// How many standard errors to allow for. They are widened already for coming from few blocks, and
/// levels share their prompts, and so much of their luck.
const CAUTION: f64 = 0.7;

/// A larger batch may suit a kernel better, but it does not make each request this much faster.
const MOST_GAIN_EACH: f64 = 1.4;

/// A sweet spot at this share of the server's limit or more may be only that limit's doing.
const NEAR_THE_CAP: f64 = 0.85;
/// A failed level that is this many times the sweet spot leaves room for a better one between them.
const WIDE_GAP: f64 = 1.5;

/// A top level within this factor of the sweet spot shows no plateau, if throughput goes on rising as
/// this power of the load.
const NEAR_TOP: f64 = 1.25;
const RISING_POWER: f64 = 0.15;

pub struct BestConcurrency;

/// The level that keeps an answer from being told, and why.
struct InDoubt<'a> {
    level: &'a Level,
    doubt: Doubt,
}

/// A level that counts.
#[derive(Clone, Copy)]
struct Counted<'a> {
    level: &'a Level,
    throughput: f64,
}

/// The sweet spot, if the levels that count are taken at their word.
struct Candidate<'a> {
    spot: Counted<'a>,
    best: Counted<'a>,
    /// The share of the best that it had to reach.
    share: f64,
}

impl Answer for BestConcurrency {
    fn work_out(&self, results: &mut Results) {
        for curve in &mut results.curves {
            let cell = curve.any_cell(&results.cells);
            if !curve.was_measured() || cell.settings.load.is_open() || curve.levels.len() < 2 {
                continue;
            }
            match find(&curve.levels, cell.goals.sweet_spot) {
                Ok(spot) => {
                    curve.sweet_spot = spot;
                    curve.warnings.extend(ending(curve, &results.cells));
                }
                Err(InDoubt { level, doubt }) => {
                    curve.warnings.push(inconclusive("The sweet spot", level, doubt));
                }
            }
        }
    }

    fn of_curve(&self, curve: &Curve, cells: &[CellResult]) -> Vec<String> {
        sentences(curve, cells)
    }
}

/// None if every level was too much. `levels` are in order of load.
fn find(levels: &[Level], share: f64) -> Result<Option<SweetSpot>, InDoubt<'_>> {
    let measured: Vec<Counted> = levels
        .iter()
        .filter_map(|level| Some(Counted { level, throughput: level.throughput()? }))
        .collect();
    let for_each_request = |one: &Counted| one.throughput / one.level.load;
    for (lower, higher) in measured.iter().tuple_windows() {
        if for_each_request(higher) > MOST_GAIN_EACH * for_each_request(lower) {
            let may_be_luck = lower.level.is_rough || higher.level.is_rough;
            let doubt = if may_be_luck { Doubt::TooClose } else { Doubt::Changed };
            return Err(InDoubt { level: higher.level, doubt });
        }
    }
    // Nothing above a load that is too much could be the best.
    let within_reach = levels.iter().take_while(|level| level.standing != Standing::Refused);
    let mut unmeasured =
        within_reach.filter_map(|level| Some(InDoubt { level, doubt: level.doubt()? }));
    let Some(&best) = measured.iter().max_by(|a, b| a.throughput.total_cmp(&b.throughput)) else {
        return match unmeasured.next() {
            Some(in_doubt) => Err(in_doubt),
            None => Ok(None),
        };
    };
    let first_to_reach = |share: f64| {
        *measured.iter().find(|one| one.throughput >= share * best.throughput).unwrap_or(&best)
    };
    let spot = first_to_reach(share);
    let candidate = Candidate { spot, best, share };
    for in_doubt in unmeasured {
        if candidate.would_change(in_doubt.level, most_possible(in_doubt.level, &measured)) {
            return Err(in_doubt);
        }
    }
    if let Some(one) = measured.iter().find(|one| candidate.is_too_close_to(one)) {
        return Err(InDoubt { level: one.level, doubt: Doubt::TooClose });
    }
    let close = first_to_reach(CLOSE);
    let close = (close.level.load < spot.level.load).then_some(close);
    Ok(Some(SweetSpot {
        point: spot.level.point,
        basis: spot.level.basis,
        output_tokens_per_s: spot.throughput,
        requests_per_s: spot.level.requests_per_s.map(|rate| rate.value),
        close: close.and_then(|close| close.level.point.concurrency),
        close_share: close.map(|close| close.throughput / best.throughput),
    }))
}

impl Candidate<'_> {
    /// Whether the answer would be another if this level's throughput were that high.
    fn would_change(&self, level: &Level, throughput: f64) -> bool {
        let Self { spot, best, share } = self;
        if level.load < spot.level.load {
            throughput > (share + TOLERANCE).min(1.0 - f64::EPSILON) * best.throughput
        } else {
            level.load > spot.level.load && spot.throughput < (share - TOLERANCE) * throughput
        }
    }

    /// Whether the error of this level's throughput could change the answer.
    fn is_too_close_to(&self, one: &Counted) -> bool {
        let against = if one.level.load < self.spot.level.load { self.best } else { self.spot };
        let margin = CAUTION * one.level.error.hypot(against.level.error);
        self.would_change(one.level, one.throughput * (1.0 + margin))
    }
}

/// The most that a level which was not measured could give. A curve flattens as it rises, so it
/// rises no faster there than it did below, and no higher than it is at the next level.
fn most_possible(level: &Level, measured: &[Counted]) -> f64 {
    let (below, above) =
        measured.split_at(measured.partition_point(|one| one.level.load < level.load));
    let ceiling = above.first().map_or(f64::INFINITY, |next| next.throughput);
    let Some((last, earlier)) = below.split_last() else { return ceiling };
    let power = match earlier.last() {
        _ if last.level.slot_limit.is_some() => 0.0,
        Some(before) => {
            (last.throughput / before.throughput).ln() / (last.level.load / before.level.load).ln()
        }
        None => 1.0,
    };
    ceiling.min(last.throughput * (level.load / last.level.load).powf(power.clamp(0.0, 1.0)))
}

/// Why the curve ends where it does, if that is not the hardware.
fn ending(curve: &Curve, all: &[CellResult]) -> Option<Warning> {
    let sweet_spot = curve.sweet_spot.as_ref()?;
    let spot = sweet_spot.point.concurrency?;
    let top = curve.levels.last()?;
    let server = &all[top.typical].server.identity;
    let is_top = top.point.concurrency == Some(spot);
    let fills_the_slots = is_top && server.slots == Some(spot.into());
    let cap = curve.slot_limit.or(fills_the_slots.then_some(spot.into()));
    if let Some(cap) = cap
        && f64::from(spot) >= NEAR_THE_CAP * cap as f64
    {
        let has_levelled_off = sweet_spot.close.is_some_and(|close| u64::from(close) <= cap / 2);
        if has_levelled_off {
            return None;
        }
        let setting = &server.kind.settings.slots;
        let message = format!(
            "The server runs only {cap} requests at once, and nothing shows throughput \
             levelling off before that, so this curve ends at a setting and not at the \
             hardware. Raise {setting} and measure the higher levels.{}",
            slots_caveat(&all[top.typical])
        );
        return Some(Warning { code: Code::ServerCap, message });
    }
    if !is_top && !rises_to_a_near_top(sweet_spot, top) {
        return None;
    }
    let without_slo = if all[top.typical].goals.slo.is_empty() { "" } else { " with no --slo" };
    let remedy = if without_slo.is_empty() && all[top.typical].is_of_a_search() {
        "Raise --search-limit or --search-time".to_owned()
    } else {
        format!("Measure higher ones, or use --concurrency auto{without_slo}")
    };
    let message = format!(
        "The sweet spot was not reached: of these levels it takes at least {spot}, where \
         throughput was still rising. {remedy}."
    );
    Some(Warning { code: Code::StillRising, message })
}

/// Levels that are close together have nearly the same throughput, however fast it is rising.
fn rises_to_a_near_top(spot: &SweetSpot, top: &Level) -> bool {
    let Some((streams, throughput)) = spot.point.concurrency.zip(top.throughput()) else {
        return false;
    };
    let further = top.load / f64::from(streams);
    further < NEAR_TOP && throughput / spot.output_tokens_per_s > further.powf(RISING_POWER)
}

fn sentences(curve: &Curve, cells: &[CellResult]) -> Vec<String> {
    let Some(spot) = curve.reached_sweet_spot() else { return Vec::new() };
    let streams = spot.point.concurrency.unwrap_or_default();
    let mut sentence = format!(
        "Sweet spot: {streams}, the smallest concurrency within {} of the best throughput.",
        percent(curve.any_cell(cells).goals.sweet_spot)
    );
    if let Some((close, share)) = spot.close.zip(spot.close_share) {
        sentence += &format!(" {close} is close, at {}.", percent(share));
    }
    let next = curve.levels.iter().find(|level| level.load > streams.into());
    if let Some(failed) = next.filter(|level| level.standing == Standing::Refused) {
        sentence += &format!(" At {} too many requests fail", failed.load);
        let leaves_room = failed.load >= WIDE_GAP * f64::from(streams);
        sentence += if leaves_room { "; --concurrency auto would search between." } else { "." };
    }
    match curve.levels.iter().find(|level| level.point == spot.point) {
        Some(level) if level.passes == Verdict::No => {
            sentence += &format!(" But {streams} misses the SLO.")
        }
        // Under an SLO, that sentence has the figures.
        Some(level) if curve.bracket.is_none() => {
            let gives = what_it_gives(&cells[level.typical]);
            sentence.extend(gives.map(|gives| format!(" At {streams} the server gives {gives}.")));
        }
        _ => {}
    }
    let mut sentences = vec![sentence];
    if let Some(slots) = curve.slot_limit
        && !curve.warns(Code::ServerCap)
    {
        sentences.push(format!(
            "Only {slots} requests run at once, but throughput is flat before that: more slots are \
             unlikely to help."
        ));
    }
    sentences
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::answers::results;

    fn with_failures(streams: u32, throughput: f64, failed: u64) -> CellResult {
        let mut cell = CellResult::serving(streams, throughput);
        cell.figures.requests.ok = 64 - failed;
        cell.figures.requests.failed = failed;
        cell
    }

    fn level(streams: u32, throughput: f64) -> CellResult {
        with_failures(streams, throughput, 0)
    }

    fn curve(cells: &[CellResult]) -> Curve {
        results(cells.to_vec()).curves.remove(0)
    }

    #[test]
    fn an_operators_two_tables_both_give_24() {
        let short = curve(&[
            level(1, 36.1),
            level(4, 75.7),
            level(8, 101.5),
            level(16, 132.4),
            level(24, 147.0),
            level(32, 147.1),
        ]);
        let long = curve(&[
            level(1, 36.8),
            level(4, 83.1),
            level(8, 112.6),
            level(16, 150.8),
            level(24, 163.2),
            with_failures(32, 149.7, 8),
        ]);
        assert!(short.warnings.is_empty() && long.warnings.is_empty());
        let short = short.sweet_spot.unwrap();
        let long = long.sweet_spot.unwrap();
        assert_eq!(short.point.concurrency, Some(24));
        assert_eq!(long.point.concurrency, Some(24));
        assert_eq!(long.close, Some(16));
        assert!((long.close_share.unwrap() - 0.924).abs() < 0.001);
    }

    #[test]
    fn slots_are_not_blamed_where_half_as_many_come_close() {
        let is_blamed = |single_stream: f64| {
            let rows = [(1, single_stream), (4, 30.4), (8, 30.7)];
            let mut cells = rows.map(|(streams, rate)| CellResult::serving(streams, rate));
            cells[2].server.slot_limit = Some(4);
            results(cells.into()).curves[0].warns(Code::ServerCap)
        };
        assert!(is_blamed(15.0));
        assert!(!is_blamed(28.6));
    }

    #[test]
    fn a_curve_that_no_one_server_could_give_has_no_sweet_spot() {
        let curve = curve(&[level(8, 398.0), level(30, 199.0), level(32, 796.0), level(64, 795.0)]);
        assert!(curve.sweet_spot.is_none());
        assert!(curve.warnings[0].message.contains("concurrency 32 gave each request far more"));
    }

    #[test]
    fn a_smaller_level_that_may_be_as_good_leaves_the_sweet_spot_in_doubt() {
        let with_error = |error: f64| {
            let mut cells = [level(8, 92.0), level(16, 100.0), level(32, 100.0)];
            cells[0].steady.as_mut().unwrap().error = error;
            curve(&cells)
        };
        assert_eq!(with_error(0.01).sweet_spot.unwrap().point.concurrency, Some(16));
        let noisy = with_error(0.2);
        assert!(noisy.sweet_spot.is_none() && noisy.warns(Code::Inconclusive));
    }

    #[test]
    fn levels_that_a_search_left_close_together_are_no_plateau() {
        let rising = |top: f64| {
            curve(&[level(4, 430.0), level(7, 578.0), level(8, top)]).warns(Code::StillRising)
        };
        assert!(rising(603.0) && !rising(580.0));
    }

    #[test]
    fn a_failing_level_is_never_the_best_and_a_short_sweep_is_still_rising() {
        let failing = curve(&[level(1, 10.0), level(2, 20.0), with_failures(4, 99.0, 1)]);
        assert_eq!(failing.sweet_spot.unwrap().point.concurrency, Some(2));
        assert_eq!(curve(&[level(8, 101.5), level(16, 132.4)]).warnings[0].code, Code::StillRising);
    }
}
