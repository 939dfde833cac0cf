//! What the server gives, for a run that has only one load.

use super::answer::Answer;
use crate::model::metric::{E2E, PER_USER, TTFT};
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::headline::Basis;
use crate::model::results::verdict::Standing;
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
    if cell.verdicts.standing.doubt().is_some() || cell.verdicts.standing == Standing::Corrupt {
        return None;
    }
    let headline = cell.headline?;
    let subject =
        if headline.basis == Basis::Steady { "the server gives" } else { "this cell averaged" };
    Some(format!("At {} {subject} {}.", cell.settings.load.describe(), what_it_gives(cell)?))
}

/// Its throughput, and what a request gets.
pub fn what_it_gives(cell: &CellResult) -> Option<String> {
    let headline = cell.headline?;
    let figures = &cell.figures;
    let mut words =
        format!("{} {}", number(headline.output_tokens_per_s), cell.settings.work.counted.rate());
    if let Some(inputs_per_s) = headline.inputs_per_s {
        let latency = times(&[figures.of(&E2E)?.p50]);
        return Some(format!(
            "{} inputs/s and {words}, with a median latency of {latency}",
            number(inputs_per_s)
        ));
    }
    if let Some(speed) = figures.of(&PER_USER) {
        words += &format!(", {} for each user", number(speed.p50));
    }
    if let Some(ttft) = figures.of(&TTFT) {
        words += &format!(", with a median TTFT of {}", times(&[ttft.p50]));
    }
    Some(words)
}
