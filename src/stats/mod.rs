//! The statistical method behind every answer. `docs/method.md` explains the method.
//!
//! A cell is cut into blocks, the blocks give an estimate with a confidence interval, and the interval is
//! compared with a limit. This module works on numbers only, and imports no other module of inferload.

pub mod change;
pub mod estimate;
pub mod policy;
pub mod quantile;

use estimate::{Estimate, Mean};
use std::cmp::Ordering;

/// Whether a positive quantity is at most `limit`. None if the interval is inconclusive.
///
/// An answer needs an interval that crosses the limit by no more than the tolerance. The estimate's side of
/// the limit then gives the answer. Without a tolerance, a load exactly at the limit could be measured for
/// ever.
pub fn is_at_most(estimate: Estimate, limit: f64) -> Option<bool> {
    let (low, high) = estimate.interval()?;
    if estimate.value <= limit {
        (high <= limit * (1.0 + policy::TOLERANCE)).then_some(true)
    } else {
        (low >= limit * (1.0 - policy::TOLERANCE)).then_some(false)
    }
}

/// Orders two figures, given the difference of their logarithms. The figures are equal if the interval of the
/// difference includes zero, or if the difference is within the tolerance.
pub fn order(difference: Mean) -> Ordering {
    let noise = difference.margin().unwrap_or(0.0).max(policy::TOLERANCE.ln_1p());
    if difference.value.abs() > noise { difference.value.total_cmp(&0.0) } else { Ordering::Equal }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_may_pass_the_limit_only_by_the_tolerance() {
        let decide = |low, value, high| is_at_most(Estimate::between(low, value, high), 100.0);
        assert_eq!(decide(90.0, 99.0, 102.0), Some(true));
        assert_eq!(decide(90.0, 99.0, 104.0), None);
        assert_eq!(decide(98.0, 101.0, 150.0), Some(false));
        assert_eq!(decide(96.0, 101.0, 102.0), None);
        assert_eq!(is_at_most(Estimate { value: 1.0, low: None, high: None }, 100.0), None);
    }
}
