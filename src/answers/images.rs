//! What an image adds to a request.

use super::answer::Answer;
use super::finding::Fact;
use crate::model::metric::TTFT;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Curve;
use crate::model::results::verdict::Verdict;

pub struct ImageCosts;

impl Answer for ImageCosts {
    fn of_curve<'a>(&self, curve: &'a Curve, cells: &'a [CellResult]) -> Vec<Fact<'a>> {
        let typical = curve.levels.iter().map(|level| &cells[level.typical]);
        let valid = typical.filter(|cell| cell.valid_headline().is_some());
        let highest = valid.max_by_key(|cell| shows_the_cost(cell));
        Vec::from_iter(highest.and_then(|cell| image_cost(cell, cells)))
    }
}

fn image_cost(cell: &CellResult, all: &[CellResult]) -> Option<Fact<'static>> {
    let images = cell.settings.work.images?;
    let added_ms = added_to_ttft(cell, all).filter(|_| shows_the_cost(cell));
    let under_load =
        added_ms.map(|ms| (cell.settings.load.describe(), ms / f64::from(images.count)));
    Some(Fact::ImageCost { size: images.size, cost: cell.workload.each_image?, under_load })
}

/// Whether the cell's TTFT shows the cost of its images. A growing queue would add to the TTFT, and later
/// turns have no images.
fn shows_the_cost(cell: &CellResult) -> bool {
    let keeps_up = !cell.settings.load.is_open() || cell.verdicts.sustained == Some(Verdict::Yes);
    cell.valid_headline().is_some() && keeps_up && cell.turns.len() < 2
}

/// The TTFT that the images add, in ms. None unless the run has the same cell without images.
fn added_to_ttft(cell: &CellResult, all: &[CellResult]) -> Option<f64> {
    let mut settings = cell.settings.clone();
    settings.work.images = None;
    let plain = all.iter().find(|other| other.settings == settings && shows_the_cost(other))?;
    Some(TTFT.value(cell)? - TTFT.value(plain)?)
}
