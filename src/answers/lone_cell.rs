//! What the server gives, for a run that has only one load.

use super::Answer;
use crate::model::metric::{E2E, PER_USER, TTFT};
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::headline::Basis;
use crate::model::text::{number, times};

pub struct LoneCell;

impl Answer for LoneCell {
    fn overview(&self, results: &Results) -> Vec<String> {
        let [curve] = &results.curves[..] else { return Vec::new() };
        let [level] = &curve.levels[..] else { return Vec::new() };
        Vec::from_iter(sentence(&results.cells[level.typical]))
    }
}

fn sentence(cell: &CellResult) -> Option<String> {
    if cell.verdicts.standing.doubt().is_some() {
        return None;
    }
    let headline = cell.headline?;
    let figures = &cell.figures;
    let subject =
        if headline.basis == Basis::Steady { "the server gives" } else { "this cell averaged" };
    let load = cell.settings.load.describe();
    if let Some(inputs_per_s) = headline.inputs_per_s {
        return Some(format!(
            "At {load} {subject} {} inputs/s and {} input tokens/s, with a median latency of {}.",
            number(inputs_per_s),
            number(headline.output_tokens_per_s),
            times(&[figures.of(&E2E)?.p50])
        ));
    }
    let mut sentence =
        format!("At {load} {subject} {} tokens/s", number(headline.output_tokens_per_s));
    if let Some(speed) = figures.of(&PER_USER) {
        sentence += &format!(", {} for each user", number(speed.p50));
    }
    if let Some(ttft) = figures.of(&TTFT) {
        sentence += &format!(", with a median TTFT of {}", times(&[ttft.p50]));
    }
    Some(sentence + ".")
}
