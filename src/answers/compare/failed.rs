//! The levels at which a run failed. A failure is a result of a comparison too, although it has no ratio.

use super::measured::Measured;
use crate::model::results::cell::CellResult;
use crate::model::results::verdict::Validity;
use itertools::Itertools;
use serde::Serialize;

#[derive(Serialize)]
pub struct FailedLevel {
    /// The name of the run.
    pub run: String,
    pub load: String,
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
    pub cell: String,
    /// The share of the level's requests that failed. Null if no request was sent.
    pub failed_share: Option<f64>,
    /// The cell's own error, or else the most common error of its requests.
    pub error: Option<String>,
    /// Whether the requests completed with corrupt output.
    pub corrupt_output: bool,
}

pub fn levels(name: &str, run: &[Measured]) -> Vec<FailedLevel> {
    let has_failed =
        |cell: &&CellResult| cell.status.is_failure() || cell.verdicts.validity.is_failure();
    let failed = run.iter().map(|measured| &measured.cell).filter(has_failed);
    let level = |cell: &CellResult| FailedLevel {
        run: name.to_owned(),
        load: cell.settings.load.describe(),
        concurrency: cell.point.concurrency,
        rate: cell.point.rate,
        cell: cell.id.clone(),
        failed_share: cell.figures.requests.failed_share(),
        error: cell
            .error
            .as_ref()
            .or(cell.figures.errors.first().map(|group| &group.example))
            .map(ToString::to_string),
        corrupt_output: cell.verdicts.validity == Validity::Corrupt,
    };
    failed.map(level).unique_by(|level| level.load.clone()).collect()
}
