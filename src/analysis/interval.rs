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

/// It takes this many units to show any spread.
pub const FEWEST_UNITS: usize = 2;

/// A mean, and how well it is known.
#[derive(Clone, Copy, Debug)]
pub struct Mean {
    pub value: f64,
    error: Option<SquaredError>,
}

/// The square of a standard error, and its degrees of freedom.
#[derive(Clone, Copy, Debug)]
struct SquaredError {
    value: f64,
    freedom: f64,
}

impl Mean {
    /// With fewer than `fewest` units the error is unknown.
    pub fn of(units: &[f64], fewest: usize) -> Option<Self> {
        let count = units.len() as f64;
        let value = ratio(units.iter().sum(), count).filter(|value| value.is_finite())?;
        if units.len() < fewest.max(FEWEST_UNITS) {
            return Some(Self { value, error: None });
        }
        let freedom = count - 1.0;
        let variance = units.iter().map(|unit| (unit - value).powi(2)).sum::<f64>() / freedom;
        Some(Self { value, error: Some(SquaredError { value: variance / count, freedom }) })
    }

    /// The same error, around another value.
    pub fn at(self, value: f64) -> Self {
        Self { value, ..self }
    }

    /// The difference of two independent means.
    pub fn minus(self, other: Self) -> Self {
        let error = self.error.zip(other.error).map(|(ours, theirs)| ours.plus(theirs));
        Self { value: self.value - other.value, error }
    }

    /// Half the width of the interval.
    pub fn margin(self) -> Option<f64> {
        self.error.map(|error| t(error.freedom) * error.value.sqrt())
    }

    /// The standard error that would give the same interval if it were known exactly.
    pub fn standard_error(self) -> Option<f64> {
        Some(self.margin()? / NORMAL)
    }

    /// The margin of a difference of two means, each of `units` units, if each had `more`.
    pub fn margin_with(self, units: usize, more: usize) -> Option<f64> {
        let squared = self.error?.value * units as f64 / more as f64;
        let freedom = (2 * more - 2) as f64;
        Some(t(freedom) * squared.sqrt())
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

impl SquaredError {
    /// That of a sum or a difference, with Welch's degrees of freedom.
    fn plus(self, other: Self) -> Self {
        let value = self.value + other.value;
        let part = |error: Self| error.value * error.value / error.freedom;
        Self { value, freedom: (value.powi(2) / (part(self) + part(other))).max(1.0) }
    }
}

fn t(freedom: f64) -> f64 {
    T.get(freedom as usize - 1).copied().unwrap_or(NORMAL + 2.6 / freedom)
}
