//! One cell's records to its figures and warnings. Only `saved` touches the disk.

pub mod accuracy;
pub mod bottleneck;
mod chance;
pub mod client;
pub mod engine;
pub mod findings;
pub mod flow;
pub mod gpu;
pub mod interval;
mod mix;
pub mod pooled;
pub mod saved;
pub mod series;
mod served;
pub mod slo;
mod slots;
pub mod speculation;
pub mod standing;
mod survey;
pub mod sustained;
mod tail;
mod tally;
pub mod warning;
pub mod window;

use crate::model::cell::tensor_parallel;
use crate::model::folder::CellFile;
use crate::model::metric::{CACHE_HITS, E2E, ITL, TIME_TO_ANSWER, TPOT, TTFT};
use crate::model::record::{Phase, Record};
use crate::model::results::cell::{CellResult, Jobs, ServerReport};
use crate::model::results::curve::Point;
use crate::model::results::detail::Detail;
use crate::model::results::headline::Headline;
use crate::model::results::verdict::{Doubt, Verdict};
use crate::model::sample::Sample;
use anyhow::Result;
use client::ClientTally;
use findings::Findings;
use flow::Flow;
use series::Binning;
use served::Served;
use slots::Occupancy;
use std::collections::BTreeMap;
use survey::Survey;
use tally::{Groups, Tally};
use window::Window;

const TIMELINE_REQUESTS: u64 = 100;

/// Analyses a cell. `records` is called twice, and must pass on every record each time, so that
/// they never have to be in memory together.
pub fn cell(
    file: &CellFile,
    mut samples: Vec<Sample>,
    records: impl Fn(&mut dyn FnMut(Record)) -> Result<()>,
) -> Result<CellResult> {
    samples.sort_by_key(|sample| sample.at_us);
    let load = &file.settings.load;
    let mut survey = Survey::default();
    let mut flow = Flow::new(&file.settings.work);
    records(&mut |record| {
        survey.add(&record);
        flow.add(&record);
    })?;
    flow.count_cut_off_tokens(survey.tokens_per_event());
    flow.sort();
    let peak_in_flight = file.account.as_ref().map(|account| account.peak_in_flight);
    let mut series = Binning::new(survey.end);
    let mut measured = Window::over(&survey.measured(), &flow, load);
    let (mut tally, mut client) = (Tally::new(&file.workload), ClientTally::default());
    let (mut categories, mut turns) = (Groups::new(), Groups::new());
    // vLLM logs the KV cache of one rank.
    let ranks = tensor_parallel(&file.settings.labels).unwrap_or(1.0);
    let mut timeline = Vec::new();
    let mut window = Window::steady(&flow, load);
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
            timeline.extend(record.bar().filter(|_| record.index < TIMELINE_REQUESTS));
            categories.add(record.category.as_ref(), &record, &file.workload);
            turns.add(record.turn.as_ref(), &record, &file.workload);
        }
    })?;
    timeline.sort_by(|a, b| a.0.total_cmp(&b.0));
    let mut cell =
        CellResult {
            id: file.id.clone(),
            started_at: file.started_at.clone(),
            status: file.status,
            error: file.error.clone(),
            simulated: file.server.simulated,
            labels: file.labels.clone().into_iter().chain(file.settings.labels.clone()).collect(),
            point: Point { concurrency: load.concurrency(), rate: load.rate() },
            settings: file.settings.clone(),
            shard: file.shard,
            peak_in_flight,
            jobs: Jobs {
                measured: flow.openers().count() as u64,
                turns: flow.turns_per_job(),
                hung_share: flow.hung_share(),
                reply_length_doubt: flow.reply_length_doubt(load).unwrap_or(0.0),
            },
            figures: tally.figures(),
            steady: window.and_then(|window| window.rates(&Served::of_sample(&flow, load)?)),
            workload: file.workload.clone(),
            categories: categories.figures(),
            turns: turns.figures(),
            client: client.report(file),
            server: ServerReport {
                identity: file.server.clone(),
                fields: file.fields.clone(),
                left_out: file.left_out.clone(),
                slot_limit: None,
                most_streams: 0,
                launch: file.launch.clone(),
                metrics: engine::report(
                    &samples,
                    &survey.measured(),
                    survey.sent,
                    file.counters_whole,
                    file.launch.as_ref().and_then(|launch| launch.kv_gib).map(|each| each * ranks),
                ),
            },
            gpu: file.gpus.as_ref().filter(|_| file.started_at.is_some()).map(|gpus| {
                gpu::report(gpus, &samples, &survey.measured(), measured.output_tokens())
            }),
            detail: Detail { series: series.finish(&samples), timeline },
            goals: file.goals.clone(),
            ..CellResult::default()
        };

    fill_from_counters(&mut cell, survey.sent.requests);
    interpret(&mut cell, &flow);
    Ok(cell)
}

/// Adds what follows from the figures: warnings, the cell's standing, its verdicts and their causes.
fn interpret(cell: &mut CellResult, flow: &Flow) {
    let load = &cell.settings.load;
    let seconds = cell.figures.rates.duration_s;
    let findings = Findings::new(flow, load, &cell.goals.slo, seconds, findings::CAUTION);
    if findings.sustained == Some(Verdict::Unknown(Doubt::TooShort)) {
        // The server was still filling, and gave less than it would have gone on to.
        cell.steady = None;
    }
    cell.headline = Headline::of(cell);
    cell.missing = missing(cell);
    cell.warnings = warning::of_cell(cell);
    let standing = standing::of(cell, flow);
    findings::conclude(cell, standing, findings);
    let occupancy = Occupancy::new(flow);
    cell.server.most_streams = occupancy.as_ref().map_or(0, Occupancy::most);
    let inferred = occupancy.and_then(|occupancy| occupancy.limit(cell.peak_in_flight?));
    cell.server.slot_limit = bottleneck::slot_limit(cell, inferred);
    cell.bottleneck = bottleneck::find(cell);
}

/// What the requests themselves did not tell may be in the engine's counters, unless those have
/// someone else's requests in them too.
fn fill_from_counters(cell: &mut CellResult, requests: u64) {
    let metrics = cell.server.metrics.as_ref().filter(|metrics| !metrics.served_others());
    let by_counters = metrics.and_then(speculation::from_counters);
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

fn missing(cell: &CellResult) -> BTreeMap<&'static str, &'static str> {
    let figures = &cell.figures;
    let no_stream = figures.of(&TTFT).is_none().then_some("the replies were not streamed");
    let no_decode = no_stream.unwrap_or(if figures.replies.buffered > 0 {
        "the replies were buffered"
    } else if figures.replies.steps_unseen > 0 {
        "the server sent no events for tokens inside characters, or for reasoning that it summarised"
    } else {
        "no reply had a second token event"
    });
    let reasons = [
        (E2E.key, E2E.value(cell).is_none(), ""),
        (TTFT.key, TTFT.value(cell).is_none(), no_decode),
        (TPOT.key, TPOT.value(cell).is_none(), no_decode),
        (ITL.key, ITL.value(cell).is_none(), no_decode),
        ("step_ms", figures.stream.step_ms.is_none(), no_decode),
        (TIME_TO_ANSWER.key, TIME_TO_ANSWER.value(cell).is_none(), "no reply reached an answer"),
        (
            CACHE_HITS.key,
            CACHE_HITS.value(cell).is_none(),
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
            "the cell was too short to reach a steady state; raise --requests or --duration",
        ),
    ];
    let explain = |(name, _, reason)| {
        (name, if figures.requests.ok == 0 { "no request succeeded" } else { reason })
    };
    reasons.into_iter().filter(|&(_, absent, _)| absent).map(explain).collect()
}

#[cfg(test)]
pub mod tests;
