//! A cell's headline rate. Every table, chart and answer takes it from here.

use serde::Serialize;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Basis {
    Steady,
    /// Over the whole cell, which was too short for a steady window.
    Whole,
    /// Some cells of each kind.
    Mixed,
}

#[derive(Clone, Copy, Debug, Serialize)]
pub struct Headline {
    pub basis: Basis,
    pub output_tokens_per_s: f64,
    pub requests_per_s: f64,
    /// The texts that are embedded or ranked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs_per_s: Option<f64>,
}
