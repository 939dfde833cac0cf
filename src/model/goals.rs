//! The questions that a run is to answer. They shape the analysis, and not what is sent.

use super::cell::PRECISION_LABEL;
use super::metric::{E2E, Metric, TPOT, TTFT};
use super::span::Span;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Goals {
    pub slo: Vec<Objective>,
    /// The share of the best throughput that the sweet spot must reach.
    pub sweet_spot: f64,
    /// The size of a batch whose finishing time is wanted.
    pub jobs: Option<u64>,
    /// The label and value that speed-ups are against.
    pub baseline: (String, String),
}

impl Default for Goals {
    fn default() -> Self {
        Self {
            slo: Vec::new(),
            sweet_spot: 0.95,
            jobs: None,
            baseline: (PRECISION_LABEL.into(), "BF16".into()),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Latency {
    Ttft,
    Tpot,
    E2e,
}

impl Latency {
    /// Its row in the metric table.
    pub fn row(self) -> &'static Metric {
        match self {
            Self::Ttft => &TTFT,
            Self::Tpot => &TPOT,
            Self::E2e => &E2E,
        }
    }
}

/// One limit of an SLO.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Objective {
    pub metric: Latency,
    pub percentile: f64,
    pub limit: Span,
}

impl fmt::Display for Objective {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let name = self.metric.row().label;
        write!(f, "{name} p{} ≤ {}", self.percentile, self.limit)
    }
}
