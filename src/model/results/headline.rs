//! A cell's headline rate. Every table, chart and answer takes it from here.

use schemars::JsonSchema;
use serde::Serialize;

/// The period that a rate is measured over: the steady state, the whole cell, or a mix of both.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    Steady,
    /// The rate is over the whole cell, because the cell was too short for a steady window.
    Whole,
    /// Some cells have a steady rate, and other cells have a whole-cell rate.
    Mixed,
}

#[derive(Clone, Copy, Debug, Serialize, JsonSchema)]
pub struct Headline {
    pub basis: Basis,
    pub output_tokens_per_s: f64,
    pub requests_per_s: f64,
    /// The texts that are embedded or ranked per second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs_per_s: Option<f64>,
}
