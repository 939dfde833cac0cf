//! Whether the server stops work on a request whose client has gone.

use super::answer::Answer;
use super::finding::Fact;
use crate::model::folder::CellStatus;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;

pub struct Cancellations;

impl Answer for Cancellations {
    /// Of the level that tells most: one at which work was not freed, or else any at which it was.
    fn of_curve<'a>(&self, curve: &'a Curve, cells: &'a [CellResult]) -> Vec<Fact<'a>> {
        let typical = curve.levels.iter().map(|level| &cells[level.typical]);
        let all = typical
            .filter(|cell| cell.status == CellStatus::Ok)
            .filter_map(|cell| Some((cell, cell.cancellation?)));
        let telling =
            all.max_by_key(|(_, it)| (it.freed.map(|freed| !freed), it.evidence.is_some()));
        Vec::from_iter(
            telling.map(|(cell, cancellation)| Fact::Cancellation { cell, cancellation }),
        )
    }
}
