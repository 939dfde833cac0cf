//! What the server gives, for a run that has only one load.

use super::Answer;
use crate::model::metric::{PER_USER, TTFT};
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::headline::Basis;
use crate::model::text::{number, times};

pub struct LoneCell;

impl Answer for LoneCell {
    fn overview(&self, results: &Results) -> Vec<String> {
        let [curve] = &results.curves[..] else { return Vec::new() };
        let [level] = &curve.levels[..] else { return Vec::new() };
        sentence(&results.cells[level.typical]).into_iter().collect()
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
    let each = figures.of(&PER_USER).map(|speed| format!(", {} for each user", number(speed.p50)));
    let first =
        figures.of(&TTFT).map(|ttft| format!(", with a median TTFT of {}", times(&[ttft.p50])));
    Some(format!(
        "At {} {subject} {} tokens/s{}{}.",
        cell.settings.load.describe(),
        number(headline.output_tokens_per_s),
        each.unwrap_or_default(),
        first.unwrap_or_default()
    ))
}
