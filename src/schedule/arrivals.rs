//! The arrival times of an open loop.
//!
//! The mean of 100 random gaps is often 10% off. A verdict on the requested rate would then be based on a
//! different rate. So gaps are drawn in stretches, and each stretch is scaled to exactly the requested mean.
//! For Poisson arrivals this is the same process, conditioned on the number of arrivals.

use crate::model::load::Arrival;
use crate::model::span::Span;
use crate::model::time::{self, Nanos, SECOND};
use crate::random::Random;

/// The most gaps in a stretch. A stretch is drawn twice, so it must be short enough not to delay a send. At
/// this length, the mean is only about 1% off before it is scaled.
const LONGEST_STRETCH: u64 = 10_000;

/// An endless, seeded sequence of times from the cell's start. The first is 0.
pub struct Arrivals {
    kind: Arrival,
    /// The mean rate after the ramp, in arrivals per second.
    rate: f64,
    ramp_seconds: f64,
    random: Random,
    /// The sum of the gaps so far, where the mean gap is 1. Times are computed from this sum and not by
    /// adding rounded gaps, so a constant rate does not drift. None before the first arrival.
    position: Option<f64>,
    /// The number of gaps left in the stretch.
    gaps_left: u64,
    /// The factor by which each gap of the stretch is multiplied.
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

    /// Scales the next `gaps` gaps so that they have exactly the requested mean.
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
        // While the rate rises linearly, the first t seconds have rate · t² ÷ (2 · ramp) arrivals.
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

/// Draws one gap from a distribution with a mean of 1.
fn gap(kind: Arrival, random: &mut Random) -> f64 {
    match kind {
        Arrival::Constant => 1.0,
        Arrival::Poisson => random.exponential(),
        // Very bursty shapes can give a gap of 0, which no factor could scale.
        Arrival::Gamma(shape) => (random.gamma(shape) / shape).max(f64::EPSILON),
    }
}
