//! Percentiles with confidence intervals.
//!
//! A percentile is within a limit if the share of requests over the limit is small enough, such as 1% for
//! p99. So the percentile's interval runs between the two requests at which a binomial test of that share
//! changes its answer, as in MLPerf LoadGen's early stopping. Slow requests come in clusters, so the test
//! uses the effective sample size.

use super::estimate::{Estimate, Mean, Risk, blocks, overlap_factor};
use super::policy::{MAX_BLOCKS, MIN_BLOCKS, MIN_REQUESTS, SLOW_SHARE, UNSEEN_TAIL_POWER};

/// Linear interpolation between the nearest ranks, as numpy does. `sorted` must not be empty.
pub fn of_sorted(sorted: &[f64], share: f64) -> f64 {
    let rank = share * (sorted.len() - 1) as f64;
    let below = sorted[rank.floor() as usize];
    let above = sorted[rank.ceil() as usize];
    if below == above || above.is_infinite() {
        above
    } else {
        below + (above - below) * rank.fract()
    }
}

/// A sample of latencies. The latency of a failed request is infinite.
pub struct Sample {
    sorted: Vec<f64>,
    /// The share of the requests that may be above the percentile.
    tail: f64,
    /// The variance of the number of requests above the percentile, divided by its variance for independent
    /// requests.
    clustering: f64,
    /// The number of requests in the sample, divided by the number of consecutive requests that are
    /// correlated.
    turnovers: f64,
}

impl Sample {
    /// `in_order` has the latencies in the order sent, and `overlap` consecutive requests are correlated.
    /// None if `in_order` is empty.
    pub fn new(in_order: &[f64], percentile: f64, overlap: f64) -> Option<Self> {
        let mut sorted = in_order.to_vec();
        sorted.sort_unstable_by(f64::total_cmp);
        sorted.first()?;
        let tail = 1.0 - percentile / 100.0;
        let turnovers = in_order.len() as f64 / overlap;
        // A small tail has too few requests to show its clusters, so the slowest `SLOW_SHARE` is used
        // instead.
        let slow = of_sorted(&sorted, 1.0 - tail.max(SLOW_SHARE));
        Some(Self { clustering: clustering(in_order, slow, turnovers), sorted, tail, turnovers })
    }

    pub fn percentile(&self) -> f64 {
        of_sorted(&self.sorted, 1.0 - self.tail)
    }

    /// The long-run percentile. The high end of the interval is infinite if the sample gives no upper bound.
    pub fn estimate(&self, risk: Risk) -> Estimate {
        let has_enough =
            self.sorted.len() as u64 >= MIN_REQUESTS || self.upper_bound(risk, 1.0).is_some();
        let high = if has_enough { self.extrapolated(risk) } else { f64::INFINITY };
        let (value, low) = (self.percentile(), self.bound(Self::lower_bound, risk).unwrap_or(0.0));
        Estimate::between(low.min(value), value, high.max(value))
    }

    /// The logarithm of the percentile, with an interval that is always finite.
    pub fn logarithm(&self) -> Mean {
        let value = self.percentile().ln();
        if self.sorted.len() < MIN_BLOCKS {
            return Mean::without_error(value);
        }
        let low = self.bound(Self::lower_bound, Risk::STATED).unwrap_or(self.sorted[0]);
        let high = self.bound(Self::upper_bound, Risk::STATED).unwrap_or(self.slowest(0));
        let by_order = Mean::with_margin(value, (value - low.ln()).max(high.ln() - value));
        if self.sorted.len() as u64 >= MIN_REQUESTS {
            return by_order;
        }
        // A few values may be close together by chance. Student's t allows for this.
        let logarithms = Vec::from_iter(self.sorted.iter().map(|latency| latency.ln()));
        let by_spread = Mean::of(&logarithms).map_or(by_order, |mean| mean.at(value));
        by_spread.at_least(by_order.margin().unwrap_or(0.0))
    }

    /// One end of the interval. If there are too few clusters for the binomial test, this takes the end for
    /// independent requests. It then moves that end outwards by the factor by which clustering increases a
    /// standard error.
    fn bound(&self, end: fn(&Self, Risk, f64) -> Option<f64>, risk: Risk) -> Option<f64> {
        end(self, risk, self.clustering).or_else(|| {
            let (value, if_independent) = (self.percentile(), end(self, risk, 1.0)?);
            let moved = value * (if_independent / value).powf(self.clustering.sqrt());
            if if_independent == value {
                Some(value)
            } else {
                Some(moved).filter(|it| !it.is_nan())
            }
        })
    }

    /// The latency in the sample that has `slower` requests above it.
    fn slowest(&self, slower: usize) -> f64 {
        self.sorted[self.sorted.len() - 1 - slower]
    }

    /// The expected number of requests above the percentile, and the margin of error of that number.
    fn count_above(&self, risk: Risk, clustering: f64) -> (f64, f64) {
        let expected = self.tail * self.sorted.len() as f64;
        (expected, risk.z_score() * (expected * (1.0 - self.tail) * clustering).sqrt())
    }

    /// An upper bound on the percentile: a latency that significantly fewer requests than expected exceed.
    /// None if the sample is too small.
    fn upper_bound(&self, risk: Risk, clustering: f64) -> Option<f64> {
        let (expected, margin) = self.count_above(risk, clustering);
        (expected > margin).then(|| self.slowest((expected - margin) as usize))
    }

    /// A lower bound on the percentile: a latency that significantly more requests than expected reach. None
    /// if the sample is too small.
    fn lower_bound(&self, risk: Risk, clustering: f64) -> Option<f64> {
        let (expected, margin) = self.count_above(risk, clustering);
        // A count of rare events has a long upper tail (the Cornish-Fisher term).
        let skew = (risk.z_score().powi(2) - 1.0) / 6.0 * (1.0 - 2.0 * self.tail) * clustering;
        let too_many = (expected + margin + skew + 0.5).ceil() as usize;
        (too_many <= self.sorted.len()).then(|| self.slowest(too_many.max(1) - 1))
    }

    /// An upper bound on the percentile. If the sample is too small or too short, the bound extrapolates the
    /// tail.
    fn extrapolated(&self, risk: Risk) -> f64 {
        let (expected, margin) = self.count_above(risk, self.clustering);
        // The factor by which the sample would have to grow to give a bound. For p100, the factor is set to
        // 1,000.
        let needed = if expected > 0.0 { (margin / expected).powi(2) } else { 1e3 };
        let if_unseen = (needed / self.clustering).max(MIN_BLOCKS as f64 / self.turnovers);
        let within_sample = self.upper_bound(risk, self.clustering);
        let by_its_tail =
            within_sample.unwrap_or_else(|| self.slowest(0) * needed.powf(self.tail_power()));
        by_its_tail
            .max(within_sample.unwrap_or(self.slowest(0)) * if_unseen.powf(UNSEEN_TAIL_POWER))
    }

    /// The exponent of the power law that fits the slow requests (Hill's estimator). It is capped at 1,
    /// because with a larger exponent the latency would have no mean.
    fn tail_power(&self) -> f64 {
        let count = ((self.sorted.len() as f64 * SLOW_SHARE) as usize)
            .max(MIN_BLOCKS)
            .min(self.sorted.len() - 1);
        let excess = |slower| (self.slowest(slower) / self.slowest(count)).ln();
        let power = (0..count).map(excess).sum::<f64>() / count as f64;
        if power.is_finite() { power.min(1.0) } else { 0.0 }
    }
}

/// Estimates `Sample::clustering`, by batch means of the share of requests that are slower than `slow`.
fn clustering(in_order: &[f64], slow: f64, turnovers: f64) -> f64 {
    let share_in = |block: &[f64]| {
        block.iter().filter(|&&latency| latency > slow || latency.is_infinite()).count() as f64
            / block.len() as f64
    };
    let shares: Vec<f64> = blocks(in_order, MAX_BLOCKS).map(share_in).collect();
    let share = share_in(in_order);
    let count = shares.len() as f64;
    let if_independent = share * (1.0 - share) / in_order.len() as f64;
    let Some(margin) = Mean::of(&shares).and_then(Mean::margin).filter(|_| if_independent > 0.0)
    else {
        return 1.0;
    };
    // The variance is itself uncertain, and the margin allows for that.
    let variance = (margin / Risk::STATED.z_score()).powi(2);
    let overlap = overlap_factor(count, count / turnovers.max(MIN_BLOCKS as f64));
    (overlap * variance / if_independent).max(1.0)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::random::Random;

    fn high(latencies: &[f64], percentile: f64) -> f64 {
        Sample::new(latencies, percentile, 0.0).unwrap().estimate(Risk::STATED).high.unwrap()
    }

    #[test]
    fn a_small_sample_has_a_wide_upper_bound_and_a_tiny_sample_has_none() {
        assert_eq!(high(&[1.0; 19], 99.0), f64::INFINITY);
        // 380 requests would show a p99, and 19 to the power of a quarter is 2.09.
        assert!((high(&[1.0; 20], 99.0) - 2.09).abs() < 0.01);
        assert_eq!([high(&[1.0; 400], 99.0), high(&[1.0; 6], 50.0)], [1.0, 1.0]);
    }

    #[test]
    fn any_sample_has_an_interval_around_its_percentile() {
        for seed in 0..2000 {
            let random = &mut Random::new(seed, "sample", 0);
            let count = 1 + random.below(30);
            let mut latency = || {
                let usual = random.exponential();
                *random.pick(&[0.0, 1.0, f64::INFINITY, usual, usual, usual])
            };
            let latencies = Vec::from_iter((0..count).map(|_| latency()));
            let percentile = *random.pick(&[1.0, 50.0, 90.0, 99.9, 100.0]);
            let sample = Sample::new(&latencies, percentile, random.below(50) as f64).unwrap();
            let estimate = sample.estimate(Risk::STATED);
            let (low, high) = estimate.interval().unwrap();
            assert!(
                low <= estimate.value && estimate.value <= high,
                "{estimate:?} of {latencies:?}"
            );
        }
    }

    #[test]
    fn the_interval_covers_the_percentile_of_requests_that_are_slow_in_clusters() {
        for (count, cluster, percentile) in
            [(100, 1, 90.0), (1000, 1, 99.0), (2000, 20, 90.0), (2000, 20, 99.0)]
        {
            // The true percentile of an exponential distribution with a mean of 1.
            let truth = -f64::ln(1.0 - percentile / 100.0);
            let covered = (0..200).filter(|&seed| {
                let mut random = Random::new(seed, "latency", 0);
                let clusters = (0..count / cluster).map(|_| vec![random.exponential(); cluster]);
                let sample = Sample::new(
                    &Vec::from_iter(clusters.flatten()),
                    percentile,
                    cluster as f64 - 1.0,
                );
                let (low, high) = sample.unwrap().estimate(Risk::STATED).interval().unwrap();
                (low..=high).contains(&truth)
            });
            let covered = covered.count();
            assert!(
                covered >= 180,
                "{covered} of 200 for p{percentile} of {count} in clusters of {cluster}"
            );
        }
    }
}
