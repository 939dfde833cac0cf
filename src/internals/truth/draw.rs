//! Random draws that shape a model server.

use crate::random::Random;

/// Evenly spread by ratio.
pub fn between(random: &mut Random, least: f64, most: f64) -> f64 {
    least * (most / least).powf(random.unit())
}

pub fn chance(random: &mut Random, share: f64) -> bool {
    random.unit() < share
}
