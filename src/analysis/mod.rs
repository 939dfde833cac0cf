//! Records to figures and warnings. Nothing here does I/O.

pub mod accuracy;
pub mod bottleneck;
pub mod client;
pub mod compare;
pub mod curve;
pub mod distribution;
pub mod engine;
pub mod gpu;
pub mod interval;
mod request;
pub mod result;
pub mod scaling;
pub mod series;
pub mod setup;
pub mod slo;
mod slots;
pub mod speculation;
mod tally;
pub mod warning;
mod window;

use crate::record::{Phase, Record};
use crate::store::format::{CellFile, FORMAT};
use crate::telemetry::Sample;
use anyhow::Result;
use client::ClientTally;
use engine::EngineReport;
use gpu::GpuReport;
use result::{CellResult, Results, ServerReport};
use series::Series;
use slots::Overlap;
use speculation::Speculation;
use std::collections::{BTreeMap, HashMap, HashSet};
use tally::{Groups, Tally};
use window::Survey;

const TIMELINE_REQUESTS: u64 = 100;

/// Analyses a cell. `records` is called twice, and must pass on every record each time, so that
/// they never have to be in memory together.
pub fn cell(
    file: &CellFile,
    mut samples: Vec<Sample>,
    records: impl Fn(&mut dyn FnMut(Record)) -> Result<()>,
) -> Result<CellResult> {
    samples.sort_by_key(|sample| sample.at_us);
    let (mut survey, mut overlap) = (Survey::default(), Overlap::default());
    records(&mut |record| {
        survey.add(&record);
        overlap.add(&record);
    })?;
    let peak_in_flight = file.account.as_ref().map(|account| account.peak_in_flight);
    let inferred_slots = peak_in_flight.and_then(|in_flight| overlap.limit(in_flight));
    let (mut series, mut measured) = (Series::new(survey.end), survey.measured());
    let (mut tally, mut client) = (Tally::new(&file.workload), ClientTally::default());
    let (mut categories, mut turns) = (Groups::new(), Groups::new());
    let is_open = file.settings.load.is_open();
    let (mut slo, mut backlog) =
        (slo::SloTally::new(&file.goals.slo, is_open), slo::Backlog::new(survey.arrivals()));
    // vLLM logs the KV cache of one rank.
    let ranks = scaling::tensor_parallel(&file.settings.labels).unwrap_or(1.0);
    let mut timeline = Vec::new();
    let mut window = survey.window(&file.settings.load);
    records(&mut |record| {
        let tokens = survey.tokens_of(&record);
        window
            .iter_mut()
            .chain(file.gpus.is_some().then_some(&mut measured))
            .for_each(|window| window.add(&record, tokens));
        series.add(&record, tokens);
        if record.phase == Phase::Measure {
            tally.add(&record, tokens);
            client.add(&record);
            slo.add(&record);
            backlog.add(&record);
            timeline.extend(record.bar().filter(|_| record.index < TIMELINE_REQUESTS));
            categories.add(record.category.as_ref(), &record, &file.workload);
            turns.add(record.turn.as_ref(), &record, &file.workload);
        }
    })?;
    let mut cell = CellResult {
        id: file.id.clone(),
        started_at: file.started_at.clone(),
        status: file.status,
        error: file.error.clone(),
        simulated: file.server.simulated,
        labels: file.labels.clone().into_iter().chain(file.settings.labels.clone()).collect(),
        concurrency: file.settings.load.concurrency,
        rate: file.settings.load.rate,
        settings: file.settings.clone(),
        shard: file.shard,
        peak_in_flight,
        figures: tally.figures(),
        steady: window.map(|window| window.steady()),
        workload: file.workload.clone(),
        categories: categories.figures(),
        turns: turns.figures(),
        client: client.report(file),
        server: ServerReport {
            identity: file.server.clone(),
            fields: file.fields.clone(),
            left_out: file.left_out.clone(),
            slot_limit: None,
            launch: file.launch.clone(),
            metrics: EngineReport::new(
                &samples,
                &measured.span(),
                survey.sent,
                file.counters_whole,
                file.launch.as_ref().and_then(|launch| launch.kv_gib).map(|each| each * ranks),
            ),
        },
        gpu: file
            .gpus
            .as_ref()
            .filter(|_| file.started_at.is_some())
            .map(|gpus| GpuReport::new(gpus, &samples, &measured.span(), measured.output)),
        series: series.finish(&samples),
        ..CellResult::default()
    };
    let requests = cell.figures.requests;
    timeline.sort_by(|a, b| a.0.total_cmp(&b.0));
    (cell.goals, cell.timeline) = (file.goals.clone(), timeline);
    cell.slo = slo.report(cell.figures.duration_s);
    cell.sustained = (is_open && requests.ok > 0)
        .then(|| !backlog.grows() && requests.unsent * 20 <= requests.total());
    fill_from_counters(&mut cell, survey.sent.requests);
    cell.server.slot_limit = bottleneck::slot_limit(&cell, inferred_slots);
    cell.missing = missing(&cell);
    cell.warnings = warning::of_cell(&cell);
    cell.bottleneck = bottleneck::find(&cell);
    Ok(cell)
}

/// What the requests themselves did not tell may be in the engine's counters, unless those have
/// someone else's requests in them too.
fn fill_from_counters(cell: &mut CellResult, requests: u64) {
    let metrics = cell.server.metrics.as_ref().filter(|metrics| !metrics.served_others());
    let by_counters = metrics.and_then(Speculation::from_counters);
    cell.speculation = match cell.figures.speculation.take() {
        Some(own) if own.acceptance_length.is_some() || by_counters.is_none() => Some(own),
        _ => by_counters,
    };
    let figures = &mut cell.figures;
    if let Some(metrics) = metrics.filter(|_| figures.cache_hit_rate.is_none()) {
        figures.cache_hit_rate = metrics.cache_hit_rate;
        let cached = metrics
            .cache_hit_rate
            .zip(metrics.input_tokens)
            .map_or(0.0, |(rate, input)| rate * input);
        figures.cache_hits_by_counters = cell.turns.is_empty()
            && cached > (requests * u64::from(cell.workload.explained_hits())) as f64;
    }
}

pub fn results(mut cells: Vec<CellResult>) -> Results {
    scaling::fill(&mut cells);
    Results {
        format: FORMAT,
        curves: curve::curves(&cells),
        together: curve::together(&cells),
        cells,
    }
}

fn missing(cell: &CellResult) -> BTreeMap<&'static str, &'static str> {
    let figures = &cell.figures;
    let no_stream = figures.ttft_ms.is_none().then_some("the replies were not streamed");
    let no_decode = no_stream.unwrap_or(if figures.replies.buffered > 0 {
        "the replies were buffered"
    } else if figures.replies.steps_unseen > 0 {
        "the server sent no events for tokens inside characters, or for reasoning that it summarised"
    } else {
        "no reply had a second token event"
    });
    let reasons = [
        ("e2e_ms", figures.e2e_ms.is_none(), ""),
        ("ttft_ms", figures.ttft_ms.is_none(), no_decode),
        ("tpot_ms", figures.tpot_ms.is_none(), no_decode),
        ("itl_ms", figures.itl_ms.is_none(), no_decode),
        ("step_ms", figures.step_ms.is_none(), no_decode),
        ("time_to_answer_ms", figures.time_to_answer_ms.is_none(), "no reply reached an answer"),
        (
            "cache_hit_rate",
            figures.cache_hit_rate.is_none(),
            "the server does not report cached tokens",
        ),
        (
            "server.metrics",
            cell.server.metrics.is_none(),
            "the server has no /metrics; llama.cpp needs --metrics, and SGLang --enable-metrics",
        ),
        (
            "gpu",
            cell.gpu.is_none(),
            "no GPU of the server's is visible from here; --dcgm-url reads a remote one",
        ),
        ("speculation", cell.speculation.is_none(), "the server reported no drafts"),
        (
            "steady",
            cell.steady.is_none(),
            "the window is under three mean request times; raise --requests or --duration",
        ),
    ];
    let explain = |(name, _, reason)| {
        (name, if figures.requests.ok == 0 { "no request succeeded" } else { reason })
    };
    reasons.into_iter().filter(|&(_, absent, _)| absent).map(explain).collect()
}

/// Groups items by a key, in order of first appearance.
pub fn group_by<T, K: std::hash::Hash + Eq>(
    items: impl IntoIterator<Item = T>,
    key: impl Fn(&T) -> K,
) -> Vec<Vec<T>> {
    let (mut places, mut groups) = (HashMap::new(), Vec::<Vec<T>>::new());
    for item in items {
        let place = *places.entry(key(&item)).or_insert(groups.len());
        groups.resize_with(groups.len().max(place + 1), Vec::new);
        groups[place].push(item);
    }
    groups
}

/// Each value once, in order of first appearance.
pub fn distinct<T: std::hash::Hash + Eq + Clone>(items: impl IntoIterator<Item = T>) -> Vec<T> {
    let mut seen = HashSet::new();
    items.into_iter().filter(|item| seen.insert(item.clone())).collect()
}

#[cfg(test)]
mod tests;
