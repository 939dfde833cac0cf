//! One load of a curve, over its repeats.

use crate::analysis::headline::Basis;
use crate::analysis::interval::{Estimate, Mean};
use crate::analysis::result::CellResult;
use crate::analysis::standing::Standing;
use crate::analysis::verdict::{Doubt, MOST_FAILURES, Verdict};
use crate::model::folder::CellStatus;
use serde::Serialize;

/// Two repeats can be close by chance, so it takes this many to show how far they vary.
const REPEATS_FOR_AN_ERROR: usize = 3;

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
}

#[derive(Clone, Serialize)]
pub struct Level {
    #[serde(flatten)]
    pub point: Point,
    pub cells: Vec<String>,
    pub basis: Basis,
    pub output_tokens_per_s: Option<Estimate>,
    pub requests_per_s: Option<Estimate>,
    pub ttft_p50_ms: Option<Estimate>,
    pub tpot_p50_ms: Option<Estimate>,
    /// It can bear an answer, and had at most 1% failures.
    pub usable: bool,
    /// It was also sustained, and met any SLO.
    pub passes: Verdict,
    #[serde(skip)]
    pub standing: Standing,
    /// The load as one number, and in words.
    #[serde(skip)]
    pub load: f64,
    #[serde(skip)]
    pub name: String,
    /// The standard error of its throughput, as a share.
    #[serde(skip)]
    pub error: f64,
    /// Where the repeat with the median throughput is in the results; the slower, if two share it.
    #[serde(skip)]
    pub typical: usize,
    #[serde(skip)]
    pub slot_limit: Option<u64>,
}

/// A cell, and where it is in the results.
pub type Placed<'a> = (usize, &'a CellResult);

impl Level {
    pub fn new(all: &[Placed]) -> Self {
        let mut counted = repeats_that_count(all);
        let throughput = |cell: &CellResult| cell.throughput().unwrap_or(0.0);
        counted.sort_by(|a, b| throughput(a.1).total_cmp(&throughput(b.1)));
        let (typical, median) = counted[(counted.len() - 1) / 2];
        let cells: Vec<&CellResult> = counted.iter().map(|&(_, cell)| cell).collect();
        let mean = |value: &dyn Fn(&CellResult) -> Option<f64>| {
            let finished = cells.iter().filter(|cell| cell.status != CellStatus::Interrupted);
            let values: Vec<f64> = finished.filter_map(|cell| value(cell)).collect();
            Some(Mean::of(&values, 2)?.estimate(|value| value.max(0.0)))
        };
        let standing = standing(&cells);
        Self {
            point: Point { concurrency: median.concurrency, rate: median.rate },
            cells: all.iter().map(|(_, cell)| cell.id.clone()).collect(),
            basis: Basis::of_all(cells.iter().copied()),
            output_tokens_per_s: mean(&CellResult::throughput),
            requests_per_s: mean(&|cell| Some(cell.headline?.requests_per_s)),
            ttft_p50_ms: mean(&|cell| Some(cell.figures.ttft_ms?.p50)),
            tpot_p50_ms: mean(&|cell| Some(cell.figures.tpot_ms?.p50)),
            usable: standing == Standing::Sound,
            passes: standing.doubt().map_or_else(|| passes(&cells), Verdict::Unknown),
            standing,
            load: median.settings.load.level(),
            name: median.settings.load.describe(),
            error: error(&cells).unwrap_or(0.0),
            typical,
            slot_limit: median.server.slot_limit,
        }
    }

    /// Why it has no throughput to set against those of other levels, unless it was too much.
    pub fn doubt(&self) -> Option<Doubt> {
        match self.standing {
            Standing::Aside(doubt) => Some(doubt),
            Standing::Sound if self.basis != Basis::Steady => Some(Doubt::TooShort),
            Standing::Sound | Standing::Refused => None,
        }
    }

    pub fn throughput(&self) -> Option<f64> {
        let counts = self.usable && self.basis == Basis::Steady;
        if counts { Some(self.output_tokens_per_s?.value) } else { None }
    }
}

/// A repeat that says nothing of the server gives way to the others. One that it died in does not.
fn repeats_that_count<'a>(all: &[Placed<'a>]) -> Vec<Placed<'a>> {
    let says_something =
        |(_, cell): &Placed| matches!(cell.standing.doubt(), None | Some(Doubt::ServerStopped));
    let telling: Vec<Placed> = all.iter().copied().filter(says_something).collect();
    if telling.is_empty() { all.to_vec() } else { telling }
}

fn standing(cells: &[&CellResult]) -> Standing {
    if let Some(doubt) = cells.iter().find_map(|cell| cell.standing.doubt()) {
        return Standing::Aside(doubt);
    }
    let failed: u64 = cells.iter().map(|cell| cell.figures.requests.failed).sum();
    let total: u64 = cells.iter().map(|cell| cell.figures.requests.total()).sum();
    let all_ended_well = cells.iter().all(|cell| cell.status == CellStatus::Ok);
    if all_ended_well && failed as f64 <= MOST_FAILURES * total as f64 {
        Standing::Sound
    } else {
        Standing::Refused
    }
}

/// What at least half of the repeats say, if none says the opposite.
fn passes(cells: &[&CellResult]) -> Verdict {
    let verdicts: Vec<Verdict> = cells.iter().map(|cell| cell.passes()).collect();
    let count = |wanted| verdicts.iter().filter(|&&verdict| verdict == wanted).count();
    match (count(Verdict::Yes), count(Verdict::No)) {
        (1.., 1..) => Verdict::Unknown(Doubt::Disagreement),
        (yes, 0) if 2 * yes >= verdicts.len() => Verdict::Yes,
        (0, no) if 2 * no >= verdicts.len() => Verdict::No,
        _ => {
            Verdict::Unknown(verdicts.iter().find_map(|one| one.doubt()).unwrap_or(Doubt::TooClose))
        }
    }
}

fn error(cells: &[&CellResult]) -> Option<f64> {
    let rates: Vec<f64> = cells.iter().filter_map(|cell| cell.throughput()).collect();
    let mean = Mean::of(&rates, REPEATS_FOR_AN_ERROR)?;
    if let Some(error) = mean.standard_error() {
        return Some(error / mean.value);
    }
    let within = cells.iter().filter_map(|cell| cell.steady.as_ref()).map(|steady| steady.error);
    let between = (rates[0] / mean.value - 1.0).abs();
    Some(within.fold(between, f64::max))
}
