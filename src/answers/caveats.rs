//! What a curve could not tell, and how the runs that it was joined from differed.

use super::Answer;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;

pub struct Caveats;

impl Answer for Caveats {
    fn of_curve(&self, curve: &Curve, cells: &[CellResult]) -> Vec<String> {
        // A search that found an SLO's limit was not looking for the sweet spot.
        let has_its_answer = curve.any_cell(cells).is_of_a_search()
            && curve.capacity.is_some()
            && curve.bracket.is_some_and(|it| it.obstacle.is_none() && it.too_much.is_some());
        let untold =
            curve.warnings.iter().filter(|warning| warning.is_an_answer() && !has_its_answer);
        let mut sentences: Vec<String> = untold.map(|warning| warning.message.clone()).collect();
        for difference in &curve.differences {
            let values = difference.joined(", then ");
            sentences.push(format!("The joined runs differ in {}: {values}.", difference.name));
        }
        let shown: usize = curve.levels.iter().map(|level| level.cells.len()).sum();
        if shown < curve.cells.len() {
            sentences.push("Where that changes a level, only the later run counts.".to_owned());
        }
        sentences
    }
}
