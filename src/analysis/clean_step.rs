//! The duration of a clean step, which is a decoding step that contains no prefill.

use crate::model::results::distribution::{mean, ratio};
use itertools::Itertools;

/// A mean needs at least this many engine steps.
const MIN_STEPS: f64 = 6.0;
/// If too few steps have exactly the wanted number of streams, the range is widened by each of these shares
/// in turn.
const STREAM_TOLERANCES: [f64; 4] = [0.0, 0.1, 0.25, 0.5];

/// If requests wait for more steps than this while slots are free, every step has reached its limit on prompt
/// tokens. Every step then has the same amount of prefill, whichever first tokens it produces.
pub const MAX_STEPS_WAITED: f64 = 3.0;
/// A line is fitted only if at least this share of the steps has a first token, which shows the step's
/// prefill.
const MIN_WITH_A_FIRST_TOKEN: f64 = 0.8;
/// A line is fitted only if the standard deviation of the steps' prompt tokens is at least this share of
/// their mean.
const MIN_RELATIVE_SPREAD: f64 = 0.05;
/// When prompts are split across steps, the fitted line is too flat, and its correlation is below this value.
const MIN_CORRELATION: f64 = 0.7;

/// Cumulative sums. The entry at index *n* of `CleanSteps` covers the steps with fewer than *n* streams.
#[derive(Clone, Copy, Default)]
struct Sums {
    views: f64,
    seconds: f64,
    /// The number of distinct engine steps. Several streams can have a view of the same step. On a server
    /// that prefills between steps, only the most recently prefilled stream sees a clean step.
    steps: f64,
}

/// The clean steps that were seen, by their number of streams.
pub struct CleanSteps(Vec<Sums>);

impl CleanSteps {
    pub fn new<'a>(clean: impl Iterator<Item = &'a SeenStep>) -> Self {
        let mut sums = vec![Sums::default()];
        let mut latest_end = f64::NEG_INFINITY;
        for step in clean.sorted_by(|a, b| a.end.total_cmp(&b.end)) {
            let index = step.streams as usize + 1;
            sums.resize(sums.len().max(index + 1), Sums::default());
            sums[index].views += 1.0;
            sums[index].seconds += step.seconds;
            if step.end - latest_end > step.seconds / 2.0 {
                sums[index].steps += 1.0;
                latest_end = step.end;
            }
        }
        for index in 1..sums.len() {
            let before = sums[index - 1];
            sums[index].views += before.views;
            sums[index].seconds += before.seconds;
            sums[index].steps += before.steps;
        }
        Self(sums)
    }

    /// The mean seconds of the clean steps with about this number of streams. None if there are too few such
    /// steps.
    pub fn with(&self, streams: u32) -> Option<f64> {
        let below = |streams: u32| self.0[(streams as usize).min(self.0.len() - 1)];
        STREAM_TOLERANCES.into_iter().find_map(|share| {
            let reach = (share * f64::from(streams)).ceil() as u32;
            let low = below(streams.saturating_sub(reach));
            let high = below(streams + reach + 1);
            let has_enough = high.steps - low.steps >= MIN_STEPS;
            has_enough.then(|| (high.seconds - low.seconds) / (high.views - low.views))
        })
    }
}

/// The total seconds that the steps took beyond a clean step, for a server that prefills in every step.
///
/// A step's time is linear in its prompt tokens, so the line's value at zero tokens is the clean step. None
/// if the line does not fit well.
pub fn excess_by_prompt_tokens(steps: &[&SeenStep]) -> Option<f64> {
    let known = || steps.iter().filter(|step| step.prefill == PrefillEvidence::FirstToken);
    if (known().count() as f64) < MIN_WITH_A_FIRST_TOKEN * steps.len() as f64 {
        return None;
    }
    let tokens = mean(known().map(|step| step.prompt_tokens))?;
    let seconds = mean(known().map(|step| step.seconds))?;
    let variance = mean(known().map(|step| (step.prompt_tokens - tokens).powi(2)))?;
    if variance.sqrt() < MIN_RELATIVE_SPREAD * tokens {
        return None;
    }
    let covariance = mean(known().map(|step| (step.prompt_tokens - tokens) * step.seconds))?;
    let spread = mean(known().map(|step| (step.seconds - seconds).powi(2)))?;
    if covariance < MIN_CORRELATION * (variance * spread).sqrt() {
        return None;
    }
    let clean = seconds - ratio(covariance, variance)? * tokens;
    Some(steps.iter().map(|step| step.seconds - clean).sum())
}

/// The evidence of other requests' prefill during a step. A first token marks the end of a prefill.
#[derive(Clone, Copy, PartialEq)]
pub enum PrefillEvidence {
    /// No request was waiting for its first token.
    None,
    /// A request was waiting for its first token, in a queue or in a prefill that takes several steps.
    Waiting,
    /// A request got its first token during the step.
    FirstToken,
}

/// One stream's view of a step.
#[derive(Clone, Copy)]
pub struct SeenStep {
    pub end: f64,
    pub seconds: f64,
    /// The number of streams that were decoding, including this stream.
    pub streams: u32,
    /// The uncached tokens of the prompts whose prefill ended in this step.
    pub prompt_tokens: f64,
    pub prefill: PrefillEvidence,
    pub is_measured: bool,
    /// Whether the step follows the stream's first token. A server may send the first token more promptly
    /// than later tokens.
    pub is_first: bool,
}
