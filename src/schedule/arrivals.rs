//! The arrival times of an open loop.
//!
//! A hundred random gaps are often a tenth off their mean, and a verdict on the rate that was asked
//! for would then rest on another rate. So gaps come in stretches, each scaled to have exactly the
//! asked mean. For Poisson arrivals that is the same process, given the number that arrived.

use crate::model::load::Arrival;
use crate::model::span::Span;
use crate::model::time::{self, Nanos, SECOND};
use crate::random::Random;

/// A stretch is drawn twice, so it is kept short enough to delay no send. Its mean is then 1% off
/// at most before it is scaled.
const LONGEST_STRETCH: u64 = 10_000;

/// An endless, seeded sequence of times from the cell's start. The first is 0.
pub struct Arrivals {
    kind: Arrival,
    rate: f64,
    ramp_seconds: f64,
    random: Random,
    /// The sum of the gaps so far, each of mean 1. Times are computed from this and not by adding
    /// rounded gaps, so a constant rate does not drift. None before the first arrival.
    position: Option<f64>,
    /// The gaps left in the stretch, and what each is multiplied by.
    gaps_left: u64,
    scale: f64,
}

impl Arrivals {
    pub fn new(kind: Arrival, rate: f64, ramp: Span, seed: u64) -> Self {
        Self {
            kind,
            rate,
            ramp_seconds: time::seconds(ramp.0),
            random: Random::new(seed, "arrivals", 0),
            position: None,
            gaps_left: 0,
            scale: 1.0,
        }
    }

    /// Makes the next so many gaps have the asked mean.
    pub fn begin_stretch(&mut self, gaps: u64) {
        self.gaps_left = gaps.clamp(1, LONGEST_STRETCH);
        let mut ahead = self.random.clone();
        let sum: f64 = (0..self.gaps_left).map(|_| gap(self.kind, &mut ahead)).sum();
        self.scale = self.gaps_left as f64 / sum;
    }

    pub fn is_between_stretches(&self) -> bool {
        self.gaps_left == 0
    }

    pub fn next(&mut self) -> Nanos {
        let position = match self.position {
            Some(position) => position + self.scale * gap(self.kind, &mut self.random),
            None => 0.0,
        };
        self.position = Some(position);
        self.gaps_left = self.gaps_left.saturating_sub(1);
        // While the rate climbs evenly, t seconds hold rate · t² ÷ (2 · ramp) arrivals.
        let unramped = position / self.rate;
        let ramp = self.ramp_seconds;
        let seconds = if unramped < ramp / 2.0 {
            libm::sqrt(2.0 * ramp * unramped)
        } else {
            unramped + ramp / 2.0
        };
        (seconds * SECOND as f64).round() as Nanos
    }
}

/// One gap, of mean 1.
fn gap(kind: Arrival, random: &mut Random) -> f64 {
    match kind {
        Arrival::Constant => 1.0,
        Arrival::Poisson => random.exponential(),
        // The burstiest shapes can give 0, which no scale would stretch.
        Arrival::Gamma(shape) => (random.gamma(shape) / shape).max(f64::EPSILON),
    }
}
