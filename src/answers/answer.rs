//! The steps of answering one question about a run.

use super::finding::Fact;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;

/// A question that is evaluated for every run. It has no findings for a run that it does not apply to.
pub trait Answer {
    /// Adds the saved part of the answer to the results.
    fn work_out(&self, _results: &mut Results) {}

    fn of_run<'a>(&self, _results: &'a Results) -> Vec<Fact<'a>> {
        Vec::new()
    }

    /// `cells` are all the cells of the run.
    fn of_curve<'a>(&self, _curve: &'a Curve, _cells: &'a [CellResult]) -> Vec<Fact<'a>> {
        Vec::new()
    }
}
