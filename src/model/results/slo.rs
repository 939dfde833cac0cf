//! How a cell did against its latency limits.

use super::verdict::Verdict;
use crate::model::goals::Objective;
use crate::stats::estimate::Estimate;
use serde::Serialize;

#[derive(Clone, Serialize)]
pub struct SloReport {
    pub met: Verdict,
    /// The share of requests within every limit. Failures are misses.
    pub attainment: Option<f64>,
    /// Those of them that finished, a second.
    pub goodput_per_s: Option<f64>,
    /// The same, as a share of the requests that finished.
    #[serde(skip)]
    pub share_of_finished: f64,
    /// Requests that may or may not have missed. They count against `attainment`.
    pub unjudged: u64,
    pub objectives: Vec<ObjectiveReport>,
}

#[derive(Clone, Serialize)]
pub struct ObjectiveReport {
    #[serde(flatten)]
    pub objective: Objective,
    pub attainment: Option<f64>,
    pub met: Verdict,
    /// The requests that missed it because they failed.
    pub failed_share: f64,
    /// The percentile as a multiple of the limit. An end of its interval may be 0 or infinite.
    #[serde(skip)]
    pub share_of_limit: Option<Estimate>,
    /// How much of the limit a request loses for each second that the server pauses it.
    #[serde(skip)]
    pub share_per_paused_second: f64,
}

/// How a class of a mix did against the limits that are its own.
#[derive(Clone, Serialize)]
pub struct ClassSlo {
    pub met: Verdict,
    pub objectives: Vec<ObjectiveReport>,
}

impl ObjectiveReport {
    /// Whether the limit is missed, and the slow requests alone would not have missed it.
    pub fn is_missed_by_failures(&self) -> bool {
        let slow_share = 1.0 - self.attainment.unwrap_or(1.0) - self.failed_share;
        self.met == Verdict::No
            && self.failed_share > 0.0
            && slow_share <= 1.0 - self.objective.percentile / 100.0
    }
}

impl ClassSlo {
    /// None if it has none.
    pub fn new(objectives: Vec<ObjectiveReport>) -> Option<Self> {
        let met = objectives.iter().map(|report| report.met).reduce(Verdict::and)?;
        Some(Self { met, objectives })
    }
}

impl SloReport {
    /// That of the limit which is nearest to breaking, or furthest past it.
    pub fn share_of_limit(&self) -> Option<f64> {
        self.objectives
            .iter()
            .filter_map(|report| Some(report.share_of_limit?.value))
            .reduce(f64::max)
    }

    /// Replaces the verdict on each limit, and on them all.
    pub fn amend(&mut self, change: impl Fn(Verdict) -> Verdict) {
        self.met = change(self.met);
        for report in &mut self.objectives {
            report.met = change(report.met);
        }
    }
}
