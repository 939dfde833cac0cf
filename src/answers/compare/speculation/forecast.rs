//! Predicts the decoding speed at one load, for each draft length up to the longest length that was run.
//!
//! A shorter draft has the same acceptance as the first positions of a longer draft. The time of a step is
//! the time of a plain step, plus a fixed time for drafting, plus a time for each drafted token. A plain step
//! is a step without speculation.

use super::mean_step::MeanStep;
use crate::stats::policy::TOLERANCE;

/// The fixed costs to try, as shares of the possible range. Drafters are designed to be cheap, so most of the
/// values are low.
const FIXED_COSTS: [f64; 5] = [0.0, 0.1, 0.25, 0.5, 1.0];
/// This many bisection steps find a probability to within one millionth.
const BISECTION_STEPS: usize = 20;

/// One decoding step. `clean_ms` excludes stalls for the prefill of other requests. Stalls cost the same time
/// per output token with or without speculation.
#[derive(Clone, Copy)]
pub struct Step {
    pub tokens: f64,
    pub clean_ms: f64,
    pub stall_ms_per_token: f64,
}

/// One draft length that was run.
pub struct Trial {
    pub step: Step,
    /// The acceptance rate at each position of the draft. Never empty.
    pub acceptance_by_position: Vec<f64>,
    /// The mean number of tokens in a draft. Some drafters stop early when their confidence is low.
    pub drafted: f64,
}

/// Predicts the speed-up of each draft length at one load level.
pub struct Forecast {
    plain: Step,
    /// The trials, in order of increasing draft length.
    trials: Vec<Trial>,
    /// The lower and upper bound of the fixed cost of drafting, in ms.
    pub fixed_ms: [f64; 2],
}

impl Step {
    pub fn new(mean_step: MeanStep, stall_share: f64) -> Self {
        Self {
            tokens: mean_step.tokens,
            clean_ms: mean_step.ms * (1.0 - stall_share),
            stall_ms_per_token: mean_step.ms * stall_share / mean_step.tokens,
        }
    }

    fn ms_per_token(self) -> f64 {
        self.clean_ms / self.tokens + self.stall_ms_per_token
    }
}

impl Trial {
    pub fn length(&self) -> usize {
        self.acceptance_by_position.len()
    }

    fn tokens_with(&self, drafts: usize) -> f64 {
        let accepted = |drafts| self.acceptance_by_position[..drafts].iter().sum::<f64>();
        let all = accepted(self.length());
        let share = if all > 0.0 { accepted(drafts) / all } else { 0.0 };
        1.0 + (self.step.tokens - 1.0) * share
    }

    /// The mean number of tokens in a draft that is limited to `drafts` tokens. It assumes that a draft has
    /// the same probability of ending after each token.
    fn drafted_with(&self, drafts: usize) -> f64 {
        let mean_length = |limit: usize, continue_probability: f64| {
            (0..limit).map(|n| continue_probability.powi(n as i32)).sum()
        };
        let mut low = 0.0;
        let mut high = 1.0;
        for _ in 0..BISECTION_STEPS {
            let middle = f64::midpoint(low, high);
            let length: f64 = mean_length(self.length(), middle);
            if length < self.drafted { low = middle } else { high = middle }
        }
        mean_length(drafts, high)
    }
}

impl Forecast {
    /// `max_fixed_ms` is the time that drafting added to a step at the lowest load. `trials` must not be
    /// empty.
    pub fn new(plain: Step, mut trials: Vec<Trial>, max_fixed_ms: f64) -> Self {
        trials.sort_by_key(Trial::length);
        let mut forecast = Self { plain, trials, fixed_ms: [0.0; 2] };
        let least_extra = forecast.least_extra_ms().max(0.0);
        forecast.fixed_ms = match forecast.ms_per_drafted_token() {
            Some(ms_per_draft) => {
                [(least_extra - ms_per_draft * forecast.trials[0].drafted).max(0.0); 2]
            }
            // Assume that the draft model is not slower than the target model.
            None => [0.0, least_extra.min(max_fixed_ms).min(plain.clean_ms).max(0.0)],
        };
        forecast
    }

    /// The time that the shortest measured draft length added to a step, in ms.
    pub fn least_extra_ms(&self) -> f64 {
        self.extra_ms(&self.trials[0])
    }

    fn extra_ms(&self, trial: &Trial) -> f64 {
        trial.step.clean_ms - self.plain.clean_ms
    }

    /// The time that each drafted token adds to a step. None unless two draft lengths were run.
    pub fn ms_per_drafted_token(&self) -> Option<f64> {
        let [shorter, longer, ..] = &self.trials[..] else { return None };
        let more_tokens = longer.drafted - shorter.drafted;
        let more_ms = longer.step.clean_ms - shorter.step.clean_ms;
        (more_tokens > 0.0).then(|| (more_ms / more_tokens).max(0.0))
    }

    pub fn longest(&self) -> usize {
        self.trials.last().map_or(0, Trial::length)
    }

    pub fn was_run(&self, drafts: usize) -> bool {
        drafts == 0 || self.trials.iter().any(|trial| trial.length() == drafts)
    }

    /// Whether the speed at this draft length depends on an unknown fixed cost.
    fn is_a_guess(&self, drafts: usize) -> bool {
        !self.was_run(drafts) && self.ms_per_drafted_token().is_none()
    }

    /// The speed-up over no speculation, for each of `FIXED_COSTS`. The highest speed-up comes first.
    fn speedups(&self, drafts: usize) -> [f64; FIXED_COSTS.len()] {
        let [min_ms, max_ms] = self.fixed_ms;
        FIXED_COSTS.map(|share| self.speedup_if(drafts, min_ms + share * (max_ms - min_ms)))
    }

    pub fn speedup(&self, drafts: usize) -> f64 {
        self.speedups(drafts)[FIXED_COSTS.len() / 2]
    }

    /// The lower and upper bound of the speed-up at a draft length. The step time can jump at any batch size.
    /// So it is only known to lie between the step times of the measured lengths on either side.
    pub fn range(&self, drafts: usize) -> [f64; 2] {
        let index = self.trials.partition_point(|trial| trial.length() < drafts);
        let above = &self.trials[index];
        let below = index.checked_sub(1).map_or(self.plain, |below| self.trials[below].step);
        let with = |clean_ms| {
            self.plain.ms_per_token()
                / Step { tokens: above.tokens_with(drafts), clean_ms, ..above.step }.ms_per_token()
        };
        let [lower, upper] =
            [above.step.clean_ms.max(below.clean_ms), below.clean_ms.min(above.step.clean_ms)]
                .map(with);
        [lower / (1.0 + TOLERANCE), upper * (1.0 + TOLERANCE)]
    }

    /// The draft length that is best across all possible fixed costs. 0 if no length is faster than no
    /// speculation.
    pub fn best(&self) -> usize {
        let score = |drafts: &usize| self.speedups(*drafts).into_iter().product::<f64>();
        // An unknown fixed cost adds its own error to the measurement error.
        let min_speedup =
            |drafts| 1.0 + TOLERANCE * if self.is_a_guess(drafts) { 2.0 } else { 1.0 };
        let gaining =
            (1..=self.longest()).filter(|&drafts| self.speedup(drafts) >= min_speedup(drafts));
        gaining.max_by(|a, b| score(a).total_cmp(&score(b))).unwrap_or(0)
    }

    fn speedup_if(&self, drafts: usize, fixed_ms: f64) -> f64 {
        if drafts == 0 {
            return 1.0;
        }
        let index = self.trials.partition_point(|trial| trial.length() < drafts);
        let above = &self.trials[index];
        let all_drafted = above.drafted_with(above.length());
        // Interpolate the cost linearly from the next shorter trial, or from the fixed cost if there is none.
        let (from_drafted, from_ms) = match index.checked_sub(1).map(|below| &self.trials[below]) {
            Some(below) => (above.drafted_with(below.length()), self.extra_ms(below)),
            None => (0.0, fixed_ms),
        };
        let fraction = if drafts == above.length() {
            1.0
        } else {
            (above.drafted_with(drafts) - from_drafted)
                / (all_drafted - from_drafted).max(f64::EPSILON)
        };
        let step = Step {
            tokens: above.tokens_with(drafts),
            clean_ms: self.plain.clean_ms + from_ms + fraction * (self.extra_ms(above) - from_ms),
            ..above.step
        };
        self.plain.ms_per_token() / step.ms_per_token()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Step = Step { tokens: 1.0, clean_ms: 10.0, stall_ms_per_token: 0.0 };

    /// Each drafted token is accepted with a probability of one half. A step takes 10 ms, plus 2 ms for
    /// drafting, plus 1 ms for each drafted token.
    fn trial(length: i32) -> Trial {
        let acceptance_by_position: Vec<f64> = (1..=length).map(|n| 0.5f64.powi(n)).collect();
        let tokens = 1.0 + acceptance_by_position.iter().sum::<f64>();
        let step = Step { tokens, clean_ms: 12.0 + f64::from(length), ..PLAIN };
        Trial { step, acceptance_by_position, drafted: length.into() }
    }

    fn is_near(value: f64, wanted: f64) -> bool {
        (value - wanted).abs() < 1e-3
    }

    #[test]
    fn two_lengths_give_the_costs_and_the_speed_of_every_shorter_one() {
        let forecast = Forecast::new(PLAIN, vec![trial(8), trial(4)], f64::INFINITY);
        assert!(is_near(forecast.fixed_ms[0], 2.0) && is_near(forecast.fixed_ms[1], 2.0));
        // 1.75 tokens take 14 ms, and 1.875 tokens take 15 ms. Without speculation, 1 token takes 10 ms.
        assert!(is_near(forecast.speedup(2), 1.25) && is_near(forecast.speedup(3), 1.25));
        assert!(is_near(forecast.speedup(6), 1.984_375 / 1.8));
        assert!([2, 3].contains(&forecast.best()));
    }

    #[test]
    fn one_length_gives_a_range_that_contains_the_true_speedup() {
        let forecast = Forecast::new(PLAIN, vec![trial(8)], f64::INFINITY);
        let [highest, .., lowest] = forecast.speedups(2);
        // Drafting adds 10 ms. In the two extremes, that is all per-token cost or all fixed cost.
        assert!(is_near(highest, 1.75 / 1.25) && is_near(lowest, 1.75 / 2.0));
    }

    #[test]
    fn a_drafter_that_mostly_stops_early_saves_little_by_a_lower_limit() {
        // A draft continues after each token half of the time. So with a limit of 2, it has 1.5 tokens on
        // average.
        let unsure = Trial { drafted: 2.0 - 0.5f64.powi(7), ..trial(8) };
        assert!(is_near(unsure.drafted_with(2), 1.5));
    }
}
