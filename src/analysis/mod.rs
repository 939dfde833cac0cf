//! One cell's records to its figures and warnings. Only `saved` touches the disk.

pub mod accuracy;
pub mod bottleneck;
mod cancellation;
mod chance;
mod clean_step;
pub mod client;
pub mod engine;
pub mod findings;
mod first_pass;
pub mod flow;
pub mod gpu;
pub mod interval;
mod missing;
mod mix;
mod opening;
pub mod pooled;
pub mod precision;
mod reuse;
pub mod sample;
pub mod saved;
mod second_pass;
pub mod series;
mod served;
pub mod slo;
mod slots;
pub mod speculation;
mod stalls;
pub mod standing;
pub mod sustained;
mod tail;
mod tally;
mod time_spent;
pub mod warning;
pub mod window;

use crate::model::folder::CellFile;
use crate::model::record::Record;
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::ratio;
use crate::model::results::headline::Headline;
use crate::model::results::verdict::{Doubt, Verdict};
use crate::model::results::warning::Code;
use crate::model::sample::Sample;
use anyhow::Result;
use cancellation::HangUps;
use findings::Findings;
use first_pass::FirstPass;
use flow::Flow;
use precision::Precision;
use reuse::Uses;
use second_pass::SecondPass;
use slots::Occupancy;
use stalls::Steps;

/// Analyses a cell. `records` is called twice, and must pass on every record each time, so that
/// they never have to be in memory together. `keep` is given each as it was counted, with any
/// correction.
pub fn cell(
    file: &CellFile,
    mut samples: Vec<Sample>,
    records: impl Fn(&mut dyn FnMut(Record)) -> Result<()>,
    keep: &mut dyn FnMut(Record),
) -> Result<CellResult> {
    samples.sort_by_key(|sample| sample.at_us);

    let mut first_pass = FirstPass::new(file);
    let mut flow = Flow::new(&file.settings.work, file.rigour.is_some());
    records(&mut |record| {
        first_pass.add(&record);
        flow.add(&record);
    })?;
    flow.count_cut_off_tokens(first_pass.tokens_per_event());
    flow.sort();

    let mut second_pass = SecondPass::new(file, &first_pass, &flow);
    let mut steps = Steps::new(&flow);
    let mut uses = Uses::default();
    let mut hang_ups = HangUps::new(&flow, &file.settings.work);
    records(&mut |mut record| {
        first_pass.correct(&mut record);
        steps.add(&record);
        uses.add(&record);
        hang_ups.iter_mut().for_each(|hang_ups| hang_ups.add(&record));
        second_pass.add(&record);
        keep(record);
    })?;
    uses.finish();
    let mut cell = second_pass.finish(&samples);

    fill_from_counters(&mut cell, first_pass.totals.requests + first_pass.totals.hung_up, &uses);
    cell.prefix_cache = uses.reuse(&cell);
    cell.cancellation = hang_ups.map(|hang_ups| hang_ups.finish(&cell));
    interpret(&mut cell, &flow, &steps);
    Ok(cell)
}

/// Adds what follows from the figures: warnings, the cell's standing, its verdicts and their causes.
fn interpret(cell: &mut CellResult, flow: &Flow, steps: &Steps) {
    let load = &cell.settings.load;
    let judged = flow.without_cooldown();
    let seconds = seconds_of_measured_work(cell, flow);
    let findings = Findings::new(&judged, load, &cell.goals.slo, seconds, findings::CAUTION);
    if findings.sustained == Some(Verdict::Unknown(Doubt::TooShort)) {
        // The server was still filling, and gave less than it would have gone on to.
        cell.steady = None;
    }
    let precision = Precision::of(&judged, load, findings.sustained == Some(Verdict::Yes));
    if let Some(steady) = &mut cell.steady {
        cell.precision = precision.map(|precision| precision.stated(flow));
        if let Some(precision) = precision
            && flow.is_refereed
        {
            steady.error = precision.throughput / interval::NORMAL;
        }
        if flow.was_kept_up {
            cell.figures.rates.take_from(steady);
        }
    }
    cell.headline = Headline::of(cell);
    cell.warnings = warning::of_cell(cell);
    if cell.settings.work.depth > 0 && cell.warns(Code::CacheMisses) {
        // The context may have been prefilled too, and then that is no speed at its depth.
        cell.figures.phases.prefill_tokens_per_s = None;
    }
    let standing = standing::of(cell, flow);
    findings::conclude(cell, standing, findings);
    let occupancy = Occupancy::new(flow);
    cell.server.most_streams = occupancy.as_ref().map_or(0, Occupancy::most);
    let inferred = occupancy.and_then(|occupancy| occupancy.limit(cell.peak_in_flight?));
    cell.server.slot_limit = bottleneck::slot_limit(cell, inferred);
    let stalls = steps.stalls(cell.server.slot_limit);
    cell.stall_share = stalls.map(|stalls| stalls.share);
    cell.time_spent = time_spent::of(cell, flow, steps, stalls);
    cell.bottleneck = bottleneck::find(cell);
    cell.missing = missing::reasons(cell);
}

/// The server's time that went on the measured requests. With a cool-down, they shared theirs with it.
fn seconds_of_measured_work(cell: &CellResult, flow: &Flow) -> Option<f64> {
    match &cell.steady {
        Some(steady) if flow.was_kept_up => {
            ratio(cell.figures.requests.ok as f64, steady.requests_per_s)
        }
        _ => cell.figures.rates.duration_s,
    }
}

/// What the requests themselves did not tell may be in the engine's counters, unless those have
/// someone else's requests in them too.
fn fill_from_counters(cell: &mut CellResult, requests: u64, uses: &Uses) {
    let metrics = cell.server.metrics.as_ref().filter(|metrics| !metrics.served_others());
    let by_counters = metrics.and_then(speculation::from_counters);
    cell.speculation = match cell.figures.speculation.take() {
        Some(own) if own.acceptance_length.is_some() || by_counters.is_none() => Some(own),
        _ => by_counters,
    };
    if let Some(metrics) = metrics
        && cell.figures.cache_hit_rate.is_none()
    {
        let cached = metrics.cache_hit_rate.unwrap_or(0.0) * metrics.input_tokens.unwrap_or(0.0);
        let explained = requests * u64::from(cell.workload.explained_hits());
        cell.figures.cache_hit_rate = metrics.cache_hit_rate;
        if let Some(ideal) = cell.figures.ideal_cache_hit_rate
            && cell.settings.lanes().is_some()
        {
            let hits = metrics.cache_hit_rate.zip(metrics.input_tokens).map(|_| cached);
            cell.figures.cache_hit_rate = hits.and_then(|hits| uses.hit_rate_by(hits, ideal));
        }
        cell.figures.cache_hits_by_counters = cell.turns.is_empty() && cached > explained as f64;
    }
}

#[cfg(test)]
pub mod tests;
