//! What an image adds to a request.

use super::answer::Answer;
use crate::model::metric::TTFT;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;
use crate::model::results::verdict::Verdict;
use crate::model::text::{count, number, times};

pub struct ImageCosts;

impl Answer for ImageCosts {
    fn of_curve(&self, curve: &Curve, cells: &[CellResult]) -> Vec<String> {
        let typical = curve.levels.iter().map(|level| &cells[level.typical]);
        let sound = typical.filter(|cell| cell.sound_headline().is_some());
        let highest = sound.max_by_key(|cell| shows_the_cost(cell));
        Vec::from_iter(highest.and_then(|cell| sentence(cell, cells)))
    }
}

fn sentence(cell: &CellResult, all: &[CellResult]) -> Option<String> {
    let images = cell.settings.work.images?;
    let cost = cell.workload.each_image?;
    let tokens = match cost.input_tokens {
        Some(tokens) => format!("{} input tokens", count(tokens.round() as u64)),
        None => "tokens that the server does not count".to_owned(),
    };
    let mut sentence = format!(
        "Each {} image ({} kB) adds {tokens}, and {} to TTFT on an idle server (from {} to {} in \
         three trials)",
        images.size,
        number(cost.bytes as f64 / 1e3),
        times(&[cost.ttft_ms]),
        times(&[cost.ttft_ms_low]),
        times(&[cost.ttft_ms_high])
    );
    if let Some(added_ms) = added_to_ttft(cell, all).filter(|_| shows_the_cost(cell)) {
        let each = times(&[added_ms / f64::from(images.count)]);
        sentence += &format!("; at {}, {each} to its median", cell.settings.load.describe());
    }
    Some(sentence + ".")
}

/// A queue that grows would be in its TTFT too, and later turns have no images.
fn shows_the_cost(cell: &CellResult) -> bool {
    let keeps_up = !cell.settings.load.is_open() || cell.verdicts.sustained == Some(Verdict::Yes);
    cell.sound_headline().is_some() && keeps_up && cell.turns.len() < 2
}

/// Against the same cell with no images, if the run has that.
fn added_to_ttft(cell: &CellResult, all: &[CellResult]) -> Option<f64> {
    let mut settings = cell.settings.clone();
    settings.work.images = None;
    let plain = all.iter().find(|other| other.settings == settings && shows_the_cost(other))?;
    Some(TTFT.value(cell)? - TTFT.value(plain)?)
}
