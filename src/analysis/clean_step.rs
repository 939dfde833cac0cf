//! What a step takes that has no prefill in it.

use crate::model::results::distribution::{mean, ratio};
use itertools::Itertools;

/// A mean is taken from at least this many of the engine's steps.
const FEWEST_STEPS: f64 = 6.0;
/// If there are too few with the same number of streams, those within these shares of it stand in.
const NEAR: [f64; 4] = [0.0, 0.1, 0.25, 0.5];

/// A request that waits longer than this, with slots free, waits because every step's room for
/// prompts is full. Each then has as much prefill as the next, whichever first tokens end in it.
pub const MOST_STEPS_WAITED: f64 = 3.0;
/// A line is drawn only if first tokens show the prefill of this share of the steps...
const LEAST_WITH_A_FIRST_TOKEN: f64 = 0.8;
/// ...and their prompt tokens have a standard deviation of this share of their mean.
const LEAST_VARIETY: f64 = 0.05;
/// Where prompts spill from one step into the next, the line is too flat, and fits less well than this.
const LEAST_CORRELATION: f64 = 0.7;

/// Sums over the steps with fewer streams than its place in a list.
#[derive(Clone, Copy, Default)]
struct Sums {
    views: f64,
    seconds: f64,
    /// Several streams may see one of the engine's. A server that prefills between steps shows a
    /// clean one only to the stream that it prefilled last.
    steps: f64,
}

/// The clean steps that were seen, by their number of streams.
pub struct CleanSteps(Vec<Sums>);

impl CleanSteps {
    pub fn new<'a>(clean: impl Iterator<Item = &'a SeenStep>) -> Self {
        let mut sums = vec![Sums::default()];
        let mut latest_end = f64::NEG_INFINITY;
        for step in clean.sorted_by(|a, b| a.end.total_cmp(&b.end)) {
            let place = step.streams as usize + 1;
            sums.resize(sums.len().max(place + 1), Sums::default());
            sums[place].views += 1.0;
            sums[place].seconds += step.seconds;
            if step.end - latest_end > step.seconds / 2.0 {
                sums[place].steps += 1.0;
                latest_end = step.end;
            }
        }
        for place in 1..sums.len() {
            let before = sums[place - 1];
            sums[place].views += before.views;
            sums[place].seconds += before.seconds;
            sums[place].steps += before.steps;
        }
        Self(sums)
    }

    /// The mean seconds of those with about so many streams.
    pub fn with(&self, streams: u32) -> Option<f64> {
        let below = |streams: u32| self.0[(streams as usize).min(self.0.len() - 1)];
        NEAR.into_iter().find_map(|share| {
            let reach = (share * f64::from(streams)).ceil() as u32;
            let low = below(streams.saturating_sub(reach));
            let high = below(streams + reach + 1);
            let has_enough = high.steps - low.steps >= FEWEST_STEPS;
            has_enough.then(|| (high.seconds - low.seconds) / (high.views - low.views))
        })
    }
}

/// For a server that prefills in every step. A step's time is on a straight line in its prompt
/// tokens, and where that has none is the clean step. Returns what they took beyond it.
pub fn excess_by_prompt_tokens(steps: &[&SeenStep]) -> Option<f64> {
    let known = || steps.iter().filter(|step| step.company == Company::FirstToken);
    if (known().count() as f64) < LEAST_WITH_A_FIRST_TOKEN * steps.len() as f64 {
        return None;
    }
    let tokens = mean(known().map(|step| step.prompt_tokens))?;
    let seconds = mean(known().map(|step| step.seconds))?;
    let variance = mean(known().map(|step| (step.prompt_tokens - tokens).powi(2)))?;
    if variance.sqrt() < LEAST_VARIETY * tokens {
        return None;
    }
    let covariance = mean(known().map(|step| (step.prompt_tokens - tokens) * step.seconds))?;
    let spread = mean(known().map(|step| (step.seconds - seconds).powi(2)))?;
    if covariance < LEAST_CORRELATION * (variance * spread).sqrt() {
        return None;
    }
    let clean = seconds - ratio(covariance, variance)? * tokens;
    Some(steps.iter().map(|step| step.seconds - clean).sum())
}

/// A first token ends the prefill that a step may have had.
#[derive(Clone, Copy, PartialEq)]
pub enum Company {
    /// No request was waiting for one.
    None,
    /// One was waiting, in a queue or in a prefill of several steps.
    Waiting,
    FirstToken,
}

/// One stream's view of a step.
#[derive(Clone, Copy)]
pub struct SeenStep {
    pub end: f64,
    pub seconds: f64,
    /// That were decoding, this one among them.
    pub streams: u32,
    /// Of the prompts whose prefill ended in it.
    pub prompt_tokens: f64,
    pub company: Company,
    pub is_measured: bool,
    /// It follows the stream's first token, which may have been sent more promptly than later ones.
    pub is_first: bool,
}
