//! What a curve could not tell, and how the runs that it was joined from differed.

use super::answer::Answer;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;

pub struct Caveats;

impl Answer for Caveats {
    fn of_curve(&self, curve: &Curve, _cells: &[CellResult]) -> Vec<String> {
        let untold = curve.warnings.iter().filter(|warning| warning.is_an_answer());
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
