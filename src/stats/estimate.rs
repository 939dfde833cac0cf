//! Means with confidence intervals, by batch means and Student's t.
//!
//! The latencies of requests in one engine batch are correlated, so a single request is never a sampling
//! unit. The units are consecutive blocks of a cell, or the cell's repeats.

use super::policy::{CONFIDENCE, ERROR_SHARE_OF_A_LOOK, MIN_BLOCKS};
use distrs::{Normal, StudentsT};
use schemars::JsonSchema;
use serde::Serialize;

/// A value with its 95% interval.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct Estimate {
    pub value: f64,
    /// The low end of the interval. Both ends are None if there were too few units.
    pub low: Option<f64>,
    pub high: Option<f64>,
}

/// The probability that a confidence interval does not contain the true value.
#[derive(Clone, Copy, Debug)]
pub struct Risk(f64);

/// A mean and its standard error. For a positive quantity, this is the mean of the quantity's logarithm.
#[derive(Clone, Copy, Debug)]
pub struct Mean {
    pub value: f64,
    error: Option<Variance>,
}

/// The square of a standard error, and its degrees of freedom.
#[derive(Clone, Copy, Debug)]
struct Variance {
    value: f64,
    freedom: f64,
}

impl Estimate {
    pub fn between(low: f64, value: f64, high: f64) -> Self {
        Self { value, low: Some(low), high: Some(high) }
    }

    pub fn divided_by(self, divisor: f64) -> Self {
        let divide = |value: f64| value / divisor;
        Self { value: divide(self.value), low: self.low.map(divide), high: self.high.map(divide) }
    }

    /// The low end and the high end of the interval. None if there is no interval.
    pub fn interval(self) -> Option<(f64, f64)> {
        self.low.zip(self.high)
    }
}

impl Risk {
    /// The risk of every interval that is displayed or that decides a verdict.
    pub const STATED: Self = Self(1.0 - CONFIDENCE);
    /// The risk of one look, which is one evaluation of a cell that is still running.
    pub const OF_A_LOOK: Self = Self(Self::STATED.0 * ERROR_SHARE_OF_A_LOOK);

    /// The risk for each of several tests, any of which can be positive by chance (Bonferroni's correction).
    pub fn shared_by(self, tests: usize) -> Self {
        Self(self.0 / tests as f64)
    }

    pub fn z_score(self) -> f64 {
        Normal::ppf(1.0 - self.0 / 2.0, 0.0, 1.0)
    }

    /// The two-sided critical value of Student's t. Estimated degrees of freedom are rounded down, to be
    /// safe.
    pub fn t_score(self, freedom: f64) -> f64 {
        if freedom.is_finite() {
            StudentsT::ppf(1.0 - self.0 / 2.0, freedom.floor().max(1.0))
        } else {
            self.z_score()
        }
    }
}

impl Mean {
    /// The mean of independent units. With one unit, the error is unknown.
    pub fn of(units: &[f64]) -> Option<Self> {
        let count = units.len() as f64;
        let value = Some(units.iter().sum::<f64>() / count).filter(|value| value.is_finite())?;
        let freedom = count - 1.0;
        let variance = units.iter().map(|unit| (unit - value).powi(2)).sum::<f64>() / freedom;
        Some(Self {
            value,
            error: (freedom > 0.0).then_some(Variance { value: variance / count, freedom }),
        })
    }

    /// The mean of consecutive blocks. `turnover` is the number of consecutive blocks that are correlated.
    pub fn of_blocks(blocks: &[f64], turnover: f64) -> Option<Self> {
        let mean = Self::of(blocks)?;
        let count = blocks.len() as f64;
        let independent_blocks = (count / turnover).max(MIN_BLOCKS as f64).min(count);
        let error = mean.error.filter(|_| blocks.len() >= MIN_BLOCKS).map(|error| Variance {
            value: error.value * overlap_factor(count, turnover),
            freedom: independent_blocks - 1.0,
        });
        Some(Self { error, ..mean })
    }

    /// The difference between the means of two equally large samples, which are assumed to have the same noise.
    pub fn difference_of(first: &[f64], second: &[f64]) -> Option<Self> {
        let difference = Self::of(first)?.minus(Self::of(second)?);
        let freedom = (first.len() + second.len() - 2) as f64;
        Some(Self {
            error: difference.error.map(|error| Variance { freedom, ..error }),
            ..difference
        })
    }

    /// A mean whose margin of error is known.
    pub fn with_margin(value: f64, margin: f64) -> Self {
        let variance = (margin / Risk::STATED.z_score()).powi(2);
        Self { value, error: Some(Variance { value: variance, freedom: f64::INFINITY }) }
    }

    /// A mean whose error is not known.
    pub fn without_error(value: f64) -> Self {
        Self { value, error: None }
    }

    /// A mean with the same error and a different value.
    pub fn at(self, value: f64) -> Self {
        Self { value, ..self }
    }

    /// The sum of two independent means.
    pub fn plus(self, other: Self) -> Self {
        let error = self.error.zip(other.error).map(|(a, b)| a.plus(b));
        Self { value: self.value + other.value, error }
    }

    pub fn minus(self, other: Self) -> Self {
        self.plus(other.at(-other.value))
    }

    /// Widens the interval, so that it also covers a bias of this size in either direction.
    pub fn widened(self, bias: f64) -> Self {
        match self.margin() {
            Some(margin) if bias > 0.0 => Self::with_margin(self.value, margin + bias),
            _ => self,
        }
    }

    /// Multiplies the margin of error by `factor`.
    pub fn scaled(self, factor: f64) -> Self {
        let error = self.error.map(|it| Variance { value: it.value * factor.powi(2), ..it });
        Self { error, ..self }
    }

    /// Widens the interval, if necessary, to a margin of error of `least_margin`.
    pub fn at_least(self, least_margin: f64) -> Self {
        self.widened(least_margin - self.margin().unwrap_or(0.0))
    }

    /// The margin of error, which is half the width of the interval. None if the error is unknown.
    pub fn margin(self) -> Option<f64> {
        self.margin_at(Risk::STATED)
    }

    pub fn margin_at(self, risk: Risk) -> Option<f64> {
        self.error.map(|error| risk.t_score(error.freedom) * error.value.sqrt())
    }

    /// Converts the mean of a logarithm to an estimate of the quantity itself.
    pub fn exp(self) -> Estimate {
        Estimate {
            value: self.value.exp(),
            low: self.margin().map(|margin| (self.value - margin).exp()),
            high: self.margin().map(|margin| (self.value + margin).exp()),
        }
    }

    /// For the mean of a logarithm, the margin of error of the quantity itself, as a share.
    pub fn relative_margin(self) -> Option<f64> {
        self.margin().map(f64::exp_m1)
    }
}

impl Variance {
    /// The variance of a sum or a difference, with Welch's degrees of freedom.
    fn plus(self, other: Self) -> Self {
        let value = self.value + other.value;
        let part = |error: Self| error.value * error.value / error.freedom;
        Self { value, freedom: value.powi(2) / (part(self) + part(other)) }
    }
}

/// Splits the items into at most `max_blocks` consecutive blocks of nearly equal size.
pub fn blocks<T>(items: &[T], max_blocks: usize) -> impl ExactSizeIterator<Item = &[T]> {
    let count = items.len().min(max_blocks);
    let edge = move |block: usize| block * items.len() / count;
    (0..count).map(move |block| &items[edge(block)..edge(block + 1)])
}

/// The factor by which the interval of a mean must be widened if the units have a long tail. A sample that
/// misses the tail has both a wrong mean and a small spread (Johnson, "Modified t tests and confidence
/// intervals for asymmetrical populations", 1978).
pub fn skew_factor(units: &[f64]) -> f64 {
    let count = units.len() as f64;
    let mean = units.iter().sum::<f64>() / count;
    let moment = |power| units.iter().map(|unit| (unit - mean).powi(power)).sum::<f64>() / count;
    let skew = if moment(2) > 0.0 { moment(3).abs() / moment(2).powf(1.5) } else { 0.0 };
    let z_score = Risk::STATED.z_score();
    // A sample that misses the tail also shows only about half of the true skew.
    1.0 + 2.0 * skew / count.sqrt() * (1.0 + 2.0 * z_score.powi(2)) / (6.0 * z_score)
}

/// The true variance of a mean, divided by the variance that the spread of its blocks suggests.
///
/// The correlation between two moments falls linearly to zero as their distance approaches `turnover`, like
/// the time that two requests run together. The spread of the blocks does not show the variance that all
/// blocks share.
pub fn overlap_factor(blocks: f64, turnover: f64) -> f64 {
    if turnover <= 0.0 {
        return 1.0;
    }
    let variance_over = |length: f64| match length / turnover {
        share @ ..1.0 => 1.0 - share / 3.0,
        turnovers => (1.0 - 1.0 / (3.0 * turnovers)) / turnovers,
    };
    (blocks - 1.0) * variance_over(blocks) / (variance_over(1.0) - variance_over(blocks))
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    fn margin(mean: Mean) -> String {
        format!("{:.3}", mean.margin().unwrap())
    }

    /// The values of t come from printed tables: 12.706, 2.776 and 2.306 at 1, 4 and 8 degrees of freedom.
    #[test]
    fn margins_are_those_worked_out_from_a_table() {
        assert_eq!(margin(Mean::of(&[1.0, 3.0]).unwrap()), "12.706");
        // The standard error of this mean is 1.
        let five = Mean::of(&[7.0, 9.0, 10.0, 11.0, 13.0]).unwrap();
        assert_eq!(margin(five), "2.776");
        let difference = five.at(14.0).minus(five);
        assert_eq!((difference.value, margin(difference)), (4.0, "3.261".to_owned()));
        assert_eq!(Mean::of_blocks(&[1.0, 3.0], 0.0).unwrap().margin(), None);
        // The standard error is 1, with 2 degrees of freedom.
        assert_eq!(margin(Mean::difference_of(&[1.0, 3.0], &[5.0, 5.0]).unwrap()), "4.303");
        assert_eq!(
            margin(Mean::of(&[2.0; 5]).unwrap().minus(Mean::of(&[1.0; 5]).unwrap())),
            "0.000"
        );
    }

    #[test]
    fn a_margin_covers_the_truth_however_little_of_a_turnover_was_measured() {
        let mean = |values: &[f64]| values.iter().sum::<f64>() / values.len() as f64;
        for (count, overlap) in [(4, 1), (40, 1), (4, 8), (16, 256), (64, 64), (400, 32)] {
            let covered = (0..400).filter(|&seed| {
                // Each request averages `overlap` consecutive draws, as a real request averages the server's
                // speed.
                let mut random = Random::new(seed, "speed", 0);
                let speeds: Vec<f64> = (0..count + overlap - 1).map(|_| random.normal()).collect();
                let requests: Vec<f64> = speeds.windows(overlap).map(mean).collect();
                let means: Vec<f64> = blocks(&requests, 10).map(mean).collect();
                let turnover = ((overlap - 1) * means.len()) as f64 / count as f64;
                mean(&requests).abs()
                    <= Mean::of_blocks(&means, turnover).unwrap().margin().unwrap()
            });
            let covered = covered.count();
            assert!((368..=398).contains(&covered), "{covered} of 400 for {count} of {overlap}");
        }
    }
}
