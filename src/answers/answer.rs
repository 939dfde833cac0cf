//! What every answer can add to the results and to the report.

use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;

/// A question that is asked of every run. It has nothing to say of a run that it does not fit.
pub trait Answer {
    /// Adds to the results whatever of the answer is saved.
    fn work_out(&self, _results: &mut Results) {}

    /// Sentences on the whole run, which come before those on its curves.
    fn overview(&self, _results: &Results) -> Vec<String> {
        Vec::new()
    }

    /// Sentences on one curve. `cells` are all those of the run.
    fn of_curve(&self, _curve: &Curve, _cells: &[CellResult]) -> Vec<String> {
        Vec::new()
    }

    /// Sentences on the whole run, which come after those on its curves.
    fn conclusion(&self, _results: &Results) -> Vec<String> {
        Vec::new()
    }
}
