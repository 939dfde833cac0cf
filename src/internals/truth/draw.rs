//! Random draws for the parameters of a simulated server.

use crate::random::Random;

/// Draws a number from a log-uniform distribution.
pub fn between(random: &mut Random, min: f64, max: f64) -> f64 {
    min * (max / min).powf(random.unit())
}

pub fn chance(random: &mut Random, share: f64) -> bool {
    random.unit() < share
}
