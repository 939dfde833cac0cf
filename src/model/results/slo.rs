//! How a cell did against its latency limits.

use super::verdict::Verdict;
use crate::model::goals::Objective;
use serde::Serialize;

#[derive(Clone, Serialize)]
pub struct SloReport {
    pub met: Verdict,
    /// The share of requests within every limit. Failures are misses.
    pub attainment: Option<f64>,
    /// Those of them that finished, a second.
    pub goodput_per_s: Option<f64>,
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
    /// The percentile of these requests, as a multiple of the limit.
    #[serde(skip)]
    pub strain: Option<f64>,
    /// The most that it may well be in the long run.
    #[serde(skip)]
    pub most_strain: f64,
}

/// How a class of a mix did against the limits that are its own.
#[derive(Clone, Serialize)]
pub struct ClassSlo {
    pub met: Verdict,
    pub objectives: Vec<ObjectiveReport>,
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
    pub fn strain(&self) -> Option<f64> {
        self.objectives.iter().filter_map(|report| report.strain).reduce(f64::max)
    }

    pub fn most_strain(&self) -> f64 {
        self.objectives.iter().map(|report| report.most_strain).fold(0.0, f64::max)
    }

    /// Replaces the verdict on each limit, and on them all.
    pub fn amend(&mut self, change: impl Fn(Verdict) -> Verdict) {
        self.met = change(self.met);
        for report in &mut self.objectives {
            report.met = change(report.met);
        }
    }
}
