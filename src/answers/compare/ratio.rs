//! The ratio of one figure between two set-ups, with its interval.

use super::{Answered, Measured};
use crate::analysis::interval::Mean;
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
        let verdict = match ratio.low.zip(ratio.high) {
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

fn mean(values: &[f64]) -> f64 {
    values.iter().sum::<f64>() / values.len() as f64
}

/// The means of consecutive blocks of at least `shortest` values.
fn blocks(values: &[f64], shortest: usize) -> Vec<f64> {
    let count = (values.len() / shortest.max(1)).clamp(1, MOST_BLOCKS);
    (0..count)
        .map(|block| {
            mean(&values[block * values.len() / count..(block + 1) * values.len() / count])
        })
        .collect()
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

/// For a figure that a cell has one of. Only repeats give it an interval.
pub fn of_cells(
    baseline: &[&Measured],
    other: &[&Measured],
    figure: impl Fn(&CellResult) -> Option<f64>,
) -> Option<Ratio> {
    let side = |repeats: &[&Measured]| {
        Mean::of(
            &repeats
                .iter()
                .map(|repeat| figure(&repeat.cell).map(f64::ln))
                .collect::<Option<Vec<_>>>()?,
            2,
        )
    };
    Some(Ratio::between(side(baseline)?, side(other)?))
}

pub fn of_throughput(baseline: &[&Measured], other: &[&Measured]) -> Option<Ratio> {
    let basis = Basis::of_all(baseline.iter().chain(other).map(|measured| &measured.cell));
    let side = |repeats: &[&Measured]| {
        let logarithm = |repeat: &&Measured| repeat.cell.throughput().map(f64::ln);
        let logs = repeats.iter().map(logarithm).collect::<Option<Vec<_>>>()?;
        match (repeats, basis) {
            // The two kinds of rate differ by more than any interval would show.
            (_, Basis::Mixed) => Mean::of(&logs, usize::MAX),
            ([only], Basis::Steady) => {
                let steady = only.cell.steady.as_ref()?;
                let shares = steady.blocks.iter().map(|rate| rate / steady.output_tokens_per_s);
                Some(Mean::of(&shares.collect::<Vec<_>>(), FEWEST_BLOCKS)?.at(logs[0]))
            }
            _ => Mean::of(&logs, 2),
        }
    };
    Some(Ratio::between(side(baseline)?, side(other)?))
}

/// For a figure that each request has, by geometric means. With `paired`, only the prompts that
/// every cell answered count, so that the luck of the prompts cancels.
pub fn of_requests(
    baseline: &[&Measured],
    other: &[&Measured],
    paired: bool,
    figure: impl Fn(&Answered) -> Option<f64>,
) -> Option<Ratio> {
    let figure = |request: &Answered| figure(request).filter(|&value| value > 0.0).map(f64::ln);
    let keys = |repeat: &&Measured| {
        repeat
            .requests
            .iter()
            .filter(|request| figure(request).is_some())
            .map(|request| request.key)
            .collect::<HashSet<_>>()
    };
    let common = baseline.iter().chain(other).map(keys).reduce(|all, more| &all & &more)?;
    let logs = |repeat: &Measured| {
        repeat
            .requests
            .iter()
            .filter(|request| !paired || common.contains(&request.key))
            .filter_map(figure)
            .collect::<Vec<_>>()
    };
    let side = |repeats: &[&Measured]| match repeats {
        [only] => over_blocks(&logs(only), &only.cell),
        _ => Mean::of(&repeats.iter().map(|repeat| mean(&logs(repeat))).collect::<Vec<_>>(), 2),
    };
    let (first, second) = (side(baseline)?, side(other)?);
    let ([baseline], [other], true) = (baseline, other, paired) else {
        return Some(Ratio::between(first, second));
    };
    let differences: Vec<f64> =
        logs(other).iter().zip(logs(baseline)).map(|(other, baseline)| other - baseline).collect();
    Some(Ratio::new(first.value, second.value, over_blocks(&differences, &baseline.cell)?))
}
