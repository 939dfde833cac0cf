//! A summary of a run that has too many curves to describe separately.

use super::answer::Answer;
use super::finding::Fact;
use crate::model::results::Results;

/// The answer that summarises a run with too many curves to describe separately.
pub struct Extent;

impl Answer for Extent {
    fn of_run<'a>(&self, results: &'a Results) -> Vec<Fact<'a>> {
        Vec::from_iter(results.is_a_campaign().then_some(Fact::Campaign(&results.cells)))
    }
}
