//! A gate for CI. It passes only what the data show to be no regression.

use super::Comparison;
use super::failed::FailedLevel;
use super::fairness::Unfair;
use super::pair::Pair;
use super::ratio::{Change, Ratio};
use super::side::Side;
use super::threshold::Threshold;
use crate::model::metric::{self, Better, E2E, Metric, THROUGHPUT, TTFT};
use crate::model::results::distribution::Distribution;
use crate::model::results::verdict::Verdict;
use crate::model::text::percent;
use crate::stats::is_at_most;
use crate::stats::policy::{MOST_FAILURES, NEW_TAIL, RESOLUTION, TOLERANCE};

/// The repeats that a gate advises lie between these.
const FEWEST_REPEATS: usize = 3;
const MOST_REPEATS: usize = 100;

/// What could hide a regression, by making the other run's work lighter.
const DISQUALIFYING: [(Unfair, &str); 3] = [
    (Unfair::Input, "the prompts' lengths differ"),
    (Unfair::Cache, "the cache was in another state"),
    (Unfair::Load, "the load was sent in another way"),
];

pub struct Gate {
    threshold: Threshold,
    pub regressions: Vec<String>,
    /// What may be a regression.
    pub doubts: Vec<String>,
    /// The repeats that would settle those that more repeats can.
    pub repeats_needed: Option<usize>,
}

/// E2E can be compared only between replies of about one length.
#[derive(Clone, Copy, PartialEq)]
enum ReplyLengths {
    Alike,
    Apart,
}

impl Gate {
    pub fn new(comparison: &Comparison, threshold: &Threshold) -> Self {
        let gone = |id| format!("{id} has no successful match");
        let is_corrupt =
            |level: &&FailedLevel| level.corrupt_output && level.run == comparison.other;
        let corrupt = Vec::from_iter(comparison.failed.iter().filter(is_corrupt));
        // A corrupt level is unmatched too, and would be named twice.
        let others =
            comparison.unmatched.iter().filter(|id| corrupt.iter().all(|level| level.cell != **id));
        let corrupt =
            corrupt.iter().map(|level| format!("the output is corrupt at {}", level.load));
        let regressions = corrupt.chain(others.map(gone)).collect();
        let mut gate = Self {
            threshold: threshold.clone(),
            regressions,
            doubts: Vec::new(),
            repeats_needed: None,
        };
        let reply_lengths = if comparison.unfair.contains(&Unfair::Output) {
            ReplyLengths::Apart
        } else {
            ReplyLengths::Alike
        };
        for pair in &comparison.cells {
            gate.check(pair, reply_lengths);
        }
        let unusable = comparison
            .failed
            .iter()
            .filter(|level| level.corrupt_output && level.run != comparison.other);
        gate.doubts.extend(
            unusable.map(|level| format!("the baseline's output is corrupt at {}", level.load)),
        );
        for (kind, reason) in DISQUALIFYING {
            if comparison.unfair.contains(&kind) {
                gate.doubts.push(reason.to_owned());
            }
        }
        gate
    }

    /// None if it is inconclusive.
    pub fn passes(&self) -> Option<bool> {
        if !self.regressions.is_empty() {
            return Some(false);
        }
        self.doubts.is_empty().then_some(true)
    }

    fn check(&mut self, pair: &Pair, reply_lengths: ReplyLengths) {
        let [baseline, other] = &pair.sides;
        let name = &pair.name;
        if baseline.starts == other.starts && baseline.starts[0].is_some() {
            // A measurement is no worse than itself, however noisy.
            return;
        }
        self.check_failures(pair);
        if let Some(doubt) = pair.doubt() {
            self.doubts.push(format!("{name} {}", doubt.reason()));
            return;
        }
        if baseline.has_tpot && !other.has_tpot {
            self.doubts.push(format!("there is no TPOT to compare at {name}"));
        }
        if baseline.kept_up() {
            self.check_sustained(name, other);
        }
        for (metric, compared) in metric::compared() {
            let is_the_offered_rate = *metric == THROUGHPUT && baseline.kept_up();
            if compared.is_gated
                && !is_the_offered_rate
                && let Some(ratio) = pair.ratios.get(metric)
            {
                self.check_figure(pair, metric, ratio);
            }
        }
        self.check_tail(pair, &TTFT, [&baseline.ttfts, &other.ttfts]);
        if reply_lengths == ReplyLengths::Alike {
            self.check_tail(pair, &E2E, [&baseline.e2es, &other.e2es]);
        }
        if !baseline.has_tpot {
            self.check_decoding_by_e2e(pair, reply_lengths);
        }
    }

    fn check_failures(&mut self, pair: &Pair) {
        let [baseline, other] = &pair.sides;
        let name = &pair.name;
        if other.failed_repeats > baseline.failed_repeats {
            let failed = other.failed_repeats;
            self.regressions.push(format!("{failed} of the repeats failed at {name}"));
        }
        let [baseline_share, other_share] = pair.failed_share;
        if other_share > baseline_share + MOST_FAILURES {
            let failed = percent(other_share);
            self.regressions.push(format!("{failed} of requests failed at {name}"));
        }
        if other.has_unchecked_output {
            self.doubts.push(format!("the output check is inconclusive at {name}"));
        }
        if other.least_invalid_share > baseline.invalid_share + MOST_FAILURES {
            let invalid = percent(other.invalid_share);
            self.regressions.push(format!("{invalid} of replies are invalid at {name}"));
        }
        if other.hung_share > baseline.hung_share + MOST_FAILURES {
            let hung = percent(other.hung_share);
            self.regressions.push(format!("{hung} of requests hung at {name}"));
        }
    }

    fn check_sustained(&mut self, name: &str, other: &Side) {
        match other.sustained {
            Some(Verdict::No) => self.regressions.push(format!("{name} is not sustained")),
            Some(Verdict::Unknown(doubt)) => self.doubts.push(format!("{name} {}", doubt.reason())),
            Some(Verdict::Yes) | None => {}
        }
    }

    /// Where there is no TPOT, E2E shows the time for decoding.
    fn check_decoding_by_e2e(&mut self, pair: &Pair, reply_lengths: ReplyLengths) {
        if let Some(ratio) = pair.ratios.get(&E2E)
            && reply_lengths == ReplyLengths::Alike
        {
            self.check_figure(pair, &E2E, ratio);
        } else {
            let name = &pair.name;
            self.doubts.push(format!("{name} has neither a TPOT nor replies of one length"));
        }
    }

    /// A few very slow requests hardly move a median. One run may have met a passing pause,
    /// so it takes repeats to call them a regression.
    fn check_tail(
        &mut self,
        pair: &Pair,
        metric: &Metric,
        [baseline, other]: [&[Distribution]; 2],
    ) {
        let slowest = baseline.iter().map(|one| one.max).fold(0.0, f64::max);
        let mean = baseline.iter().map(|one| one.mean).fold(0.0, f64::max);
        let allowed_mean = mean * (1.0 + self.threshold.of(metric) + TOLERANCE) + 1e3 * RESOLUTION;
        let has_tail = |one: &Distribution| one.p99 > NEW_TAIL * slowest && one.mean > allowed_mean;
        if baseline.is_empty() || other.is_empty() || !other.iter().all(has_tail) {
            return;
        }
        let change = format!(
            "the p99 of {} went from {:.0} to {:.0} at {}",
            metric.key, baseline[0].p99, other[0].p99, pair.name
        );
        if pair.repeated {
            self.regressions.push(change);
        } else {
            self.doubts.push(change);
            self.repeats_needed = self.repeats_needed.max(Some(FEWEST_REPEATS));
        }
    }

    fn check_figure(&mut self, pair: &Pair, metric: &Metric, ratio: &Ratio) {
        let allowed = self.threshold.of(metric);
        let (worsening, mut limit) = match metric.better {
            Better::Higher => (ratio.logarithm.at(-ratio.logarithm.value), (1.0 - allowed).recip()),
            Better::Lower | Better::Neither => (ratio.logarithm, 1.0 + allowed),
        };
        if [&TTFT, &E2E].contains(&metric) {
            limit = limit.max(1.0 + 1e3 * RESOLUTION / ratio.baseline);
        }
        // Beside other streams a request waits for the step in hand, so chance alone moves TTFT by up to a step.
        let has_other_streams = *metric == TTFT && pair.concurrency != Some(1);
        let one_step = if has_other_streams { pair.sides[0].step_ms / ratio.baseline } else { 0.0 };
        let size = signed_percent(ratio.ratio.value);
        let change =
            format!("{} changed by {size} at {}", pair.counted.name(metric.key), pair.name);
        match is_at_most(worsening.exp(), limit) {
            Some(true) => return,
            Some(false) if ratio.verdict != Change::WithinNoise => {
                return self.regressions.push(change);
            }
            None if is_at_most(worsening.exp(), limit + one_step) == Some(true) => return,
            Some(false) | None => {}
        }
        let room = (worsening.value - limit.ln()).abs() + TOLERANCE;
        self.doubts.push(match ratio.ratio.interval() {
            Some((low, high)) => {
                format!("{change}, between {} and {}", signed_percent(low), signed_percent(high))
            }
            None => format!("{change}, in cells too short for an interval"),
        });
        self.repeats_needed = self.repeats_needed.max(Some(repeats_to_settle(pair, ratio, room)));
    }
}

/// The repeats with which the margin of the ratio's logarithm would be within `room`.
fn repeats_to_settle(pair: &Pair, ratio: &Ratio, room: f64) -> usize {
    let repeats = pair.baseline_cells.len().min(pair.other_cells.len());
    // A margin of error falls with the square root of the repeats.
    let growth = ratio.logarithm.margin().map_or(1.0, |margin| (margin / room).powi(2));
    ((repeats as f64 * growth).ceil() as usize).max(repeats + 1).clamp(FEWEST_REPEATS, MOST_REPEATS)
}

/// A ratio of 1.25 is `+25%`.
fn signed_percent(ratio: f64) -> String {
    format!("{:+.0}%", (ratio - 1.0) * 100.0)
}
