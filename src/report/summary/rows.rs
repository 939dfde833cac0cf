//! The rows that a run's tables and charts show.

use super::row_keys::{self, RowKey};
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Curve, Level};
use std::collections::HashMap;
use std::ops::Range;

/// A row for each level, ordered by curve. A row shows the typical repeat of its level.
pub struct Rows<'a> {
    pub levels: Vec<(&'a Curve, &'a Level)>,
    pub cells: Vec<CellResult>,
    pub keys: Vec<RowKey>,
    /// For each curve, the range of its rows.
    pub of_curves: Vec<Range<usize>>,
    is_a_campaign: bool,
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
        Self {
            keys: row_keys::of(&cells),
            levels,
            cells,
            of_curves,
            is_a_campaign: results.is_a_campaign(),
        }
    }

    /// Whether the run has too many curves to describe each curve separately.
    pub fn is_a_campaign(&self) -> bool {
        self.is_a_campaign
    }

    /// The settings in which a curve differs from the other curves.
    pub fn curve_name(&self, curve: usize) -> String {
        row_keys::name(self.of_curves[curve].start, &self.keys)
    }

    /// Maps the index of each cell in the results to the row of its level.
    pub fn row_of_each_cell(&self) -> HashMap<usize, usize> {
        let levels = self.levels.iter().enumerate();
        levels
            .flat_map(|(row, (_, level))| level.cell_indexes.iter().map(move |&cell| (cell, row)))
            .collect()
    }

    /// The row that represents a curve: its best level, or its first level if it has no best level.
    pub fn shown_for(&self, curve: usize) -> usize {
        self.best_of(curve).unwrap_or(self.of_curves[curve].start)
    }

    /// The row of a curve's best level. None if the curve has no best level.
    pub fn best_of(&self, curve: usize) -> Option<usize> {
        let best = self.levels[self.of_curves[curve].start].0.best_level()?;
        self.of_curves[curve].clone().find(|&row| self.levels[row].1.typical == best.typical)
    }
}
