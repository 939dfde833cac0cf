//! Throughput between two levels, on a straight line in log-log.
//!
//! Real curves bend, most in the middle of a wide gap. The ranges here cover nine in ten of the levels
//! that were left out of InferenceX's published curves; `docs/capacity.md` has the method.

use crate::stats::estimate::Estimate;
use crate::stats::policy::{BEND_BY_LOAD, BEND_BY_SPEED};

#[derive(Clone, Copy)]
pub struct Knot {
    /// Its concurrency, or its per-user speed.
    pub at: f64,
    pub throughput: f64,
    /// Half the 95% interval of that, as a share.
    pub margin: f64,
}

/// None outside the two, as nothing is extrapolated.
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
    let way = (at / from.at).ln() / (to.at / from.at).ln();
    if !(0.0..=1.0).contains(&way) {
        return None;
    }
    let value = from.throughput * (to.throughput / from.throughput).powf(way);
    let bulge = 4.0 * way * (1.0 - way) * gap.ln().abs();
    let measured = from.margin + way * (to.margin - from.margin);
    let off = |bend: f64| (bend * bulge).hypot(measured).exp();
    Some(Estimate { value, low: Some(value / off(below)), high: Some(value * off(above)) })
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
