//! The ratio of one figure between two set-ups, with its confidence interval. Each side uses the same figure
//! that `inferload run` reports for its level.

use super::measured::{Answered, Measured, RequestKey};
use crate::analysis::estimates::median;
use crate::answers::curve::over_repeats;
use crate::model::metric::Metric;
use crate::model::results::cell::CellResult;
use crate::model::results::headline::Basis;
use crate::stats::estimate::{Estimate, Mean};
use crate::stats::order;
use serde::Serialize;
use std::cmp::Ordering;
use std::collections::HashSet;

/// Whether the other set-up's figure is higher or lower than the baseline's.
#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Higher,
    Lower,
    WithinNoise,
    /// The ratio has no confidence interval.
    Unknown,
}

/// The other set-up's figure ÷ the baseline's.
#[derive(Clone, Copy, Debug, Serialize)]
pub struct Ratio {
    pub baseline: f64,
    pub other: f64,
    pub ratio: Estimate,
    pub verdict: Change,
    /// The logarithm of the ratio, with its error.
    #[serde(skip)]
    pub logarithm: Mean,
}

impl Ratio {
    /// `baseline` and `other` are the logarithms of the two figures. `error` is the error of their
    /// difference.
    fn new(baseline: f64, other: f64, error: Mean) -> Self {
        let logarithm = error.at(other - baseline);
        let verdict = match order(logarithm) {
            _ if logarithm.margin().is_none() => Change::Unknown,
            Ordering::Greater => Change::Higher,
            Ordering::Less => Change::Lower,
            Ordering::Equal => Change::WithinNoise,
        };
        Self {
            baseline: baseline.exp(),
            other: other.exp(),
            ratio: logarithm.exp(),
            verdict,
            logarithm,
        }
    }

    fn between([baseline, other]: [Mean; 2]) -> Self {
        Self::new(baseline.value, other.value, other.minus(baseline))
    }
}

/// The mean of each side over its repeats. None if any repeat lacks the figure.
fn sides(both: [&[&Measured]; 2], figure: impl Fn(&Measured) -> Option<Mean>) -> Option<[Mean; 2]> {
    let side = |repeats: &[&Measured]| {
        let means: Option<Vec<_>> =
            repeats.iter().map(|repeat| Some((&repeat.cell, figure(repeat)?))).collect();
        over_repeats(&means?).filter(|mean| mean.value.is_finite())
    };
    Some([side(both[0])?, side(both[1])?])
}

/// The ratio of a figure that has one value per cell. It has a confidence interval only if there are repeats.
pub fn of_cells(
    both: [&[&Measured]; 2],
    figure: impl Fn(&CellResult) -> Option<f64>,
) -> Option<Ratio> {
    sides(both, |repeat| Some(Mean::without_error(figure(&repeat.cell)?.ln()))).map(Ratio::between)
}

pub fn of_throughput(both: [&[&Measured]; 2]) -> Option<Ratio> {
    let [baseline, other] = sides(both, |repeat| repeat.cell.throughput_mean())?;
    // A steady-state rate and a whole-cell rate differ by more than an interval would show, so such a ratio
    // has no interval.
    let is_mixed = Basis::of_all(both.concat().iter().map(|repeat| &repeat.cell)) == Basis::Mixed;
    let error = if is_mixed { Mean::without_error(0.0) } else { other.minus(baseline) };
    Some(Ratio::new(baseline.value, other.value, error))
}

/// The ratio of the medians of a per-request figure, over the requests that `includes` selects.
///
/// If both runs sent the same prompts and the lengths vary, only the prompts that every cell answered count.
/// The interval then comes from the ratio for each prompt, so the variation in length cancels out.
pub fn of_requests(
    both: [&[&Measured]; 2],
    metric: &'static Metric,
    includes: impl Fn(&Answered) -> bool,
) -> Option<Ratio> {
    let figure = |request: &Answered| {
        request.value(metric).filter(|&value| value > 0.0 && includes(request))
    };
    let keys = |repeat: &&Measured| -> HashSet<RequestKey> {
        repeat
            .requests
            .iter()
            .filter(|request| figure(request).is_some())
            .map(|request| request.key)
            .collect()
    };
    let is_paired = both[0][0].has_the_prompts_of(both[1][0]) && both[0][0].has_varied_lengths();
    let common = both.concat().iter().map(keys).reduce(|all, more| &all & &more)?;
    let values = |repeat: &Measured| -> Vec<f64> {
        let counts = |request: &&Answered| !is_paired || common.contains(&request.key);
        repeat.requests.iter().filter(counts).filter_map(figure).collect()
    };
    let median_of = |values: &[f64], cell: &CellResult| {
        Some(median(values, &cell.estimates)?.widened(cell.estimates.bias))
    };
    let [baseline, other] = sides(both, |repeat| median_of(&values(repeat), &repeat.cell))?;
    let ([baseline_cell], [other_cell]) = (both[0], both[1]) else {
        return Some(Ratio::between([baseline, other]));
    };
    if !is_paired {
        return Some(Ratio::between([baseline, other]));
    }
    // Always divide the higher figure by the lower, so that swapping the runs inverts the interval exactly.
    let [lower, higher] = if baseline.value <= other.value {
        [baseline_cell, other_cell]
    } else {
        [other_cell, baseline_cell]
    };
    let ratios: Vec<f64> =
        values(higher).iter().zip(values(lower)).map(|(higher, lower)| higher / lower).collect();
    // Calculate the interval with each cell's overlap and shared error, and use the wider interval.
    let by_each = [baseline_cell, other_cell].map(|repeat| median_of(&ratios, &repeat.cell));
    let pairs = by_each.into_iter().flatten().max_by(|a, b| {
        a.margin().unwrap_or(f64::INFINITY).total_cmp(&b.margin().unwrap_or(f64::INFINITY))
    })?;
    let off_centre = ((other.value - baseline.value).abs() - pairs.value).abs();
    Some(Ratio::new(baseline.value, other.value, pairs.widened(off_centre)))
}
