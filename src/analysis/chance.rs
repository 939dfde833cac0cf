//! How far chance may move a count of rare events.

/// A count that chance seldom passes, where `expected` is usual and `margin` is how many standard
/// deviations to allow. The square root of a count of rare events varies by a half, whatever its
/// size.
pub fn most_by_chance(expected: f64, margin: f64) -> f64 {
    (expected.sqrt() + margin / 2.0).powi(2)
}

/// Likewise, a count that chance seldom falls short of. It is negative if none is certain.
pub fn least_by_chance(expected: f64, margin: f64) -> f64 {
    (expected.sqrt() - margin / 2.0).max(0.0).powi(2) - 1.0
}
