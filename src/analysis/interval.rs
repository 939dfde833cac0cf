//! 95% confidence intervals, by Student's t over units that are close to independent: repeats, or
//! long blocks of one cell. Single requests never are, since those in a batch rise and fall together.

use crate::model::results::distribution::{Estimate, ratio};
use distrs::StudentsT;

/// A 95% interval reaches up to this quantile.
const UPPER_QUANTILE: f64 = 0.975;
/// What Student's t at that quantile tends to.
pub const NORMAL: f64 = 1.96;
/// The degrees of freedom of an error that needs no more widening.
const KNOWN_EXACTLY: f64 = 1e4;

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

    /// One whose standard error is known.
    pub fn with_error(value: f64, error: f64) -> Self {
        Self { value, error: Some(SquaredError { value: error * error, freedom: KNOWN_EXACTLY }) }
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
    pub fn effective_error(self) -> Option<f64> {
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

/// Welch's degrees of freedom are themselves an estimate, so they are rounded down to be safe.
fn t(freedom: f64) -> f64 {
    StudentsT::ppf(UPPER_QUANTILE, freedom.floor())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn margin(mean: Mean) -> String {
        format!("{:.3}", mean.margin().unwrap())
    }

    /// The values of t are those of printed tables: 12.706, 2.776 and 2.306 at 1, 4 and 8.
    #[test]
    fn margins_are_those_worked_out_from_a_table() {
        assert_eq!(margin(Mean::of(&[1.0, 3.0], 2).unwrap()), "12.706");
        // Its standard error is 1.
        let five = Mean::of(&[7.0, 9.0, 10.0, 11.0, 13.0], 2).unwrap();
        assert_eq!(margin(five), "2.776");
        let difference = five.at(14.0).minus(five);
        assert_eq!((difference.value, margin(difference)), (4.0, "3.261".to_owned()));
        assert_eq!(Mean::of(&[1.0, 3.0], 3).unwrap().margin(), None);
    }
}
