//! How a cell did against its latency limits.

use super::verdict::Verdict;
use crate::model::goals::Objective;
use crate::stats::estimate::Estimate;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Serialize, JsonSchema)]
pub struct SloReport {
    pub met: Verdict,
    /// The share of requests within every limit. Failures are misses.
    pub attainment: Option<f64>,
    /// The requests per second that finished within every limit.
    pub goodput_per_s: Option<f64>,
    /// The requests that finished within every limit, as a share of all finished requests.
    #[serde(skip)]
    pub share_of_finished: f64,
    /// The number of requests for which it is unknown whether they met the limits. They count against
    /// `attainment`.
    pub unjudged: u64,
    pub objectives: Vec<ObjectiveReport>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct ObjectiveReport {
    #[serde(flatten)]
    pub objective: Objective,
    pub attainment: Option<f64>,
    pub met: Verdict,
    /// The share of the requests that missed the limit because they failed.
    pub failed_share: f64,
    /// The measured percentile as a multiple of the limit. An end of the interval may be 0 or infinite.
    #[serde(skip)]
    pub share_of_limit: Option<Estimate>,
    /// How much a request's `share_of_limit` rises for each second that the server pauses the request.
    #[serde(skip)]
    pub share_per_paused_second: f64,
}

/// How a class of a mix performed against its own limits.
#[derive(Clone, Serialize, JsonSchema)]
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
    /// None if the class has no limits of its own.
    pub fn new(objectives: Vec<ObjectiveReport>) -> Option<Self> {
        let met = objectives.iter().map(|report| report.met).reduce(Verdict::and)?;
        Some(Self { met, objectives })
    }
}

impl SloReport {
    /// The highest ratio of latency to limit, over all the limits.
    pub fn share_of_limit(&self) -> Option<f64> {
        self.objectives
            .iter()
            .filter_map(|report| Some(report.share_of_limit?.value))
            .reduce(f64::max)
    }

    /// Applies `change` to the verdict on each limit, and to the overall verdict.
    pub fn amend(&mut self, change: impl Fn(Verdict) -> Verdict) {
        self.met = change(self.met);
        for report in &mut self.objectives {
            report.met = change(report.met);
        }
    }
}
