//! Combines the repeats of one load into a level of a curve.

use crate::answers::indexed::IndexedCell;
use crate::model::folder::CellStatus;
use crate::model::metric::{E2E, TPOT, TTFT};
use crate::model::purpose::Purpose;
use crate::model::results::bottleneck::Cause;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Level;
use crate::model::results::headline::Basis;
use crate::model::results::slo::SloReport;
use crate::model::results::verdict::{Reason, Validity, Verdict};
use crate::stats::estimate::Mean;
use crate::stats::policy::{MAX_FAILURES, MIN_MARGIN, NEARBY_LOAD_RATIO};

/// The mean of a figure's logarithm over a level's repeats. Each repeat counts as one block for the
/// confidence interval. A single cell keeps its own mean and error.
pub fn over_repeats(repeats: &[(&CellResult, Mean)]) -> Option<Mean> {
    if let [(_, only)] = repeats {
        return Some(*only);
    }
    let bias = repeats.iter().map(|(cell, _)| cell.estimates.bias).fold(0.0, f64::max);
    let values: Vec<f64> = repeats.iter().map(|(_, mean)| mean.value).collect();
    Some(Mean::of(&values)?.at_least(MIN_MARGIN).widened(bias))
}

/// Returns a cell's value, and the mean that provides the error of that value.
type Figure = fn(&CellResult) -> Option<(f64, Option<Mean>)>;

/// `unloaded_ttft_ms` is the lowest mean TTFT on the level's curve.
pub fn of_repeats(all: &[IndexedCell], unloaded_ttft_ms: f64) -> Level {
    let mut counted = repeats_that_count(all);
    let throughput = |cell: &CellResult| cell.throughput().unwrap_or(0.0);
    counted.sort_by(|a, b| throughput(a.cell).total_cmp(&throughput(b.cell)));
    let typical = counted[(counted.len() - 1) / 2];
    let cells: Vec<&CellResult> = counted.iter().map(|repeat| repeat.cell).collect();
    let mean = |figure: Figure| {
        // `cells` contains interrupted repeats only if no other repeat counts.
        let finished = cells.iter().filter(|cell| cell.status != CellStatus::Interrupted);
        let logarithm = |&cell| {
            let (value, error) = figure(cell).filter(|(value, _)| *value > 0.0)?;
            Some((cell, error.unwrap_or(Mean::without_error(0.0)).at(value.ln())))
        };
        over_repeats(&Vec::from_iter(finished.filter_map(logarithm)))
    };
    let throughput = mean(|cell| Some((cell.throughput()?, cell.estimates.throughput)));
    let validity = validity(&cells);
    let basis = Basis::of_all(cells.iter().copied());
    let exploration = cells.iter().any(|cell| cell.exploration);
    let passes = match validity {
        Validity::Corrupt => Verdict::No,
        Validity::Excluded(reason) => Verdict::Unknown(reason),
        Validity::Valid | Validity::Refused => passes(&cells),
    };
    Level {
        point: typical.cell.point,
        cells: all.iter().map(|repeat| repeat.cell.id.clone()).collect(),
        basis,
        output_tokens_per_s: throughput.map(Mean::exp),
        requests_per_s: mean(|cell| {
            Some((cell.headline?.requests_per_s, cell.estimates.throughput))
        })
        .map(Mean::exp),
        ttft_p50_ms: mean(|cell| Some((TTFT.value(cell)?, cell.estimates.ttft))).map(Mean::exp),
        tpot_p50_ms: mean(|cell| Some((TPOT.value(cell)?, cell.estimates.tpot))).map(Mean::exp),
        corrupt: validity == Validity::Corrupt,
        usable: validity == Validity::Valid && !exploration,
        passes: if exploration { Verdict::Unknown(Reason::Explored) } else { passes },
        exploration,
        validity,
        load: typical.cell.settings.load.level(),
        name: typical.cell.settings.load.describe(),
        mean: throughput.filter(|_| validity == Validity::Valid && basis == Basis::Steady),
        cell_indexes: all.iter().map(|repeat| repeat.index).collect(),
        typical: typical.index,
        slot_limit: typical.cell.server.slot_limit,
        is_saturated: is_saturated(typical.cell, unloaded_ttft_ms),
        is_unconfirmed: validity != Validity::Corrupt
            && cells.iter().any(|cell| cell.purpose == Some(Purpose::Explore)),
        seems_to_pass: validity == Validity::Valid && typical.cell.estimates.seems_to_pass(),
        share_of_limit: typical.cell.verdicts.slo.as_ref().and_then(SloReport::share_of_limit),
        capacity: capacity(typical.cell),
    }
}

/// Whether requests queued all the time. By Little's law, the share of its time that a request queues equals
/// the share of the requests that are queued. A load with pauses is never saturated, because it queues at one
/// moment and leaves slots free at the next.
fn is_saturated(cell: &CellResult, unloaded_ttft_ms: f64) -> bool {
    let Some(slots) = cell.settings.load.closed_slots() else { return false };
    let limit = cell.bottleneck.as_ref().map(|bottleneck| bottleneck.cause());
    let times = cell.figures.of(&TTFT).zip(cell.figures.of(&E2E));
    let queued_share = times.map_or(0.0, |(ttft, e2e)| (ttft.mean - unloaded_ttft_ms) / e2e.mean);
    let many_queue = queued_share >= 1.0 - NEARBY_LOAD_RATIO.recip()
        && f64::from(slots) >= NEARBY_LOAD_RATIO * cell.server.most_streams as f64;
    let has_pauses = cell.jobs.pausing_s > 0.0 || cell.settings.load.session_slots().is_some();
    !has_pauses && (cell.server.slot_limit.is_some() || limit == Some(Cause::KvCache) || many_queue)
}

fn capacity(cell: &CellResult) -> Option<f64> {
    if cell.estimates.sustained?.is_likely {
        return None;
    }
    Some(cell.steady.as_ref()?.requests_per_s / cell.jobs.turns)
}

/// Drops the excluded repeats, unless all are excluded. A repeat in which the server died is kept.
fn repeats_that_count<'a>(all: &[IndexedCell<'a>]) -> Vec<IndexedCell<'a>> {
    let is_informative = |repeat: &IndexedCell| {
        matches!(
            repeat.cell.verdicts.validity.why_inconclusive(),
            None | Some(Reason::ServerStopped)
        )
    };
    let informative: Vec<IndexedCell> = all.iter().copied().filter(is_informative).collect();
    if informative.is_empty() { all.to_vec() } else { informative }
}

/// The validity of a level, from its repeats. Failures are pooled, so a level can be valid although one
/// repeat had too many failures.
fn validity(cells: &[&CellResult]) -> Validity {
    if cells.iter().any(|cell| cell.verdicts.validity == Validity::Corrupt) {
        return Validity::Corrupt;
    }
    if let Some(reason) = cells.iter().find_map(|cell| cell.verdicts.validity.why_inconclusive()) {
        return Validity::Excluded(reason);
    }
    let failed: u64 = cells.iter().map(|cell| cell.figures.requests.failed).sum();
    let total: u64 = cells.iter().map(|cell| cell.figures.requests.total()).sum();
    let all_ended_well = cells.iter().all(|cell| cell.status == CellStatus::Ok);
    if all_ended_well && failed as f64 <= MAX_FAILURES * total as f64 {
        Validity::Valid
    } else {
        Validity::Refused
    }
}

/// The verdict of at least half of the repeats, if no repeat has the opposite verdict. Otherwise it is
/// unknown.
fn passes(cells: &[&CellResult]) -> Verdict {
    let verdicts: Vec<Verdict> = cells.iter().map(|cell| cell.passes()).collect();
    let count = |wanted| verdicts.iter().filter(|&&verdict| verdict == wanted).count();
    let yes = count(Verdict::Yes);
    let no = count(Verdict::No);
    if yes > 0 && no > 0 {
        Verdict::Unknown(Reason::Disagreement)
    } else if 2 * yes >= verdicts.len() {
        Verdict::Yes
    } else if 2 * no >= verdicts.len() {
        Verdict::No
    } else {
        let first_reason = verdicts.iter().find_map(|verdict| verdict.why_inconclusive());
        Verdict::Unknown(first_reason.expect("over half of the repeats say neither"))
    }
}
