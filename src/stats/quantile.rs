//! Percentiles with confidence intervals.
//!
//! A percentile is within a limit if at most its share of the requests is over it. So its interval
//! runs between the two requests at which a binomial test of that share changes its answer, as in MLPerf
//! LoadGen's early stopping. Slow requests come in clusters, so the test takes the effective sample size.

use super::estimate::{Estimate, Mean, Risk, blocks, overlap_factor};
use super::policy::{FEWEST_BLOCKS, FEWEST_REQUESTS, MOST_BLOCKS, SLOW_SHARE, UNSEEN_TAIL_POWER};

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

/// Latencies, of which a failed request's is infinite.
pub struct Sample {
    sorted: Vec<f64>,
    /// The share that may be above the percentile.
    tail: f64,
    /// How many times more the number above it varies than that of independent requests would.
    clustering: f64,
    /// The length of the sample, as a multiple of a run of correlated requests.
    turnovers: f64,
}

impl Sample {
    /// `in_order` is in the order sent, and `overlap` consecutive requests are correlated. None if
    /// there are none.
    pub fn new(in_order: &[f64], percentile: f64, overlap: f64) -> Option<Self> {
        let mut sorted = in_order.to_vec();
        sorted.sort_unstable_by(f64::total_cmp);
        sorted.first()?;
        let tail = 1.0 - percentile / 100.0;
        let turnovers = in_order.len() as f64 / overlap;
        // A rare tail has too few requests to show its clusters, so the slow requests stand in for it.
        let slow = of_sorted(&sorted, 1.0 - tail.max(SLOW_SHARE));
        Some(Self { clustering: clustering(in_order, slow, turnovers), sorted, tail, turnovers })
    }

    pub fn percentile(&self) -> f64 {
        of_sorted(&self.sorted, 1.0 - self.tail)
    }

    /// The percentile of the long run. Its high end is infinite if the sample sets no bound on it.
    pub fn estimate(&self, risk: Risk) -> Estimate {
        let has_enough =
            self.sorted.len() as u64 >= FEWEST_REQUESTS || self.surely_above(risk, 1.0).is_some();
        let high = if has_enough { self.extrapolated(risk) } else { f64::INFINITY };
        let (value, low) = (self.percentile(), self.bound(Self::surely_below, risk).unwrap_or(0.0));
        Estimate::between(low.min(value), value, high.max(value))
    }

    /// The logarithm of the percentile, with an interval that is always finite.
    pub fn logarithm(&self) -> Mean {
        let value = self.percentile().ln();
        if self.sorted.len() < FEWEST_BLOCKS {
            return Mean::without_error(value);
        }
        let low = self.bound(Self::surely_below, Risk::STATED).unwrap_or(self.sorted[0]);
        let high = self.bound(Self::surely_above, Risk::STATED).unwrap_or(self.slowest(0));
        let by_order = Mean::with_margin(value, (value - low.ln()).max(high.ln() - value));
        if self.sorted.len() as u64 >= FEWEST_REQUESTS {
            return by_order;
        }
        // So few may lie close together by chance, which Student's t allows for.
        let logarithms = Vec::from_iter(self.sorted.iter().map(|latency| latency.ln()));
        let by_spread = Mean::of(&logarithms).map_or(by_order, |mean| mean.at(value));
        by_spread.at_least(by_order.margin().unwrap_or(0.0))
    }

    /// One end of the interval. With too few clusters for the binomial test, it is the end for independent
    /// requests, moved as much further out as a standard error grows.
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

    /// The latency that this many requests are slower than.
    fn slowest(&self, slower: usize) -> f64 {
        self.sorted[self.sorted.len() - 1 - slower]
    }

    /// How many requests are expected above the percentile, and how far chance moves that number.
    fn count_above(&self, risk: Risk, clustering: f64) -> (f64, f64) {
        let expected = self.tail * self.sorted.len() as f64;
        (expected, risk.z_score() * (expected * (1.0 - self.tail) * clustering).sqrt())
    }

    /// A latency that too few requests are above for the percentile to be above it.
    fn surely_above(&self, risk: Risk, clustering: f64) -> Option<f64> {
        let (expected, chance) = self.count_above(risk, clustering);
        (expected > chance).then(|| self.slowest((expected - chance) as usize))
    }

    /// A latency that too many requests reach for the percentile to be below it.
    fn surely_below(&self, risk: Risk, clustering: f64) -> Option<f64> {
        let (expected, chance) = self.count_above(risk, clustering);
        // A count of rare events has a long upper tail (the Cornish-Fisher term).
        let skew = (risk.z_score().powi(2) - 1.0) / 6.0 * (1.0 - 2.0 * self.tail) * clustering;
        let too_many = (expected + chance + skew + 0.5).ceil() as usize;
        (too_many <= self.sorted.len()).then(|| self.slowest(too_many.max(1) - 1))
    }

    /// An upper bound that follows the tail beyond the sample, where that is too small or too short.
    fn extrapolated(&self, risk: Risk) -> f64 {
        let (expected, chance) = self.count_above(risk, self.clustering);
        // How many times as large the sample would have to be. The maximum is taken to be one in a thousand.
        let needed = if expected > 0.0 { (chance / expected).powi(2) } else { 1e3 };
        let if_unseen = (needed / self.clustering).max(FEWEST_BLOCKS as f64 / self.turnovers);
        let within_sample = self.surely_above(risk, self.clustering);
        let by_its_tail =
            within_sample.unwrap_or_else(|| self.slowest(0) * needed.powf(self.tail_power()));
        by_its_tail
            .max(within_sample.unwrap_or(self.slowest(0)) * if_unseen.powf(UNSEEN_TAIL_POWER))
    }

    /// The power law that fits the slow requests (Hill's estimator). Above 1, latency would have no mean.
    fn tail_power(&self) -> f64 {
        let count = ((self.sorted.len() as f64 * SLOW_SHARE) as usize)
            .max(FEWEST_BLOCKS)
            .min(self.sorted.len() - 1);
        let excess = |slower| (self.slowest(slower) / self.slowest(count)).ln();
        let power = (0..count).map(excess).sum::<f64>() / count as f64;
        if power.is_finite() { power.min(1.0) } else { 0.0 }
    }
}

/// By batch means of the share of requests that are slower than `slow`.
fn clustering(in_order: &[f64], slow: f64, turnovers: f64) -> f64 {
    let share_in = |block: &[f64]| {
        block.iter().filter(|&&latency| latency > slow || latency.is_infinite()).count() as f64
            / block.len() as f64
    };
    let shares: Vec<f64> = blocks(in_order, MOST_BLOCKS).map(share_in).collect();
    let share = share_in(in_order);
    let count = shares.len() as f64;
    let if_independent = share * (1.0 - share) / in_order.len() as f64;
    let Some(margin) = Mean::of(&shares).and_then(Mean::margin).filter(|_| if_independent > 0.0)
    else {
        return 1.0;
    };
    // The variance is itself uncertain, and the margin allows for that.
    let variance = (margin / Risk::STATED.z_score()).powi(2);
    let overlap = overlap_factor(count, count / turnovers.max(FEWEST_BLOCKS as f64));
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
    fn a_small_sample_needs_room_below_the_limit_and_a_tiny_one_bounds_no_tail() {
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
            // Of an exponential distribution with a mean of 1.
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
