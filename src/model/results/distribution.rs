//! Summaries of many values.

use crate::stats::quantile;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Distribution {
    pub count: u64,
    pub mean: f64,
    pub std: f64,
    pub p50: f64,
    pub p90: f64,
    pub p95: f64,
    pub p99: f64,
    pub max: f64,
}

impl Distribution {
    /// The exact distribution of the values. This sorts `values`. None if there are no values.
    pub fn of(values: &mut [f64]) -> Option<Self> {
        values.sort_unstable_by(f64::total_cmp);
        let mean = ratio(values.iter().sum(), values.len() as f64)?;
        let squares: f64 = values.iter().map(|value| (value - mean).powi(2)).sum();
        let std = (squares / values.len() as f64).sqrt();
        Some(Self::new(values.len() as u64, mean, std, |share| quantile::of_sorted(values, share)))
    }

    /// Whether at least one value lies above the percentile. If not, the percentile is little more than the
    /// maximum.
    pub fn supports(self, percentile: u64) -> bool {
        self.count * (100 - percentile) >= 100
    }

    /// `at` returns the quantile for a share from 0 to 1.
    pub fn new(count: u64, mean: f64, std: f64, at: impl Fn(f64) -> f64) -> Self {
        Self {
            count,
            mean,
            std,
            p50: at(0.5),
            p90: at(0.9),
            p95: at(0.95),
            p99: at(0.99),
            max: at(1.0),
        }
    }
}

/// The mean and the maximum of a gauge over a period.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Gauge {
    pub mean: f64,
    pub max: f64,
}

impl Gauge {
    pub fn of(values: impl Iterator<Item = f64>) -> Option<Self> {
        let mut sum = 0.0;
        let mut count = 0.0;
        let mut max = f64::MIN;
        for value in values {
            sum += value;
            count += 1.0;
            max = max.max(value);
        }
        Some(Self { mean: ratio(sum, count)?, max })
    }
}

pub fn median(values: impl Iterator<Item = f64>) -> Option<f64> {
    Some(Distribution::of(&mut Vec::from_iter(values))?.p50)
}

/// None if there are no values.
pub fn mean(values: impl Iterator<Item = f64>) -> Option<f64> {
    Gauge::of(values).map(|gauge| gauge.mean)
}

/// `part ÷ whole`. None unless `whole` is positive.
pub fn ratio(part: f64, whole: f64) -> Option<f64> {
    (whole > 0.0).then(|| part / whole)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_interpolate_as_numpy_does() {
        let summary = Distribution::of(&mut [40.0, 10.0, 30.0, 20.0]).unwrap();
        assert_eq!((summary.mean, summary.p50, summary.p90, summary.max), (25.0, 25.0, 37.0, 40.0));
        assert_eq!(Distribution::of(&mut []), None);
    }
}
