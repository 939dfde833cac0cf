//! One load of a curve, over its repeats.

use crate::analysis::interval::{FEWEST_UNITS, Mean};
use crate::answers::placed::Placed;
use crate::model::folder::CellStatus;
use crate::model::metric::{TPOT, TTFT};
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Level;
use crate::model::results::headline::Basis;
use crate::model::results::slo::SloReport;
use crate::model::results::verdict::{Doubt, MOST_FAILURES, Standing, Verdict};

/// Two repeats can be close by chance, so it takes this many to show how far they vary.
const REPEATS_FOR_AN_ERROR: usize = 3;

pub fn of_repeats(all: &[Placed]) -> Level {
    let mut counted = repeats_that_count(all);
    let throughput = |cell: &CellResult| cell.throughput().unwrap_or(0.0);
    counted.sort_by(|a, b| throughput(a.cell).total_cmp(&throughput(b.cell)));
    let typical = counted[(counted.len() - 1) / 2];
    let cells: Vec<&CellResult> = counted.iter().map(|one| one.cell).collect();
    let mean = |value: &dyn Fn(&CellResult) -> Option<f64>| {
        // Interrupted repeats are among these only if no repeat counted.
        let finished = cells.iter().filter(|cell| cell.status != CellStatus::Interrupted);
        let values: Vec<f64> = finished.filter_map(|cell| value(cell)).collect();
        Some(Mean::of(&values, FEWEST_UNITS)?.estimate(|value| value.max(0.0)))
    };
    let standing = standing(&cells);
    Level {
        point: typical.cell.point,
        cells: all.iter().map(|one| one.cell.id.clone()).collect(),
        basis: Basis::of_all(cells.iter().copied()),
        output_tokens_per_s: mean(&CellResult::throughput),
        requests_per_s: mean(&|cell| Some(cell.headline?.requests_per_s)),
        ttft_p50_ms: mean(&|cell| Some(cell.figures.of(&TTFT)?.p50)),
        tpot_p50_ms: mean(&|cell| Some(cell.figures.of(&TPOT)?.p50)),
        usable: standing == Standing::Sound,
        passes: standing.doubt().map_or_else(|| passes(&cells), Verdict::Unknown),
        standing,
        load: typical.cell.settings.load.level(),
        name: typical.cell.settings.load.describe(),
        error: relative_error(&cells).unwrap_or(0.0),
        typical: typical.place,
        slot_limit: typical.cell.server.slot_limit,
        is_rough: cells.iter().any(|cell| cell.is_rough()),
        only_seems_to_pass: cells.iter().any(|cell| cell.only_seems_to_pass()),
        strain: typical.cell.verdicts.slo.as_ref().and_then(SloReport::strain),
        capacity: capacity(typical.cell),
    }
}

fn capacity(cell: &CellResult) -> Option<f64> {
    if cell.verdicts.sustained != Some(Verdict::No) {
        return None;
    }
    Some(cell.steady.as_ref()?.requests_per_s / cell.jobs.turns)
}

/// A repeat that says nothing of the server gives way to the others. One that it died in does not.
fn repeats_that_count<'a>(all: &[Placed<'a>]) -> Vec<Placed<'a>> {
    let says_something = |one: &Placed| {
        matches!(one.cell.verdicts.standing.doubt(), None | Some(Doubt::ServerStopped))
    };
    let telling: Vec<Placed> = all.iter().copied().filter(says_something).collect();
    if telling.is_empty() { all.to_vec() } else { telling }
}

/// The level's own, from its repeats'. Failures are pooled, so one refused repeat need not refuse it.
fn standing(cells: &[&CellResult]) -> Standing {
    if let Some(doubt) = cells.iter().find_map(|cell| cell.verdicts.standing.doubt()) {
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
    let yes = count(Verdict::Yes);
    let no = count(Verdict::No);
    if yes > 0 && no > 0 {
        Verdict::Unknown(Doubt::Disagreement)
    } else if 2 * yes >= verdicts.len() {
        Verdict::Yes
    } else if 2 * no >= verdicts.len() {
        Verdict::No
    } else {
        let first_doubt = verdicts.iter().find_map(|one| one.doubt());
        Verdict::Unknown(first_doubt.expect("over half of the repeats say neither"))
    }
}

/// The standard error of the level's throughput, as a share.
fn relative_error(cells: &[&CellResult]) -> Option<f64> {
    let rates: Vec<f64> = cells.iter().filter_map(|cell| cell.throughput()).collect();
    let mean = Mean::of(&rates, REPEATS_FOR_AN_ERROR)?;
    if let Some(error) = mean.effective_error() {
        return Some(error / mean.value);
    }
    // With one or two repeats: the larger of a cell's own error, and half the gap between the two.
    let within = cells.iter().filter_map(|cell| cell.steady.as_ref()).map(|steady| steady.error);
    let between = (rates[0] / mean.value - 1.0).abs();
    Some(within.fold(between, f64::max))
}
