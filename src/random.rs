//! Seeded randomness that is the same on every platform and in every release.
//!
//! Each use has its own stream, keyed by purpose, so that changing the rate does not change the prompts. The
//! samplers use `libm`, whose results do not depend on the system's C library.

use crate::model::length::Length;
use rand_pcg::Pcg64Mcg;
use rand_pcg::rand_core::Rng;
use std::hash::{BuildHasher, RandomState};
use std::time::SystemTime;
use xxhash_rust::xxh3::xxh3_128_with_seed;

#[derive(Clone)]
pub struct Random(Pcg64Mcg);

impl Random {
    pub fn new(seed: u64, purpose: &str, index: u64) -> Self {
        let key = xxh3_128_with_seed(purpose.as_bytes(), seed) as u64;
        Self(Pcg64Mcg::new(xxh3_128_with_seed(&index.to_le_bytes(), key)))
    }

    pub fn bits(&mut self) -> u64 {
        self.0.next_u64()
    }

    /// Uniform in `0..bound`.
    pub fn below(&mut self, bound: u64) -> u64 {
        ((u128::from(self.bits()) * u128::from(bound)) >> 64) as u64
    }

    /// A length from a range or a mix.
    pub fn length(&mut self, length: &Length) -> u32 {
        let range = length.range_at(self.unit());
        range.start() + self.below(u64::from(range.end() - range.start()) + 1) as u32
    }

    pub fn pick<'a, T>(&mut self, items: &'a [T]) -> &'a T {
        &items[self.below(items.len() as u64) as usize]
    }

    pub fn shuffle<T>(&mut self, items: &mut [T]) {
        for last in (1..items.len()).rev() {
            let other = self.below(last as u64 + 1) as usize;
            items.swap(last, other);
        }
    }

    /// Uniform strictly between 0 and 1, so that its logarithm is finite.
    pub fn unit(&mut self) -> f64 {
        ((self.bits() >> 12) as f64 + 0.5) / (1u64 << 52) as f64
    }

    /// Standard normal, by the Box-Muller transform.
    pub fn normal(&mut self) -> f64 {
        libm::sqrt(-2.0 * libm::log(self.unit())) * libm::cos(std::f64::consts::TAU * self.unit())
    }

    /// Exponential with mean 1.
    pub fn exponential(&mut self) -> f64 {
        -libm::log(self.unit())
    }

    /// Gamma with scale 1, by Marsaglia and Tsang's method.
    pub fn gamma(&mut self, shape: f64) -> f64 {
        if shape < 1.0 {
            return self.gamma(shape + 1.0) * libm::pow(self.unit(), 1.0 / shape);
        }
        let d = shape - 1.0 / 3.0;
        loop {
            let x = self.normal();
            let root = 1.0 + x / libm::sqrt(9.0 * d);
            let v = root * root * root;
            if v > 0.0 && libm::log(self.unit()) < x * x / 2.0 + d * (1.0 - v + libm::log(v)) {
                return d * v;
            }
        }
    }
}

/// A value that differs in every call and every process.
pub fn fresh() -> u64 {
    RandomState::new().hash_one(SystemTime::now())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_mix_is_drawn_by_weight() {
        let mix: Length = "10:3+100..200:1".parse().unwrap();
        let mut random = Random::new(0, "test", 0);
        let drawn: Vec<u32> = (0..4000).map(|_| random.length(&mix)).collect();
        assert!((2900..3100).contains(&drawn.iter().filter(|&&length| length == 10).count()));
        assert_eq!(drawn.iter().filter(|&&length| length != 10).min(), Some(&100));
        assert_eq!(drawn.iter().max(), Some(&200));
    }
}
