//! The speed of decoding at each draft length up to the longest that was run, at one load.
//!
//! A shorter draft has the tokens of the first positions of a longer one. Its step costs a plain
//! one, a fixed time for drafting, and a time for each drafted token.

use super::pace::Pace;
use crate::stats::policy::TOLERANCE;

/// The fixed costs that are tried, as shares of the most that is possible. A drafter is made to be
/// cheap, so they lean to the low end.
const FIXED_COSTS: [f64; 5] = [0.0, 0.1, 0.25, 0.5, 1.0];
/// Halving this often finds a share to within a millionth.
const HALVINGS: usize = 20;

/// A step, less the prefill of other requests, which takes as long for a token however it is made.
#[derive(Clone, Copy)]
pub struct Step {
    pub tokens: f64,
    pub clean_ms: f64,
    pub stall_ms_per_token: f64,
}

/// One draft length that was run.
pub struct Trial {
    pub step: Step,
    /// Never empty.
    pub acceptance_by_position: Vec<f64>,
    /// The mean tokens of a draft. Some drafters stop short when they are unsure.
    pub drafted: f64,
}

pub struct Forecast {
    plain: Step,
    /// The shortest first.
    trials: Vec<Trial>,
    /// The least and the most that drafting's fixed cost can be, in ms.
    pub fixed_ms: [f64; 2],
}

impl Step {
    pub fn new(pace: Pace, stall_share: f64) -> Self {
        Self {
            tokens: pace.tokens,
            clean_ms: pace.ms * (1.0 - stall_share),
            stall_ms_per_token: pace.ms * stall_share / pace.tokens,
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

    /// The mean tokens of a draft under a lower limit, if each is as likely as the last to be its end.
    fn drafted_with(&self, drafts: usize) -> f64 {
        let mean_length =
            |limit: usize, goes_on: f64| (0..limit).map(|n| goes_on.powi(n as i32)).sum();
        let mut low = 0.0;
        let mut high = 1.0;
        for _ in 0..HALVINGS {
            let middle = f64::midpoint(low, high);
            let length: f64 = mean_length(self.length(), middle);
            if length < self.drafted { low = middle } else { high = middle }
        }
        mean_length(drafts, high)
    }
}

impl Forecast {
    /// `most_fixed_ms` is what drafts added to a step at the lightest load. `trials` is not empty.
    pub fn new(plain: Step, mut trials: Vec<Trial>, most_fixed_ms: f64) -> Self {
        trials.sort_by_key(Trial::length);
        let mut forecast = Self { plain, trials, fixed_ms: [0.0; 2] };
        let least_extra = forecast.least_extra_ms().max(0.0);
        forecast.fixed_ms = match forecast.ms_per_drafted_token() {
            Some(each) => [(least_extra - each * forecast.trials[0].drafted).max(0.0); 2],
            // No one drafts with a model that is slower than the one that it drafts for.
            None => [0.0, least_extra.min(most_fixed_ms).min(plain.clean_ms).max(0.0)],
        };
        forecast
    }

    /// What the shortest drafts that were run added to a step.
    pub fn least_extra_ms(&self) -> f64 {
        self.extra_ms(&self.trials[0])
    }

    fn extra_ms(&self, trial: &Trial) -> f64 {
        trial.step.clean_ms - self.plain.clean_ms
    }

    /// None unless two lengths were run.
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

    /// Whether its speed depends on a fixed cost that is not known.
    fn is_a_guess(&self, drafts: usize) -> bool {
        !self.was_run(drafts) && self.ms_per_drafted_token().is_none()
    }

    /// Over no speculation, for each fixed cost that is tried. The highest comes first.
    fn speedups(&self, drafts: usize) -> [f64; FIXED_COSTS.len()] {
        let [least, most] = self.fixed_ms;
        FIXED_COSTS.map(|share| self.speedup_if(drafts, least + share * (most - least)))
    }

    pub fn speedup(&self, drafts: usize) -> f64 {
        self.speedups(drafts)[FIXED_COSTS.len() / 2]
    }

    /// The least and the most that a length's speed-up can be. A step's time can jump at any batch size,
    /// so all that is known is that it lies between those of the lengths that were run on either side.
    pub fn range(&self, drafts: usize) -> [f64; 2] {
        let place = self.trials.partition_point(|trial| trial.length() < drafts);
        let above = &self.trials[place];
        let below = place.checked_sub(1).map_or(self.plain, |below| self.trials[below].step);
        let with = |clean_ms| {
            self.plain.ms_per_token()
                / Step { tokens: above.tokens_with(drafts), clean_ms, ..above.step }.ms_per_token()
        };
        let [least, most] =
            [above.step.clean_ms.max(below.clean_ms), below.clean_ms.min(above.step.clean_ms)]
                .map(with);
        [least / (1.0 + TOLERANCE), most * (1.0 + TOLERANCE)]
    }

    /// The length that does best over all the fixed costs that are possible. 0 if none gains.
    pub fn best(&self) -> usize {
        let merit = |drafts: &usize| self.speedups(*drafts).into_iter().product::<f64>();
        // A guess adds its own error to that of the measurement.
        let least = |drafts| 1.0 + TOLERANCE * if self.is_a_guess(drafts) { 2.0 } else { 1.0 };
        let gaining = (1..=self.longest()).filter(|&drafts| self.speedup(drafts) >= least(drafts));
        gaining.max_by(|a, b| merit(a).total_cmp(&merit(b))).unwrap_or(0)
    }

    fn speedup_if(&self, drafts: usize, fixed_ms: f64) -> f64 {
        if drafts == 0 {
            return 1.0;
        }
        let place = self.trials.partition_point(|trial| trial.length() < drafts);
        let above = &self.trials[place];
        let all_drafted = above.drafted_with(above.length());
        // The cost is on a straight line from the trial below, or else from the fixed cost.
        let (from_drafted, from_ms) = match place.checked_sub(1).map(|below| &self.trials[below]) {
            Some(below) => (above.drafted_with(below.length()), self.extra_ms(below)),
            None => (0.0, fixed_ms),
        };
        let way = if drafts == above.length() {
            1.0
        } else {
            (above.drafted_with(drafts) - from_drafted)
                / (all_drafted - from_drafted).max(f64::EPSILON)
        };
        let step = Step {
            tokens: above.tokens_with(drafts),
            clean_ms: self.plain.clean_ms + from_ms + way * (self.extra_ms(above) - from_ms),
            ..above.step
        };
        self.plain.ms_per_token() / step.ms_per_token()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PLAIN: Step = Step { tokens: 1.0, clean_ms: 10.0, stall_ms_per_token: 0.0 };

    /// Half of all drafted tokens are accepted, and a step takes 10 ms, 2 more to draft, and 1 for each.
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
        // 1.75 tokens in 14 ms, and 1.875 in 15, against 1 in 10.
        assert!(is_near(forecast.speedup(2), 1.25) && is_near(forecast.speedup(3), 1.25));
        assert!(is_near(forecast.speedup(6), 1.984_375 / 1.8));
        assert!([2, 3].contains(&forecast.best()));
    }

    #[test]
    fn one_length_gives_a_range_that_has_the_truth_in_it() {
        let forecast = Forecast::new(PLAIN, vec![trial(8)], f64::INFINITY);
        let [most, .., least] = forecast.speedups(2);
        // The 10 ms that drafts add are all for their tokens, or all fixed.
        assert!(is_near(most, 1.75 / 1.25) && is_near(least, 1.75 / 2.0));
    }

    #[test]
    fn a_drafter_that_mostly_stops_early_saves_little_by_a_lower_limit() {
        // Each draft goes on half of the time, so under a limit of 2 it has 1.5 tokens.
        let unsure = Trial { drafted: 2.0 - 0.5f64.powi(7), ..trial(8) };
        assert!(is_near(unsure.drafted_with(2), 1.5));
    }
}
