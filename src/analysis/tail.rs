//! Bounds on a percentile of a latency, from a sample that may be too small to hold it.

use super::chance::{least_by_chance, most_by_chance};
use crate::model::results::distribution::ratio;

/// The slowest tenth shows how steep the tail is, and how its requests cluster.
const TAIL_SHARE: f64 = 0.1;
const FEWEST_IN_TAIL: usize = 3;
/// Clustering is measured over this many consecutive blocks, if each has at least five requests.
const BLOCKS: usize = 8;
const FEWEST_FOR_BLOCKS: usize = 5 * BLOCKS;

pub struct Tail {
    slowest_first: Vec<f64>,
    /// How many are expected above the percentile.
    expected: f64,
    /// The standard deviation of that count, as a multiple of that of rare, independent events.
    spread: f64,
}

impl Tail {
    /// `latencies` are in the order sent.
    pub fn new(latencies: Vec<f64>, percentile: f64) -> Self {
        let share = 1.0 - percentile / 100.0;
        let mut slowest_first = latencies.clone();
        slowest_first.sort_unstable_by(|a, b| b.total_cmp(a));
        let rank = (share.max(TAIL_SHARE) * latencies.len() as f64) as usize;
        let clustering = match slowest_first.get(rank) {
            Some(&slow) if latencies.len() >= FEWEST_FOR_BLOCKS => clustering(&latencies, slow),
            _ => 1.0,
        };
        Self {
            expected: share * latencies.len() as f64,
            spread: (clustering * (1.0 - share)).sqrt(),
            slowest_first,
        }
    }

    pub fn len(&self) -> usize {
        self.slowest_first.len()
    }

    /// That of the sample itself.
    pub fn percentile(&self) -> Option<f64> {
        self.slowest_first.get(self.expected as usize).copied()
    }

    pub fn least(&self) -> Option<f64> {
        self.slowest_first.last().copied()
    }

    /// `caution` is how many standard errors to allow for.
    pub fn lower_bound(&self, caution: f64) -> Option<f64> {
        // A limit on the slowest request is broken by any one that is over it.
        let rank = match self.expected {
            0.0 => 1.0,
            expected => most_by_chance(expected, caution * self.spread).ceil(),
        };
        self.slowest_first.get(rank as usize - 1).copied()
    }

    /// Past the slowest request the tail is taken to be exponential: as steep as in the sample,
    /// and rising by at least the share `unseen` for each factor of e.
    pub fn upper_bound(&self, caution: f64, unseen: f64) -> f64 {
        let margin = caution * self.spread;
        let surely_above = least_by_chance(self.expected, margin);
        let Some(&slowest) = self.slowest_first.first() else { return f64::INFINITY };
        if surely_above >= 0.0 {
            return self.slowest_first[surely_above as usize];
        }
        // The slowest request is not outdone by one that is rarer than the sample is long.
        let rarest = if self.expected > 0.0 { self.expected } else { 1.0 };
        let shortfall = most_by_chance(1.0, margin) / rarest;
        slowest + self.steepness().max(unseen * slowest) * shortfall.ln()
    }

    /// The mean by which the slowest tenth pass the rest.
    fn steepness(&self) -> f64 {
        let count = ((TAIL_SHARE * self.len() as f64) as usize).max(FEWEST_IN_TAIL);
        let count = count.min(self.len() - 1);
        let next_slowest = self.slowest_first[count];
        let excess = self.slowest_first[..count].iter().map(|slow| slow - next_slowest);
        excess.sum::<f64>() / count.max(1) as f64
    }
}

/// How many times more the number of slow requests varies from block to block than it would if
/// each were slow by itself. Requests that share a batch or a queue are slow together.
fn clustering(latencies: &[f64], slow: f64) -> f64 {
    let size = latencies.len() / BLOCKS;
    let slow_in = |block: &[f64]| block.iter().filter(|&&latency| latency > slow).count() as f64;
    let counts: Vec<f64> = latencies.chunks_exact(size).take(BLOCKS).map(slow_in).collect();
    let mean = counts.iter().sum::<f64>() / BLOCKS as f64;
    let squares: f64 = counts.iter().map(|count| (count - mean).powi(2)).sum();
    let if_independent = mean * (1.0 - mean / size as f64);
    ratio(squares / (BLOCKS - 1) as f64, if_independent).unwrap_or(1.0).max(1.0)
}
