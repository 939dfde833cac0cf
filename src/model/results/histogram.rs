//! The shape of a latency's distribution, for the charts of a cell.

const BINS: usize = 20;
/// The bins cover at least this factor, so that nearly equal values do not look widely spread.
const NARROWEST_RANGE: f64 = 1.5;

/// The bins have equal widths on a logarithmic scale, so that a few slow requests do not hide the others.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Histogram {
    pub lowest: f64,
    pub highest: f64,
    pub counts: [u32; BINS],
}

impl Histogram {
    /// Counts the positive values. None if there are none.
    pub fn of_sorted(values: &[f64]) -> Option<Self> {
        let positive = &values[values.partition_point(|&value| value <= 0.0)..];
        let lowest = *positive.first()?;
        let highest = positive.last()?.max(NARROWEST_RANGE * lowest);
        let bin_width = (highest / lowest).ln() / BINS as f64;
        let mut counts = [0; BINS];
        for value in positive {
            let bin = ((value / lowest).ln() / bin_width) as usize;
            counts[bin.min(BINS - 1)] += 1;
        }
        Some(Self { lowest, highest, counts })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_bin_covers_the_same_factor() {
        // The range is 20 doublings, so each bin is one doubling.
        let values = [0.0, 1.0, 1.9, 2.1, 1000.0, 1_048_576.0];
        let counts = Histogram::of_sorted(&values).unwrap().counts;
        assert_eq!([counts[0], counts[1], counts[9], counts[19]], [2, 1, 1, 1]);
        assert_eq!(Histogram::of_sorted(&[5.0, 5.01]).unwrap().counts[0], 2);
    }
}
