//! Whether the server stops work on a request after the client has cancelled it.

use super::answer::Answer;
use super::finding::Fact;
use crate::model::folder::CellStatus;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;

pub struct Cancellations;

impl Answer for Cancellations {
    /// Reports the most informative level. A level at which the server kept working comes first, and then a
    /// level at which it stopped.
    fn of_curve<'a>(&self, curve: &'a Curve, cells: &'a [CellResult]) -> Vec<Fact<'a>> {
        let typical = curve.levels.iter().map(|level| &cells[level.typical]);
        let all = typical
            .filter(|cell| cell.status == CellStatus::Ok)
            .filter_map(|cell| Some((cell, cell.cancellation?)));
        let most_informative =
            all.max_by_key(|(_, it)| (it.freed.map(|freed| !freed), it.evidence.is_some()));
        Vec::from_iter(
            most_informative.map(|(cell, cancellation)| Fact::Cancellation { cell, cancellation }),
        )
    }
}
