//! A gate for CI. It passes only what the data show to be no regression.

use super::fairness::Unfair;
use super::ratio::Ratio;
use super::{Comparison, Pair, Repeats};
use crate::model::metric::{self, Better, E2E, Metric, THROUGHPUT, TPOT, TTFT};
use crate::model::results::distribution::Distribution;
use crate::model::results::verdict::{Doubt, MOST_FAILURES, TOLERANCE, Verdict};

/// A latency is not known better than this many milliseconds, and so no gate waits for that.
const RESOLUTION_MS: f64 = 1.0;
/// A p99 this many times the baseline's slowest request is a tail that the baseline did not have.
const NEW_TAIL: f64 = 2.0;
const FEWEST_REPEATS: usize = 3;
const MOST_REPEATS: usize = 100;

/// What could hide a regression, by making the other run's work lighter.
const DISQUALIFYING: [(Unfair, &str); 3] = [
    (Unfair::Input, "the prompts' lengths differ"),
    (Unfair::Cache, "the cache was in another state"),
    (Unfair::Load, "the load was sent in another way"),
];

/// What a gate needs to know of one run's part in a pair.
pub struct Side {
    pub doubt: Option<Doubt>,
    sustained: Option<Verdict>,
    failed_repeats: usize,
    has_tpot: bool,
    hung_share: f64,
    /// Of each repeat.
    ttfts: Vec<Distribution>,
    e2es: Vec<Distribution>,
    /// When each repeat began, which tells one measurement from another.
    starts: Vec<Option<String>>,
}

impl Side {
    pub(super) fn new(repeats: &Repeats) -> Self {
        let cells = || repeats.good.iter().map(|measured| &measured.cell);
        Self {
            doubt: cells().find_map(|cell| cell.verdicts.standing.doubt()),
            sustained: cells().filter_map(|cell| cell.verdicts.sustained).reduce(Verdict::and),
            failed_repeats: repeats.failed,
            has_tpot: cells().all(|cell| cell.figures.of(&TPOT).is_some()),
            hung_share: cells().map(|cell| cell.jobs.hung_share).fold(0.0, f64::max),
            ttfts: cells().filter_map(|cell| cell.figures.of(&TTFT)).collect(),
            e2es: cells().filter_map(|cell| cell.figures.of(&E2E)).collect(),
            starts: cells().map(|cell| cell.started_at.clone()).collect(),
        }
    }

    /// Such a server gives the rate that it is offered, and only its latencies tell.
    pub fn kept_up(&self) -> bool {
        self.sustained == Some(Verdict::Yes)
    }
}

pub struct Gate {
    /// The share by which a figure may get worse.
    allowed: f64,
    pub regressions: Vec<String>,
    /// What may be a regression.
    pub doubts: Vec<String>,
    /// The repeats that would settle those that more repeats can.
    pub repeats_needed: Option<usize>,
}

impl Gate {
    pub fn new(comparison: &Comparison, allowed: f64) -> Self {
        let gone = |id| format!("{id} has no successful match");
        let regressions = comparison.unmatched.iter().map(gone).collect();
        let mut gate = Self { allowed, regressions, doubts: Vec::new(), repeats_needed: None };
        for pair in &comparison.cells {
            gate.check(pair, !comparison.unfair.contains(&Unfair::Output));
        }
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

    fn check(&mut self, pair: &Pair, replies_are_alike: bool) {
        let [baseline, other] = &pair.sides;
        let name = &pair.name;
        if baseline.starts == other.starts && baseline.starts[0].is_some() {
            // A measurement is no worse than itself, however noisy.
            return;
        }
        if other.failed_repeats > baseline.failed_repeats {
            self.regressions
                .push(format!("{} of the repeats failed at {name}", other.failed_repeats));
        }
        if pair.failed_share[1] > pair.failed_share[0] + MOST_FAILURES {
            let percent = pair.failed_share[1] * 100.0;
            self.regressions.push(format!("{percent:.0}% of requests failed at {name}"));
        }
        if let Some(doubt) = pair.doubt() {
            return self.doubts.push(format!("{name} {}", doubt.reason()));
        }
        if baseline.has_tpot && !other.has_tpot {
            self.doubts.push(format!("there is no TPOT to compare at {name}"));
        }
        if other.hung_share > baseline.hung_share + MOST_FAILURES {
            let percent = other.hung_share * 100.0;
            self.regressions.push(format!("{percent:.0}% of requests hung at {name}"));
        }
        let kept_up = baseline.kept_up();
        match other.sustained {
            Some(Verdict::No) if kept_up => {
                self.regressions.push(format!("{name} is not sustained"))
            }
            Some(Verdict::Unknown(doubt)) if kept_up => {
                self.doubts.push(format!("{name} {}", doubt.reason()));
            }
            _ => {}
        }
        for (metric, _) in metric::compared().filter(|(_, compared)| compared.is_gated) {
            if let Some(ratio) = pair.ratios.get(metric)
                && !(*metric == THROUGHPUT && kept_up)
            {
                self.check_figure(pair, metric, ratio);
            }
        }
        self.check_tail(pair, &TTFT, [&baseline.ttfts, &other.ttfts]);
        if replies_are_alike {
            self.check_tail(pair, &E2E, [&baseline.e2es, &other.e2es]);
        }
        if !baseline.has_tpot {
            // E2E then shows the time for decoding.
            match pair.ratios.get(&E2E) {
                Some(ratio) if replies_are_alike => {
                    self.check_figure(pair, &E2E, ratio);
                }
                _ => {
                    self.doubts.push(format!("{name} has neither a TPOT nor replies of one length"))
                }
            }
        }
    }

    /// A few very slow requests hardly move a geometric mean. One run may have met a passing pause,
    /// so it takes repeats to call them a regression.
    fn check_tail(
        &mut self,
        pair: &Pair,
        metric: &Metric,
        [baseline, other]: [&[Distribution]; 2],
    ) {
        let slowest = baseline.iter().map(|one| one.max).fold(0.0, f64::max);
        let mean = baseline.iter().map(|one| one.mean).fold(0.0, f64::max);
        let allowed_mean = mean * (1.0 + self.allowed + TOLERANCE) + RESOLUTION_MS;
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
        let figure = metric.key;
        let worse = if metric.better == Better::Higher { -1.0 } else { 1.0 };
        // These are logarithms, turned so that more is worse.
        let worsening = worse * ratio.logarithm.value;
        let threshold = worse * (worse * self.allowed).ln_1p();
        let is_past = worsening > threshold;
        // How far the truth may lie from the estimate without making the verdict wrong.
        let room = if is_past {
            worsening - (threshold - TOLERANCE).max(0.0)
        } else if [&TTFT, &E2E].contains(&metric) {
            threshold + TOLERANCE.max((RESOLUTION_MS / ratio.baseline).ln_1p()) - worsening
        } else {
            threshold + TOLERANCE - worsening
        };
        let percent = |ratio: f64| format!("{:+.0}%", (ratio - 1.0) * 100.0);
        let change = format!("{figure} changed by {} at {}", percent(ratio.ratio.value), pair.name);
        if ratio.logarithm.margin().is_some_and(|margin| margin <= room) {
            self.regressions.extend(is_past.then_some(change));
            return;
        }
        self.doubts.push(match ratio.ratio.low.zip(ratio.ratio.high) {
            Some((low, high)) => {
                format!("{change}, between {} and {}", percent(low), percent(high))
            }
            None => format!("{change}, in cells too short for an interval"),
        });
        let repeats = pair.baseline_cells.len().min(pair.other_cells.len());
        let settles = |&more: &usize| {
            ratio.logarithm.margin_with(repeats, more).is_none_or(|margin| margin <= room)
        };
        let enough = (FEWEST_REPEATS.max(repeats + 1)..MOST_REPEATS).find(settles);
        self.repeats_needed = self.repeats_needed.max(enough.or(Some(MOST_REPEATS)));
    }
}
