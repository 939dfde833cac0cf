//! The ratio of one figure between two set-ups, with its interval.

use super::measured::RequestKey;
use super::{Answered, Measured};
use crate::analysis::interval::{FEWEST_UNITS, Mean};
use crate::analysis::window::FEWEST_BLOCKS;
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::Estimate;
use crate::model::results::headline::Basis;
use serde::Serialize;
use std::collections::HashSet;

/// Without repeats a cell is cut into at most this many blocks.
const MOST_BLOCKS: usize = 6;

/// A difference smaller than this is never called one, however regular the server.
const SMALLEST_DIFFERENCE: f64 = 0.02;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Higher,
    Lower,
    WithinNoise,
    /// There is no interval.
    Unknown,
}

/// The other set-up's figure ÷ the baseline's.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Ratio {
    pub baseline: f64,
    pub other: f64,
    pub ratio: Estimate,
    pub verdict: Change,
    /// Of the ratio.
    #[serde(skip)]
    pub logarithm: Mean,
}

impl Ratio {
    /// From means of logarithms.
    fn new(baseline: f64, other: f64, difference: Mean) -> Self {
        let ratio = difference.estimate(f64::exp);
        let verdict = match ratio.interval() {
            None => Change::Unknown,
            Some(_) if difference.value.abs() < SMALLEST_DIFFERENCE => Change::WithinNoise,
            Some((low, _)) if low > 1.0 => Change::Higher,
            Some((_, high)) if high < 1.0 => Change::Lower,
            Some(_) => Change::WithinNoise,
        };
        Self { baseline: baseline.exp(), other: other.exp(), ratio, verdict, logarithm: difference }
    }

    fn between(baseline: Mean, other: Mean) -> Self {
        Self::new(baseline.value, other.value, other.minus(baseline))
    }
}

/// For a figure that a cell has one of. Only repeats give it an interval.
pub fn of_cells(
    baseline: &[&Measured],
    other: &[&Measured],
    figure: impl Fn(&CellResult) -> Option<f64>,
) -> Option<Ratio> {
    let side = |repeats: &[&Measured]| Mean::of(&logarithms(repeats, &figure)?, FEWEST_UNITS);
    Some(Ratio::between(side(baseline)?, side(other)?))
}

pub fn of_throughput(baseline: &[&Measured], other: &[&Measured]) -> Option<Ratio> {
    let basis = Basis::of_all(baseline.iter().chain(other).map(|measured| &measured.cell));
    Some(Ratio::between(mean_throughput(baseline, basis)?, mean_throughput(other, basis)?))
}

/// For a figure that each request has, by geometric means. If both sent the same prompts, only
/// those that every cell answered count, so that the luck of the prompts cancels.
pub fn of_requests(
    baseline: &[&Measured],
    other: &[&Measured],
    figure: impl Fn(&Answered) -> Option<f64>,
) -> Option<Ratio> {
    let is_paired = baseline[0].has_the_prompts_of(other[0]);
    let logarithm = |request: &Answered| figure(request).filter(|&value| value > 0.0).map(f64::ln);
    let keys = |repeat: &&Measured| -> HashSet<RequestKey> {
        let with_figure = repeat.requests.iter().filter(|request| logarithm(request).is_some());
        with_figure.map(|request| request.key).collect()
    };
    let common = baseline.iter().chain(other).map(keys).reduce(|all, more| &all & &more)?;
    let logs = |repeat: &Measured| -> Vec<f64> {
        let counts = |request: &&Answered| !is_paired || common.contains(&request.key);
        repeat.requests.iter().filter(counts).filter_map(logarithm).collect()
    };
    let side = |repeats: &[&Measured]| {
        if let [only] = repeats {
            return within_cells(&logs(only), &[&only.cell]);
        }
        let means: Vec<f64> = repeats.iter().map(|repeat| mean(&logs(repeat))).collect();
        Mean::of(&means, FEWEST_UNITS)
    };
    let our_mean = side(baseline)?;
    let their_mean = side(other)?;
    if is_paired && let ([ours], [theirs]) = (baseline, other) {
        let differences: Vec<f64> =
            logs(theirs).iter().zip(logs(ours)).map(|(theirs, ours)| theirs - ours).collect();
        let difference = within_cells(&differences, &[&ours.cell, &theirs.cell])?;
        return Some(Ratio::new(our_mean.value, their_mean.value, difference));
    }
    Some(Ratio::between(our_mean, their_mean))
}

/// One for each repeat. None if any lacks the figure.
fn logarithms(
    repeats: &[&Measured],
    figure: impl Fn(&CellResult) -> Option<f64>,
) -> Option<Vec<f64>> {
    repeats.iter().map(|repeat| figure(&repeat.cell).map(f64::ln)).collect()
}

/// As a logarithm. `basis` is that of both set-ups together.
fn mean_throughput(repeats: &[&Measured], basis: Basis) -> Option<Mean> {
    let logs = logarithms(repeats, CellResult::throughput)?;
    match (repeats, basis) {
        // The two kinds of rate differ by more than any interval would show, so there is none.
        (_, Basis::Mixed) => Mean::of(&logs, usize::MAX),
        ([only], Basis::Steady) => {
            let steady = only.cell.steady.as_ref()?;
            if let Some(error) = shared_error(&only.cell) {
                return Some(Mean::with_error(logs[0], error));
            }
            let shares: Vec<f64> =
                steady.blocks.iter().map(|rate| rate / steady.output_tokens_per_s).collect();
            Some(Mean::of(&shares, FEWEST_BLOCKS)?.at(logs[0]))
        }
        _ => Mean::of(&logs, FEWEST_UNITS),
    }
}

/// For a cell that was run to a precision: the standard error of the server's speed during it, which
/// all of its requests share.
fn shared_error(cell: &CellResult) -> Option<f64> {
    cell.rigour.and(cell.precision).and(Some(cell.steady.as_ref()?.error))
}

/// The mean of requests' values from one cell, or of their differences between two.
fn within_cells(values: &[f64], cells: &[&CellResult]) -> Option<Mean> {
    let by_blocks = over_blocks(values, cells[0])?;
    let shared: Option<Vec<f64>> = cells.iter().map(|cell| shared_error(cell)).collect();
    let Some(shared) = shared else { return Some(by_blocks) };
    // Such a cell may be too short for blocks, or have so few that they say little.
    let own = Mean::of(values, FEWEST_BLOCKS)?.effective_error()?;
    let apart = Mean::with_error(by_blocks.value, shared.into_iter().fold(own, f64::hypot));
    let has_many_blocks =
        values.len() as f64 >= MOST_BLOCKS as f64 * cells[0].figures.mean_in_flight()?;
    Some(if has_many_blocks { by_blocks } else { apart })
}

/// The mean of requests' values, in the order sent. A block holds two turnovers of the batch, or
/// one if the cell is too short for enough of those.
fn over_blocks(values: &[f64], cell: &CellResult) -> Option<Mean> {
    let share = values.len() as f64 / cell.figures.requests.ok.max(1) as f64;
    let batch = cell.figures.mean_in_flight().unwrap_or(1.0) * share;
    let mut units = blocks(values, (2.0 * batch).round() as usize);
    if units.len() < FEWEST_BLOCKS {
        units = blocks(values, batch.round() as usize);
    }
    Some(Mean::of(&units, FEWEST_BLOCKS)?.at(mean(values)))
}

/// The means of consecutive blocks of at least `shortest` values.
fn blocks(values: &[f64], shortest: usize) -> Vec<f64> {
    let count = (values.len() / shortest.max(1)).clamp(1, MOST_BLOCKS);
    let edge = |block: usize| block * values.len() / count;
    (0..count).map(|block| mean(&values[edge(block)..edge(block + 1)])).collect()
}

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}
