//! Random draws for the parameters of a simulated server.

use crate::random::Random;

/// Draws a number from a log-uniform distribution.
pub fn between(random: &mut Random, least: f64, most: f64) -> f64 {
    least * (most / least).powf(random.unit())
}

pub fn chance(random: &mut Random, share: f64) -> bool {
    random.unit() < share
}
