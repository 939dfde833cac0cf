//! Which of a cell's rates is its headline. Every table, chart and answer takes it from here.

use super::cell::CellResult;
use crate::model::folder::CellStatus;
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

impl Headline {
    /// None if nothing was served, or the cell failed: what came before that is not its rate.
    pub fn of(cell: &CellResult) -> Option<Self> {
        if cell.status.is_failure() || cell.status == CellStatus::Skipped {
            return None;
        }
        let rates = cell.figures.rates;
        let (basis, output_tokens_per_s, requests_per_s) = match &cell.steady {
            Some(steady) => (Basis::Steady, steady.output_tokens_per_s, steady.requests_per_s),
            None if cell.settings.work.makes_tokens() => {
                (Basis::Whole, rates.output_tokens_per_s?, rates.requests_per_s?)
            }
            None => (Basis::Whole, rates.input_tokens_per_s?, rates.requests_per_s?),
        };
        let inputs_per_s = cell.figures.inputs_per_request().map(|each| each * requests_per_s);
        Some(Self { basis, output_tokens_per_s, requests_per_s, inputs_per_s })
    }
}

impl Basis {
    /// That of several cells together. Rates of two kinds are never set against each other.
    pub fn of_all<'a>(cells: impl IntoIterator<Item = &'a CellResult>) -> Self {
        let bases = cells.into_iter().filter_map(|cell| Some(cell.headline?.basis));
        bases.reduce(|a, b| if a == b { a } else { Self::Mixed }).unwrap_or(Self::Whole)
    }
}
