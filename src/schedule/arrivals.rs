//! The arrival times of an open loop.

use crate::plan::units::{Arrival, Span};
use crate::random::Random;
use crate::sys::clock::{self, Nanos};

/// An endless, seeded sequence of times from the cell's start. The first is 0.
pub struct Arrivals {
    kind: Arrival,
    rate: f64,
    ramp_seconds: f64,
    random: Random,
    /// The sum of the gaps so far, each of mean 1. Times are computed from this and not by adding
    /// rounded gaps, so a constant rate does not drift.
    position: f64,
}

impl Arrivals {
    pub fn new(kind: Arrival, rate: f64, ramp: Span, seed: u64) -> Self {
        let random = Random::new(seed, "arrivals", 0);
        Self { kind, rate, ramp_seconds: clock::seconds(ramp.0), random, position: 0.0 }
    }
}

impl Iterator for Arrivals {
    type Item = Nanos;

    fn next(&mut self) -> Option<Nanos> {
        // While the rate climbs evenly, t seconds hold rate · t² ÷ (2 · ramp) arrivals.
        let (unramped, ramp) = (self.position / self.rate, self.ramp_seconds);
        let seconds = if unramped < ramp / 2.0 {
            libm::sqrt(2.0 * ramp * unramped)
        } else {
            unramped + ramp / 2.0
        };
        self.position += match self.kind {
            Arrival::Constant => 1.0,
            Arrival::Poisson => self.random.exponential(),
            Arrival::Gamma(shape) => self.random.gamma(shape) / shape,
        };
        Some((seconds * clock::SECOND as f64).round() as Nanos)
    }
}
