//! Interpolates throughput between two levels, on a straight line in log-log.
//!
//! Real curves bend, most of all in the middle of a wide gap. The ranges were tested by removing levels from
//! InferenceX's published curves, and they cover 90% of those levels. `docs/validation.md` describes the
//! method.

use crate::stats::estimate::Estimate;
use crate::stats::policy::{BEND_BY_LOAD, BEND_BY_SPEED};

/// A measured level that the interpolation passes through.
#[derive(Clone, Copy)]
pub struct Knot {
    /// The level's concurrency, or its per-user speed.
    pub at: f64,
    pub throughput: f64,
    /// The relative margin of error of `throughput`, at 95% confidence.
    pub margin: f64,
}

/// The throughput at `load`. None if `load` is outside the two ends, because nothing is extrapolated.
pub fn by_load(ends: [Knot; 2], load: f64) -> Option<Estimate> {
    on_line(ends, load, BEND_BY_LOAD, ends[1].at / ends[0].at)
}

pub fn by_speed(ends: [Knot; 2], speed: f64) -> Option<Estimate> {
    on_line(ends, speed, BEND_BY_SPEED, ends[1].throughput / ends[0].throughput)
}

fn on_line(
    [from, to]: [Knot; 2],
    at: f64,
    (below, above): (f64, f64),
    gap: f64,
) -> Option<Estimate> {
    let fraction = (at / from.at).ln() / (to.at / from.at).ln();
    if !(0.0..=1.0).contains(&fraction) {
        return None;
    }
    let value = from.throughput * (to.throughput / from.throughput).powf(fraction);
    let bulge = 4.0 * fraction * (1.0 - fraction) * gap.ln().abs();
    let measured = from.margin + fraction * (to.margin - from.margin);
    let error_factor = |bend: f64| (bend * bulge).hypot(measured).exp();
    Some(Estimate {
        value,
        low: Some(value / error_factor(below)),
        high: Some(value * error_factor(above)),
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_middle_is_the_geometric_mean_and_nothing_lies_outside() {
        let ends = [(80.0, 400.0), (20.0, 1600.0)].map(|(at, throughput)| Knot {
            at,
            throughput,
            margin: 0.0,
        });
        let middle = by_speed(ends, 40.0).unwrap();
        assert!((middle.value - 800.0).abs() < 1e-9);
        assert!(middle.low > Some(400.0) && middle.low < Some(800.0) && middle.high < Some(1700.0));
        assert_eq!(by_speed(ends, 80.0).unwrap().interval(), Some((400.0, 400.0)));
        assert!(by_speed(ends, 81.0).is_none() && by_speed(ends, 19.0).is_none());
    }
}
