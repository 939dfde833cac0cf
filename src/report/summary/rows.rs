//! The rows that a run's tables and charts show.

use super::row_keys::{self, RowKey};
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Curve, Level};
use std::ops::Range;

/// Past this many, curves are counted instead of each being described.
const MOST_CURVES: usize = 6;

/// A row for each level, curve by curve, which shows its typical repeat.
pub struct Rows<'a> {
    pub levels: Vec<(&'a Curve, &'a Level)>,
    pub cells: Vec<CellResult>,
    pub keys: Vec<RowKey>,
    /// Those of each curve.
    pub of_curves: Vec<Range<usize>>,
}

impl<'a> Rows<'a> {
    pub fn new(results: &'a Results) -> Self {
        let mut levels = Vec::new();
        let mut of_curves = Vec::new();
        for curve in &results.curves {
            of_curves.push(levels.len()..levels.len() + curve.levels.len());
            levels.extend(curve.levels.iter().map(|level| (curve, level)));
        }
        let cells: Vec<CellResult> =
            levels.iter().map(|(_, level)| results.cells[level.typical].clone()).collect();
        Self { keys: row_keys::of(&cells), levels, cells, of_curves }
    }

    /// Whether there are too many curves to describe each.
    pub fn is_a_campaign(&self) -> bool {
        self.of_curves.len() > MOST_CURVES
    }

    /// The row that stands for the curve at this place.
    pub fn shown_for(&self, curve: usize) -> usize {
        self.best_of(curve).unwrap_or(self.of_curves[curve].start)
    }

    /// The row of the best level of the curve at this place.
    pub fn best_of(&self, curve: usize) -> Option<usize> {
        let best = self.levels[self.of_curves[curve].start].0.best_level()?;
        self.of_curves[curve].clone().find(|&row| self.levels[row].1.typical == best.typical)
    }
}
