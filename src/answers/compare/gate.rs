//! A regression gate for CI. It passes only if the data show that there is no regression.

use super::Comparison;
use super::failed::FailedLevel;
use super::fairness::Unfair;
use super::pair::Pair;
use super::ratio::{Change, Ratio};
use super::side::Side;
use super::threshold::Threshold;
use crate::model::metric::{self, Better, E2E, Metric, THROUGHPUT, TTFT};
use crate::model::results::distribution::Distribution;
use crate::model::results::verdict::{Reason, Verdict};
use crate::stats::estimate::Estimate;
use crate::stats::is_at_most;
use crate::stats::policy::{MAX_FAILURES, NEW_TAIL, RESOLUTION, TOLERANCE};

/// The lowest and highest number of repeats that a gate advises.
const MIN_REPEATS: usize = 3;
const MAX_REPEATS: usize = 100;

pub struct Gate {
    threshold: Threshold,
    pub regressions: Vec<Problem>,
    /// The problems that may be regressions, but are inconclusive.
    pub open_questions: Vec<Problem>,
    /// The number of repeats that would resolve the open questions. None if more repeats would resolve none.
    pub repeats_needed: Option<usize>,
}

/// A regression or an open question that keeps the gate from passing.
pub struct Problem {
    /// The name of the level. It is empty for a problem of the whole comparison.
    pub level: String,
    pub kind: ProblemKind,
}

pub enum ProblemKind {
    /// The baseline's cell with this id has no successful match.
    Unmatched(String),
    CorruptOutput,
    CorruptBaseline,
    /// This difference could hide a regression, by making the other run's work lighter.
    Unfair(Unfair),
    Excluded(Reason),
    NoTpot,
    NoTpotAndOtherLengths,
    FailedRepeats(usize),
    /// This variant and the next two hold the share of the requests that were affected.
    FailedRequests(f64),
    InvalidReplies(f64),
    HungRequests(f64),
    OutputUnchecked,
    NotSustained,
    MayNotBeSustained,
    /// The p99 in the baseline and in the other run, in milliseconds.
    NewTail {
        metric: &'static Metric,
        p99_ms: [f64; 2],
    },
    Worse {
        metric: &'static Metric,
        ratio: Estimate,
        allowed: f64,
    },
}

impl ProblemKind {
    fn at(self, level: &str) -> Problem {
        Problem { level: level.to_owned(), kind: self }
    }
}

/// E2E latency is comparable only if the replies of both runs have about the same length.
#[derive(Clone, Copy, PartialEq)]
enum ReplyLengths {
    Alike,
    Apart,
}

impl Gate {
    pub fn new(comparison: &Comparison, threshold: &Threshold) -> Self {
        let unmatched_problem = |id: &String| ProblemKind::Unmatched(id.clone()).at("");
        let is_corrupt =
            |level: &&FailedLevel| level.corrupt_output && level.run == comparison.other;
        let corrupt = Vec::from_iter(comparison.failed.iter().filter(is_corrupt));
        // A corrupt level is also unmatched. It must not be reported twice.
        let others =
            comparison.unmatched.iter().filter(|id| corrupt.iter().all(|level| level.cell != **id));
        let corrupt = corrupt.iter().map(|level| ProblemKind::CorruptOutput.at(&level.load));
        let regressions = corrupt.chain(others.map(unmatched_problem)).collect();
        let mut gate = Self {
            threshold: threshold.clone(),
            regressions,
            open_questions: Vec::new(),
            repeats_needed: None,
        };
        let reply_lengths = if comparison.unfair.iter().any(|it| matches!(it, Unfair::Output(_))) {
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
        gate.open_questions
            .extend(unusable.map(|level| ProblemKind::CorruptBaseline.at(&level.load)));
        for unfair in &comparison.unfair {
            if matches!(unfair, Unfair::Input(_) | Unfair::Cache(_) | Unfair::Load(_)) {
                gate.open_questions.push(ProblemKind::Unfair(unfair.clone()).at(""));
            }
        }
        gate
    }

    /// Whether the gate passes. None if the result is inconclusive.
    pub fn passes(&self) -> Option<bool> {
        if !self.regressions.is_empty() {
            return Some(false);
        }
        self.open_questions.is_empty().then_some(true)
    }

    fn check(&mut self, pair: &Pair, reply_lengths: ReplyLengths) {
        let [baseline, other] = &pair.sides;
        let name = &pair.name;
        if baseline.starts == other.starts && baseline.starts[0].is_some() {
            // Both sides are the same measurement. It cannot be worse than itself, however noisy it is.
            return;
        }
        self.check_failures(pair);
        if let Some(reason) = pair.why_inconclusive() {
            self.open_questions.push(ProblemKind::Excluded(reason).at(name));
            return;
        }
        if baseline.has_tpot && !other.has_tpot {
            self.open_questions.push(ProblemKind::NoTpot.at(name));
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
            self.regressions.push(ProblemKind::FailedRepeats(failed).at(name));
        }
        let [baseline_share, other_share] = pair.failed_share;
        if other_share > baseline_share + MAX_FAILURES {
            self.regressions.push(ProblemKind::FailedRequests(other_share).at(name));
        }
        if other.has_unchecked_output {
            self.open_questions.push(ProblemKind::OutputUnchecked.at(name));
        }
        if other.least_invalid_share > baseline.invalid_share + MAX_FAILURES {
            self.regressions.push(ProblemKind::InvalidReplies(other.invalid_share).at(name));
        }
        if other.hung_share > baseline.hung_share + MAX_FAILURES {
            self.regressions.push(ProblemKind::HungRequests(other.hung_share).at(name));
        }
    }

    fn check_sustained(&mut self, name: &str, other: &Side) {
        match other.sustained {
            Some(Verdict::No) => self.regressions.push(ProblemKind::NotSustained.at(name)),
            Some(Verdict::Unknown(_)) => {
                self.open_questions.push(ProblemKind::MayNotBeSustained.at(name))
            }
            Some(Verdict::Yes) | None => {}
        }
    }

    /// Without a TPOT, E2E latency is the only measure of decoding time.
    fn check_decoding_by_e2e(&mut self, pair: &Pair, reply_lengths: ReplyLengths) {
        if let Some(ratio) = pair.ratios.get(&E2E)
            && reply_lengths == ReplyLengths::Alike
        {
            self.check_figure(pair, &E2E, ratio);
        } else {
            let name = &pair.name;
            self.open_questions.push(ProblemKind::NoTpotAndOtherLengths.at(name));
        }
    }

    /// Looks for a new latency tail, because a few very slow requests hardly move a median. A single run may
    /// have hit a temporary pause, so a new tail is a regression only if repeats confirm it.
    fn check_tail(
        &mut self,
        pair: &Pair,
        metric: &'static Metric,
        [baseline, other]: [&[Distribution]; 2],
    ) {
        let slowest = baseline.iter().map(|latencies| latencies.max).fold(0.0, f64::max);
        let mean = baseline.iter().map(|latencies| latencies.mean).fold(0.0, f64::max);
        let allowed_mean = mean * (1.0 + self.threshold.of(metric) + TOLERANCE) + 1e3 * RESOLUTION;
        let has_tail = |latencies: &Distribution| {
            latencies.p99 > NEW_TAIL * slowest && latencies.mean > allowed_mean
        };
        if baseline.is_empty() || other.is_empty() || !other.iter().all(has_tail) {
            return;
        }
        let change =
            ProblemKind::NewTail { metric, p99_ms: [baseline[0].p99, other[0].p99] }.at(&pair.name);
        if pair.repeated {
            self.regressions.push(change);
        } else {
            self.open_questions.push(change);
            self.repeats_needed = self.repeats_needed.max(Some(MIN_REPEATS));
        }
    }

    fn check_figure(&mut self, pair: &Pair, metric: &'static Metric, ratio: &Ratio) {
        let allowed = self.threshold.of(metric);
        let (worsening, mut limit) = match metric.better {
            Better::Higher => (ratio.logarithm.at(-ratio.logarithm.value), (1.0 - allowed).recip()),
            Better::Lower | Better::Neither => (ratio.logarithm, 1.0 + allowed),
        };
        if [&TTFT, &E2E].contains(&metric) {
            limit = limit.max(1.0 + 1e3 * RESOLUTION / ratio.baseline);
        }
        // With other streams running, a request waits for the current step. So TTFT varies by up to one step
        // by chance.
        let has_other_streams = *metric == TTFT && pair.concurrency != Some(1);
        let one_step = if has_other_streams { pair.sides[0].step_ms / ratio.baseline } else { 0.0 };
        let change = ProblemKind::Worse { metric, ratio: ratio.ratio, allowed }.at(&pair.name);
        match is_at_most(worsening.exp(), limit) {
            Some(true) => return,
            Some(false) if ratio.verdict != Change::WithinNoise => {
                return self.regressions.push(change);
            }
            None if is_at_most(worsening.exp(), limit + one_step) == Some(true) => return,
            Some(false) | None => {}
        }
        let target_margin = (worsening.value - limit.ln()).abs() + TOLERANCE;
        self.open_questions.push(change);
        self.repeats_needed =
            self.repeats_needed.max(Some(repeats_to_resolve(pair, ratio, target_margin)));
    }
}

/// The number of repeats that would reduce the margin of error of the ratio's logarithm to `target_margin`.
fn repeats_to_resolve(pair: &Pair, ratio: &Ratio, target_margin: f64) -> usize {
    let repeats = pair.baseline_cells.len().min(pair.other_cells.len());
    // A margin of error falls with the square root of the repeats.
    let growth = ratio.logarithm.margin().map_or(1.0, |margin| (margin / target_margin).powi(2));
    ((repeats as f64 * growth).ceil() as usize).max(repeats + 1).clamp(MIN_REPEATS, MAX_REPEATS)
}
