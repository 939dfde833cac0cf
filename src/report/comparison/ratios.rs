//! A ratio and its interval, as text.

use crate::answers::compare::ratio::Ratio;
use crate::model::text::number;

pub(super) fn times(ratio: f64) -> String {
    number(ratio) + "×"
}

/// `2.10× (1.95–2.26)`.
pub(super) fn with_range(ratio: f64, range: Option<(f64, f64)>) -> String {
    match range {
        Some((low, high)) => format!("{} ({}–{})", times(ratio), number(low), number(high)),
        None => times(ratio),
    }
}

pub(super) fn with_interval(ratio: &Ratio) -> String {
    with_range(ratio.ratio.value, ratio.ratio.interval())
}
