//! The differences between the runs that were joined into one curve.

use super::answer::Answer;
use super::finding::Fact;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;

pub struct JoinedRuns;

impl Answer for JoinedRuns {
    fn of_curve<'a>(&self, curve: &'a Curve, _cells: &'a [CellResult]) -> Vec<Fact<'a>> {
        let shown: usize = curve.levels.iter().map(|level| level.cells.len()).sum();
        let has_replaced_cells = shown < curve.cells.len();
        let differ = has_replaced_cells || !curve.differences.is_empty();
        Vec::from_iter(differ.then_some(Fact::JoinedRunsDiffer { curve, has_replaced_cells }))
    }
}
