//! 95% confidence intervals, by Student's t over units that are close to independent: repeats, or
//! long blocks of one cell. Single requests never are, since those in a batch rise and fall together.

use crate::model::results::distribution::{Estimate, ratio};

/// Student's t at 97.5%, from one degree of freedom up.
const T: [f64; 15] = [
    12.706, 4.303, 3.182, 2.776, 2.571, 2.447, 2.365, 2.306, 2.262, 2.228, 2.201, 2.179, 2.160,
    2.145, 2.131,
];
/// What it tends to.
const NORMAL: f64 = 1.96;

/// A mean, its squared standard error, and the degrees of freedom of that.
#[derive(Clone, Copy, Debug)]
pub struct Mean {
    pub value: f64,
    error: Option<(f64, f64)>,
}

impl Mean {
    /// With fewer than `fewest` units the error is unknown.
    pub fn of(units: &[f64], fewest: usize) -> Option<Self> {
        let count = units.len() as f64;
        let value = ratio(units.iter().sum(), count).filter(|value| value.is_finite())?;
        let variance =
            || units.iter().map(|unit| (unit - value).powi(2)).sum::<f64>() / (count - 1.0);
        Some(Self {
            value,
            error: (units.len() >= fewest.max(2)).then(|| (variance() / count, count - 1.0)),
        })
    }

    pub fn at(self, value: f64) -> Self {
        Self { value, ..self }
    }

    /// The difference of two independent means, with Welch's degrees of freedom.
    pub fn minus(self, other: Self) -> Self {
        let welch = |((a, a_freedom), (b, b_freedom)): ((f64, f64), (f64, f64))| {
            (a + b, ((a + b).powi(2) / (a * a / a_freedom + b * b / b_freedom)).max(1.0))
        };
        Self { value: self.value - other.value, error: self.error.zip(other.error).map(welch) }
    }

    /// Half the width of the interval.
    pub fn margin(self) -> Option<f64> {
        self.error.map(|(squared, freedom)| t(freedom) * squared.sqrt())
    }

    /// The standard error that would give the same interval if it were known exactly.
    pub fn standard_error(self) -> Option<f64> {
        Some(self.margin()? / NORMAL)
    }

    /// The margin of a difference of two means, each of `units` units, if each had `more`.
    pub fn margin_with(self, units: usize, more: usize) -> Option<f64> {
        let (squared, _) = self.error?;
        Some(t((2 * more - 2) as f64) * (squared * units as f64 / more as f64).sqrt())
    }

    /// The interval, passed through a rising function such as `exp`.
    pub fn estimate(self, back: fn(f64) -> f64) -> Estimate {
        Estimate {
            value: back(self.value),
            low: self.margin().map(|margin| back(self.value - margin)),
            high: self.margin().map(|margin| back(self.value + margin)),
        }
    }
}

fn t(freedom: f64) -> f64 {
    T.get(freedom as usize - 1).copied().unwrap_or(NORMAL + 2.6 / freedom)
}
