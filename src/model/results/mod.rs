//! The shape of `results.json`.

pub mod bottleneck;
pub mod cancellation;
pub mod capacity;
pub mod cell;
pub mod client;
pub mod curve;
pub mod detail;
pub mod distribution;
pub mod engine;
pub mod estimates;
pub mod figures;
pub mod gpu;
pub mod headline;
pub mod health;
pub mod histogram;
pub mod memory_traffic;
pub mod missing;
pub mod node;
pub mod point;
pub mod reuse;
pub mod slo;
pub mod soak;
pub mod speculation;
pub mod time_spent;
pub mod tuning;
pub mod verdict;
pub mod warning;

use super::counted::by_what_they_count;
use super::folder::FORMAT;
use capacity::Placing;
use cell::CellResult;
use curve::{Curve, Together};
use node::Checklist;
use schemars::JsonSchema;
use serde::Serialize;
use tuning::Tuning;

#[derive(Serialize, JsonSchema)]
pub struct Results {
    #[schemars(extend("const" = FORMAT))]
    pub format: u32,
    #[serde(serialize_with = "by_what_they_count")]
    pub cells: Vec<CellResult>,
    #[serde(serialize_with = "by_what_they_count")]
    pub curves: Vec<Curve>,
    #[serde(serialize_with = "by_what_they_count")]
    pub together: Vec<Together>,
    /// The configurations of each model, grouped by workload, with the best configuration first.
    #[serde(serialize_with = "by_what_they_count")]
    pub ranking: Vec<Placing>,
    /// None without `--require-healthy`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<Checklist>,
    /// None unless `inferload tune` made the run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub tuning: Option<Tuning>,
}

impl Results {
    /// Whether there are too many curves to describe each curve.
    pub fn is_a_campaign(&self) -> bool {
        const MAX_CURVES: usize = 6;
        self.curves.len() > MAX_CURVES
    }
}
