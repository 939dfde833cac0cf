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
}

impl Headline {
    /// None if nothing was served, or the cell failed: what came before that is not its rate.
    pub fn of(cell: &CellResult) -> Option<Self> {
        if cell.status.is_failure() || cell.status == CellStatus::Skipped {
            return None;
        }
        Some(match &cell.steady {
            Some(steady) => Self {
                basis: Basis::Steady,
                output_tokens_per_s: steady.output_tokens_per_s,
                requests_per_s: steady.requests_per_s,
            },
            None => Self {
                basis: Basis::Whole,
                output_tokens_per_s: cell.figures.rates.output_tokens_per_s?,
                requests_per_s: cell.figures.rates.requests_per_s?,
            },
        })
    }
}

impl Basis {
    /// That of several cells together. Rates of two kinds are never set against each other.
    pub fn of_all<'a>(cells: impl IntoIterator<Item = &'a CellResult>) -> Self {
        let bases = cells.into_iter().filter_map(|cell| Some(cell.headline?.basis));
        bases.reduce(|a, b| if a == b { a } else { Self::Mixed }).unwrap_or(Self::Whole)
    }
}
