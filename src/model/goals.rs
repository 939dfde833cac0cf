//! The questions that a run must answer. Goals affect the analysis, and not the content of the requests.

use super::cell::PRECISION_LABEL;
use super::span::Span;
use super::time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::fmt;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Goals {
    pub slo: Vec<Objective>,
    /// The share of the best throughput that the sweet spot must reach.
    pub sweet_spot: f64,
    /// The number of jobs in a batch whose completion time the user wants to know.
    pub jobs: Option<u64>,
    /// The name and the value of the label that marks the baseline for speed-ups.
    pub baseline: (String, String),
    /// The number of concurrent users to plan capacity for.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub users: Option<u64>,
    /// The price of one GPU per hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_price: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus_per_server: Option<u32>,
    /// Whether the run must end in a checklist for accepting the node.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub require_healthy: bool,
}

impl Goals {
    pub fn asks_for_capacity(&self) -> bool {
        self.users.is_some() || self.gpu_price.is_some()
    }
}

impl Default for Goals {
    fn default() -> Self {
        Self {
            slo: Vec::new(),
            sweet_spot: 0.95,
            jobs: None,
            baseline: (PRECISION_LABEL.into(), "BF16".into()),
            users: None,
            gpu_price: None,
            gpus_per_server: None,
            require_healthy: false,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Latency {
    Ttft,
    Tpot,
    E2e,
    /// TPOT, with its limit given as a speed.
    PerUser,
}

/// One limit of an SLO.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Objective {
    pub metric: Latency,
    pub percentile: f64,
    pub limit: Limit,
    /// The category of requests that the limit applies to. If None, the limit applies to every category that
    /// has no limits of its own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(untagged)]
pub enum Limit {
    AtMost(Span),
    /// A minimum speed, in tokens per second.
    AtLeast(f64),
}

impl Latency {
    pub const fn label(self) -> &'static str {
        match self {
            Self::Ttft => "TTFT",
            Self::Tpot => "TPOT",
            Self::E2e => "E2E",
            Self::PerUser => "per user",
        }
    }

    /// Whether the latency measures the time between tokens.
    pub fn is_of_decoding(self) -> bool {
        matches!(self, Self::Tpot | Self::PerUser)
    }
}

impl Objective {
    /// The highest latency that the limit allows, in seconds.
    pub fn seconds(&self) -> f64 {
        match self.limit {
            Limit::AtMost(span) => time::seconds(span.0),
            Limit::AtLeast(speed) => speed.recip(),
        }
    }
}

impl fmt::Display for Objective {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if let Some(category) = &self.category {
            write!(f, "{category}: ")?;
        }
        let name = self.metric.label();
        match self.limit {
            Limit::AtMost(span) => write!(f, "{name} p{} ≤ {span}", self.percentile),
            Limit::AtLeast(speed) => write!(f, "{name} p{} ≥ {speed} tokens/s", self.percentile),
        }
    }
}
