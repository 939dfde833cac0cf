//! Summaries of more values than can be kept.

use crate::model::results::distribution::{Distribution, ratio};
use hdrhistogram::Histogram;

/// Three significant digits keep percentiles within 0.1%.
const SIGNIFICANT_DIGITS: u8 = 3;

/// A histogram of values that are too many to keep. Values are integers, in thousandths of their unit.
/// Percentiles are within 0.1%, and the mean and the maximum are exact.
pub struct Pooled {
    histogram: Histogram<u64>,
    sum: f64,
    max: u64,
}

impl Default for Pooled {
    fn default() -> Self {
        Self {
            histogram: Histogram::new(SIGNIFICANT_DIGITS)
                .expect("three digits are a valid precision"),
            sum: 0.0,
            max: 0,
        }
    }
}

impl Pooled {
    pub fn add(&mut self, thousandths: u64, times: u64) {
        if times > 0 && self.histogram.record_n(thousandths, times).is_ok() {
            self.sum += thousandths as f64 * times as f64;
            self.max = self.max.max(thousandths);
        }
    }

    pub fn distribution(&self) -> Option<Distribution> {
        let count = self.histogram.len();
        let mean = ratio(self.sum / 1e3, count as f64)?;
        let std = self.histogram.stdev() / 1e3;
        Some(Distribution::new(count, mean, std, |share| self.thousandths_at(share) as f64 / 1e3))
    }

    fn thousandths_at(&self, share: f64) -> u64 {
        if share < 1.0 {
            self.histogram.lowest_equivalent(self.histogram.value_at_quantile(share))
        } else {
            self.max
        }
    }
}
