//! The questions that a run is to answer. They shape the analysis, and not what is sent.

use super::cell::PRECISION_LABEL;
use super::span::Span;
use super::time;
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
    /// How many are to be served at once.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub users: Option<u64>,
    /// For an hour.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpu_price: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gpus_per_server: Option<u32>,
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
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Latency {
    Ttft,
    Tpot,
    E2e,
    /// TPOT, with its limit given as a speed.
    PerUser,
}

/// One limit of an SLO.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Objective {
    pub metric: Latency,
    pub percentile: f64,
    pub limit: Limit,
    /// The requests that it is for. With none, it is for all but the categories that have their own.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Limit {
    AtMost(Span),
    /// In tokens a second.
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

    /// Whether it is the time between tokens.
    pub fn is_of_decoding(self) -> bool {
        matches!(self, Self::Tpot | Self::PerUser)
    }
}

impl Objective {
    /// The longest that its latency may be.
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
