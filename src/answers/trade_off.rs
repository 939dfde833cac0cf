//! The trade-off between throughput and per-user speed. Most servers become too slow for users before they
//! saturate. So if throughput is still rising, this trade-off is the answer.

use super::answer::Answer;
use super::curve::{between, knot};
use super::finding::Fact;
use crate::model::goals::Objective;
use crate::model::metric::PER_USER;
use crate::model::results::Results;
use crate::model::results::capacity::AtSpeed;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;
use crate::model::results::verdict::Verdict;
use crate::model::results::warning::Code;
use crate::stats::estimate::Estimate;
use itertools::Itertools;

/// The per-user speeds to report, in tokens/s for the median request.
const USUAL_SPEEDS: [f64; 9] = [10.0, 20.0, 30.0, 50.0, 100.0, 150.0, 200.0, 300.0, 500.0];
const MEDIAN: f64 = 50.0;

/// A finding has at most this many speeds.
const MAX_NAMED: usize = 3;

pub struct TradeOff;

impl Answer for TradeOff {
    fn work_out(&self, results: &mut Results) {
        for curve in &mut results.curves {
            curve.at_speeds = at_speeds(curve, &results.cells);
        }
    }

    fn of_curve<'a>(&self, curve: &'a Curve, cells: &'a [CellResult]) -> Vec<Fact<'a>> {
        let (of_slo, usual): (Vec<_>, Vec<_>) = curve.at_speeds.iter().partition(|it| it.is_of_slo);
        let named = match of_slo {
            // The capacity finding already gives the throughput within all the limits.
            _ if curve.any_cell(cells).goals.asks_for_capacity() => return Vec::new(),
            some if !some.is_empty() => some,
            _ if curve.warns(Code::StillRising) => usual,
            _ => return Vec::new(),
        };
        let step = named.len().div_ceil(MAX_NAMED).max(1);
        let speeds = named.into_iter().step_by(step).collect_vec();
        Vec::from_iter((!speeds.is_empty()).then_some(Fact::ThroughputAtSpeeds(speeds)))
    }
}

fn at_speeds(curve: &Curve, cells: &[CellResult]) -> Vec<AtSpeed> {
    let any = curve.any_cell(cells);
    let gpus = curve.levels.iter().find_map(|level| cells[level.typical].gpus_per_server());
    let at = |speed, percentile, is_of_slo, speed_of: &dyn Fn(&CellResult) -> Option<f64>| {
        let all = throughput_at(curve, cells, speed, speed_of)?;
        Some(AtSpeed {
            per_user_tokens_per_s: speed,
            percentile,
            is_of_slo,
            output_tokens_per_s: all,
            output_tokens_per_s_per_gpu: gpus.map(|(gpus, _)| all.divided_by(gpus.into())),
        })
    };
    let usual = USUAL_SPEEDS
        .iter()
        .filter_map(|&speed| at(speed, MEDIAN, false, &|cell| PER_USER.value(cell)));
    let limits =
        any.goals.slo.iter().filter(|it| it.metric.is_of_decoding() && it.category.is_none());
    let of_slo = limits.filter_map(|limit| {
        // The levels on both sides of that speed must meet the SLO's other limits.
        let speed_of =
            |cell: &CellResult| speed_by(limit, cell).filter(|_| meets_all_but(limit, cell));
        at(limit.seconds().recip(), limit.percentile, true, &speed_of)
    });
    usual.chain(of_slo).collect()
}

fn meets_all_but(limit: &Objective, cell: &CellResult) -> bool {
    let reports = cell.verdicts.slo.iter().flat_map(|slo| &slo.objectives);
    reports.filter(|report| report.objective != *limit).all(|report| report.met == Verdict::Yes)
}

/// The per-user speed at the limit's percentile, in tokens/s.
fn speed_by(limit: &Objective, cell: &CellResult) -> Option<f64> {
    let reports = &cell.verdicts.slo.as_ref()?.objectives;
    let share = reports.iter().find(|report| report.objective == *limit)?.share_of_limit?;
    Some((share.value * limit.seconds()).recip()).filter(|speed| speed.is_normal())
}

/// The throughput at which the per-user speed falls to `speed`. If noise makes the curve cross that speed
/// several times, the crossing at the lowest load is used.
fn throughput_at(
    curve: &Curve,
    cells: &[CellResult],
    speed: f64,
    speed_of: &dyn Fn(&CellResult) -> Option<f64>,
) -> Option<Estimate> {
    let knots = curve.levels.iter().filter_map(|level| {
        let cell = &cells[level.typical];
        let keeps_up = cell.verdicts.sustained != Some(Verdict::No);
        knot(level, speed_of(cell).filter(|_| keeps_up)?)
    });
    let mut slowing = knots.tuple_windows().filter(|(lighter, heavier)| lighter.at > heavier.at);
    slowing.find_map(|(lighter, heavier)| between::by_speed([lighter, heavier], speed))
}
