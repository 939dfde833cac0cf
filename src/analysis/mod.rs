//! Computes a cell's figures and warnings from its records. Only `saved` reads or writes the results folder.

pub mod accuracy;
mod blocks;
pub mod bottleneck;
mod cancellation;
mod clean_step;
pub mod client;
pub mod divergence;
pub mod engine;
pub mod estimates;
mod first_pass;
pub mod gpu;
pub mod health;
mod memory_traffic;
mod missing;
pub mod network;
mod opening;
pub mod pauses;
pub mod pooled;
pub mod probes;
mod reuse;
pub mod saved;
mod second_pass;
mod seen_steps;
pub mod series;
mod slo;
mod slots;
mod soak;
pub mod speculation;
mod stalls;
pub mod stop_target;
mod sustained;
mod tally;
mod time_spent;
pub mod timeline;
mod tokens_over_time;
pub mod validity;
mod values;
pub mod verdicts;
pub mod warning;

use crate::model::folder::CellFile;
use crate::model::purpose::Purpose;
use crate::model::record::Record;
use crate::model::results::cell::CellResult;
use crate::model::results::estimates::Estimates;
use crate::model::results::headline::Headline;
use crate::model::results::verdict::Validity;
use crate::model::results::warning::Code;
use crate::model::sample::Sample;
use crate::stats::estimate::Risk;
use anyhow::Result;
use first_pass::FirstPass;
use reuse::Uses;
use second_pass::SecondPass;
use slots::Streams;
use stalls::Steps;
use timeline::Timeline;

/// Analyses a cell. `records` is called twice, and must supply every record each time, so that the records
/// never have to be in memory together. `keep` receives each record as it was counted, with any correction.
pub fn cell(
    file: &CellFile,
    mut samples: Vec<Sample>,
    records: impl Fn(&mut dyn FnMut(Record)) -> Result<()>,
    keep: &mut dyn FnMut(Record),
) -> Result<CellResult> {
    samples.sort_by_key(|sample| sample.at_us);

    let mut first_pass = FirstPass::new(file);
    let mut timeline = Timeline::new(&file.settings.work, &file.goals.slo, file.purpose.is_some());
    // Reserve now, because a list that grows is copied and needs twice the memory. A corrupt count must not
    // abort.
    let _ = timeline.timings.try_reserve_exact(file.records as usize);
    records(&mut |record| {
        first_pass.add(&record);
        timeline.add(&record);
    })?;

    timeline.sort();

    // These two steps briefly need much memory, so they run before the second pass allocates its memory.
    let estimates = estimates::of(&timeline, &file.settings.load, &file.goals.slo, Risk::STATED);
    let streams =
        slots::streams(&timeline, file.account.as_ref().map(|account| account.peak_in_flight));

    let mut second_pass = SecondPass::new(file, &first_pass, &timeline);
    let mut steps = Steps::new(&timeline);
    let mut uses = Uses::default();

    records(&mut |mut record| {
        first_pass.correct(&mut record);
        steps.add(&record);
        if first_pass.has_reuse_counts {
            uses.add(&record);
        }
        second_pass.add(&record);
        keep(record);
    })?;
    uses.finish();
    let mut cell = second_pass.finish(&samples)?;

    fill_from_counters(&mut cell, first_pass.totals.requests + first_pass.totals.cancelled, &uses);
    cell.prefix_cache = uses.reuse(&cell);
    cell.cancellation = cancellation::of(&cell, &timeline);
    if let Some(((gpus, _), report)) = cell.gpus_per_server().zip(cell.gpu.as_mut()) {
        gpu::recount(report, gpus);
    }
    cell.memory_traffic = memory_traffic::of(&cell);
    cell.soak = soak::of(&cell, &timeline, &estimates);
    interpret(&mut cell, &timeline, &steps, estimates, streams);
    Ok(cell)
}

/// Adds what follows from the figures: the warnings, the cell's validity, the verdicts and their causes.
fn interpret(
    cell: &mut CellResult,
    timeline: &Timeline,
    steps: &Steps,
    mut estimates: Estimates,
    streams: Streams,
) {
    if !cell.client.pauses_s.is_empty() {
        // The client caused the silences, so they are not pauses of the server.
        estimates.pauses = Default::default();
    }
    if cell.purpose == Some(Purpose::Explore) {
        // The cell is too short to distinguish a change of the server from the start of the load.
        estimates.drift = None;
    }
    cell.steady = estimates.steady.clone();
    cell.pauses = Some(estimates.pauses).filter(|pauses| pauses.count > 0);
    cell.own_estimates = estimates;
    match &cell.steady {
        Some(steady) if timeline.was_kept_up => cell.figures.rates.take_from(steady),
        None if cell.jobs.were_cut_short => cell.figures.rates.clear_rates(),
        _ => {}
    }
    if let Some(slo) = &mut cell.own_estimates.slo {
        slo.goodput_per_s =
            cell.figures.rates.requests_per_s.map(|rate| rate * slo.share_of_finished);
    }
    cell.headline = Headline::of(cell);
    cell.warnings = warning::of_cell(cell);
    if cell.settings.work.depth > 0 && cell.warns(Code::CacheMisses) {
        // The server may also have prefilled the context, so the rate is not the prefill speed at this depth.
        cell.figures.phases.prefill_tokens_per_s = None;
    }
    cell.verdicts.validity = validity::of(cell, timeline);
    verdicts::conclude(cell);
    cell.server.most_streams = streams.peak;
    cell.server.slot_limit = bottleneck::slot_limit(cell, streams.limit);
    let stalls = steps.stalls(cell, timeline);
    cell.stall_share = stalls.map(|stalls| stalls.share);
    cell.time_spent = time_spent::of(cell, timeline, steps, stalls);
    cell.bottleneck = bottleneck::find(cell, streams.limit)
        .filter(|_| cell.verdicts.validity != Validity::Corrupt);
    cell.missing = missing::reasons(cell);
}

/// Fills in figures that the replies did not report, from the engine's counters. The counters are not used if
/// they include another client's requests.
fn fill_from_counters(cell: &mut CellResult, requests: u64, uses: &Uses) {
    let metrics = cell.server.metrics.as_ref().filter(|metrics| !metrics.served_others());
    let by_counters = metrics.and_then(speculation::from_counters);
    cell.speculation = match cell.figures.speculation.take() {
        Some(own) if own.acceptance_length.is_some() || by_counters.is_none() => Some(own),
        _ => by_counters,
    };
    if metrics.is_some_and(|metrics| metrics.transferred_tokens.is_some()) {
        // Each reply counted its transferred tokens as cached.
        cell.figures.cache_hit_rate = None;
        cell.figures.replies.cache_hits = 0;
        cell.figures.phases.prefill_tokens_per_s = None;
    }
    if let Some(metrics) = metrics
        && cell.figures.cache_hit_rate.is_none()
    {
        let cached = metrics.cache_hit_rate.unwrap_or(0.0) * metrics.input_tokens.unwrap_or(0.0);
        let explained = requests * u64::from(cell.workload.explained_hits());
        cell.figures.cache_hit_rate = metrics.cache_hit_rate;
        if let Some(ideal) = cell.figures.ideal_cache_hit_rate
            && cell.settings.load.session_slots().is_some()
        {
            let hits = metrics.cache_hit_rate.zip(metrics.input_tokens).map(|_| cached);
            cell.figures.cache_hit_rate = hits.and_then(|hits| uses.hit_rate_by(hits, ideal));
        }
        cell.figures.cache_hits_by_counters = cell.turns.is_empty() && cached > explained as f64;
    }
}

#[cfg(test)]
pub mod tests;
