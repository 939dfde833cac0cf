//! The details of each cell, as data for the script. A page may hold thousands of cells, so each cell is a list,
//! and a text that several cells share is stored once.

use super::set_up::without_folders;
use crate::model::metric::{E2E, ITL, Metric, STEP_TIME, TPOT, TTFT};
use crate::model::results::cell::CellResult;
use crate::model::results::detail::{Bar, Bin};
use crate::model::results::distribution::mean;
use crate::model::text::{count, number};
use crate::report::charts::short;
use crate::report::summary::Rows;
use crate::report::summary::row_keys::{self, RowKey};
use crate::report::text::ABSENT;
use crate::report::wording::{bottleneck, server, warning};
use indexmap::IndexSet;
use itertools::Itertools;
use serde_json::{Value, json};

/// The budget for time bins, which all the cells share to keep the page small. Request bars have the same
/// budget.
const ALL_STEPS: usize = 6000;
/// Each cell may keep this many time bins and request bars, even if the total then exceeds `ALL_STEPS`.
const MIN_STEPS: usize = 16;
const WITH_DISTRIBUTIONS: [&Metric; 5] = [&TTFT, &TPOT, &E2E, &ITL, &STEP_TIME];
const WITH_HISTOGRAMS: [&Metric; 3] = [&TTFT, &TPOT, &E2E];
const STATISTICS: [&str; 7] = ["count", "mean", "p50", "p90", "p95", "p99", "max"];

#[derive(Default)]
struct Texts(IndexSet<String>);

impl Texts {
    fn index_of(&mut self, text: &str) -> usize {
        self.0.insert_full(text.to_owned()).0
    }
}

pub fn data(rows: &Rows) -> Value {
    let keys: Vec<&RowKey> = rows.keys.iter().filter(|key| key.varies()).collect();
    let steps = (ALL_STEPS / rows.cells.len().max(1)).max(MIN_STEPS);
    let mut texts = Texts::default();
    let mut cells = Vec::new();
    for (row, cell) in rows.cells.iter().enumerate() {
        let name = row_keys::name_with_load(row, cell, &rows.keys);
        let values = keys
            .iter()
            .map(|key| texts.index_of(key.values[row].as_deref().unwrap_or("none")))
            .collect_vec();
        let [remarks, problems] = [remarks(cell), problems(cell)]
            .map(|all| all.iter().map(|it| texts.index_of(it)).collect_vec());
        let command = cell
            .server
            .launch
            .as_ref()
            .map(|it| texts.index_of(&without_folders(&it.launch.line())));
        let first_requests = cell.detail.first_requests.iter().take(steps).map(bar).collect_vec();
        // The fields are in the order of `CELL` in `cell.js`.
        cells.push(json!([
            cell.id,
            name,
            values,
            remarks,
            problems,
            command,
            distributions(cell),
            series(cell, steps),
            first_requests,
            histograms(cell)
        ]));
    }
    json!({
        "filters": keys.iter().map(|key| key.heading()).collect_vec(),
        "figures": WITH_DISTRIBUTIONS.map(Metric::title),
        "statistics": STATISTICS,
        "histograms": WITH_HISTOGRAMS.map(|metric| metric.label),
        "texts": texts.0,
        "cells": cells,
    })
}

fn remarks(cell: &CellResult) -> Vec<String> {
    let bottleneck = cell.bottleneck.iter().map(|it| bottleneck::of(it, None));
    [server::cell_overview(cell)]
        .into_iter()
        .chain(bottleneck.map(|it| format!("{}: {}", it.topic, it.text)))
        .collect()
}

/// For each figure: the lowest value, the highest value, and then the count in each bin.
fn histograms(cell: &CellResult) -> [Option<Vec<Value>>; WITH_HISTOGRAMS.len()] {
    WITH_HISTOGRAMS.map(|metric| {
        let histogram = cell.figures.histograms.get(metric.key)?;
        let ends = [histogram.lowest, histogram.highest].map(|end| short(Some(end)));
        Some(ends.into_iter().chain(histogram.counts.map(Value::from)).collect())
    })
}

fn problems(cell: &CellResult) -> Vec<String> {
    let errors =
        cell.figures.errors.iter().map(|it| format!("{} × {}", count(it.count), it.example));
    let warnings = cell.warnings.iter().map(|warning| warning::of(warning).text);
    cell.error.iter().map(ToString::to_string).chain(errors).chain(warnings).collect()
}

/// For each metric, its statistics separated by spaces. A dash replaces a percentile that has too few values.
fn distributions(cell: &CellResult) -> [String; WITH_DISTRIBUTIONS.len()] {
    WITH_DISTRIBUTIONS.map(|metric| {
        let Some(all) = metric.distribution(cell) else { return String::new() };
        let tails = [(90, all.p90), (95, all.p95), (99, all.p99)];
        let if_supported = |(percentile, value)| {
            if all.supports(percentile) { number(value) } else { ABSENT.to_owned() }
        };
        [count(all.count), number(all.mean), number(all.p50)]
            .into_iter()
            .chain(tails.map(if_supported))
            .chain([number(all.max)])
            .join(" ")
    })
}

/// The cell's time series, merged into at most `max_bins` bins. Each bin is a list of whole numbers in the
/// order of `BIN` in `cell.js`. Times are in milliseconds.
fn series(cell: &CellResult, max_bins: usize) -> Vec<Vec<Option<i64>>> {
    let bins = &cell.detail.series;
    let merge = |bins: &[Bin]| {
        let mean_of = |value: fn(&Bin) -> Option<f64>| {
            mean(bins.iter().filter_map(value)).map(|it| it.round() as i64)
        };
        let mut all = vec![
            mean_of(|bin| Some(1e3 * (bin.start_s + bin.duration_s / 2.0))),
            mean_of(|bin| Some(bin.tokens_per_s)),
            mean_of(|bin| Some(bin.in_flight)),
            mean_of(|bin| bin.e2e_ms),
            mean_of(|bin| bin.ttft_ms),
            mean_of(|bin| bin.waiting),
            mean_of(|bin| bin.power_w),
            Some(bins.iter().map(|bin| bin.failed as i64).sum())
                .filter(|_| cell.figures.requests.failed > 0),
        ];
        while all.pop_if(|last| last.is_none()).is_some() {}
        all
    };
    bins.chunks(bins.len().div_ceil(max_bins).max(1)).map(merge).collect()
}

/// A request's send time, waiting time and decoding time, in milliseconds. A fourth value of 1 marks a request
/// that did not succeed.
fn bar(bar: &Bar) -> Vec<i64> {
    let times = [bar.sent_s, bar.first_token_s - bar.sent_s, bar.ended_s - bar.first_token_s];
    times
        .iter()
        .map(|seconds| (seconds * 1e3).round() as i64)
        .chain((!bar.succeeded).then_some(1))
        .collect()
}
