//! The duration of a clean step, which is a decoding step that contains no prefill.

use super::seen_steps::{MIN_STEPS, StepKind, Sums, Views, note_example};
use crate::model::results::distribution::ratio;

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

/// The clean steps that were seen, sorted by their number of streams.
pub struct CleanSteps<'a> {
    kinds: Vec<(&'a StepKind, &'a Views)>,
    /// For each index in `kinds`, the sums of all earlier entries.
    sums_before: Vec<Sums>,
}

impl<'a> CleanSteps<'a> {
    pub fn new(clean: impl Iterator<Item = (&'a StepKind, &'a Views)>) -> Self {
        let kinds: Vec<_> = clean.collect();
        let mut sums_before = vec![Sums::default()];
        for (index, (_, views)) in kinds.iter().enumerate() {
            sums_before.push(sums_before[index] + views.sums);
        }
        Self { kinds, sums_before }
    }

    /// The mean seconds of the clean steps with about this number of streams. None if there are too few such
    /// steps.
    pub fn with(&self, streams: u32) -> Option<f64> {
        let below = |streams: u32| self.kinds.partition_point(|(kind, _)| kind.streams < streams);
        STREAM_TOLERANCES.into_iter().find_map(|share| {
            let reach = (share * f64::from(streams)).ceil() as u32;
            let near = below(streams.saturating_sub(reach))..below(streams + reach + 1);
            let (low, high) = (self.sums_before[near.start], self.sums_before[near.end]);
            has_enough_steps(&self.kinds[near])
                .then(|| (high.seconds - low.seconds) / (high.views - low.views))
        })
    }
}

/// Counts engine steps and not views, because several streams can see the same step. On a server that prefills
/// between steps, only the most recently prefilled stream sees a clean step.
fn has_enough_steps(kinds: &[(&StepKind, &Views)]) -> bool {
    let mut different = Vec::new();
    kinds.iter().flat_map(|(_, views)| &views.examples).any(|period| {
        note_example(&mut different, period.clone());
        different.len() == MIN_STEPS
    })
}

/// The total seconds that the steps in `all` took beyond a clean step, for a server that prefills in every step.
/// `known` covers the steps whose prompt tokens are known, because they had a first token.
///
/// A step's time is linear in its prompt tokens, so the line's value at zero tokens is the clean step. None
/// if the line does not fit well.
pub fn excess_by_prompt_tokens(all: Sums, known: Sums) -> Option<f64> {
    if known.views < MIN_WITH_A_FIRST_TOKEN * all.views {
        return None;
    }
    let seconds = known.mean_seconds()?;
    let tokens = known.tokens / known.views;
    let variance = (known.tokens_squared / known.views - tokens * tokens).max(0.0);
    if variance.sqrt() < MIN_RELATIVE_SPREAD * tokens {
        return None;
    }
    let covariance = known.tokens_times_seconds / known.views - tokens * seconds;
    let spread = (known.seconds_squared / known.views - seconds * seconds).max(0.0);
    if covariance < MIN_CORRELATION * (variance * spread).sqrt() {
        return None;
    }
    let clean = seconds - ratio(covariance, variance)? * tokens;
    Some(all.seconds - clean * all.views)
}
