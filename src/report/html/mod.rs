//! `report.html`: one offline file. Its data is JSON that a script turns into text nodes and SVG,
//! so nothing from a user or a server is ever parsed as markup.

use super::comparison;
use super::sheet::{Sheet, SheetRow};
use super::summary::Summary;
use super::table::Table;
use crate::answers::compare::lineup::Lineup;
use crate::model::group::group_by;
use crate::model::metric::{self, Columns};
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::detail::{Bin, Detail};
use crate::model::results::headline::Basis;
use itertools::Itertools;
use serde_json::{Value, json};
use std::collections::HashSet;

/// A cell's time series and timeline take up to 12 KB, so only this many cells keep them.
const MOST_IN_DETAIL: usize = 100;

/// The page lists no more kinds of error than this.
const MOST_ERRORS: usize = 30;

/// The script goes where this has the word `SCRIPT`.
const TEMPLATE: &str = include_str!("page.html");
const CHART_SCRIPT: &str = include_str!("chart.js");
const PAGE_SCRIPT: &str = include_str!("page.js");

pub fn run(
    results: &Results,
    mut summary: Summary,
    sheet: &Sheet,
    environment: &[(String, String)],
) -> String {
    let cells = cells(results, sheet);
    // The script draws the first two itself, for the cells that pass its filters.
    summary.tables.drain(..if cells.len() > 1 { 2 } else { 1 });
    summary.tables.append(&mut summary.details);
    let data = json!({
        "cells": cells,
        "steady": Basis::of_all(&results.cells) == Basis::Steady,
        "errors": errors(results),
        "environment": environment,
    });
    page(&[summary], data)
}

pub fn comparison(lineup: &Lineup) -> String {
    let in_full: Vec<Value> =
        comparison::in_full(lineup).iter().map(|tables| tables_data(tables)).collect();
    page(
        &comparison::overview(lineup),
        json!({ "comparisons": lineup.comparisons, "in_full": in_full }),
    )
}

fn page(summaries: &[Summary], mut data: Value) -> String {
    data["summaries"] = summaries.iter().map(summary_data).collect();
    // With no `<` in it, the data cannot end the script element.
    let data = data.to_string().replace('<', "\\u003c");
    let (before, after) = TEMPLATE.split_once("SCRIPT").unwrap_or_default();
    format!("{before}const data = {data};\n{CHART_SCRIPT}{PAGE_SCRIPT}{after}")
}

fn summary_data(summary: &Summary) -> Value {
    json!({
        "heading": summary.heading,
        "answers": summary.answers,
        "warnings": summary.warnings,
        "snippets": summary.snippets,
        "tables": tables_data(&summary.tables),
    })
}

fn tables_data(tables: &[Table]) -> Value {
    let filled = tables.iter().filter(|table| !table.is_empty());
    filled.map(|table| json!({ "caption": table.caption, "rows": table.rows() })).collect()
}

/// The typical cell of each level, curve by curve.
fn cells(results: &Results, sheet: &Sheet) -> Vec<Value> {
    let detailed = in_detail(results);
    let columns = used_columns(sheet);
    let mut cells = Vec::new();
    for curve in &results.curves {
        for level in &curve.levels {
            let cell = &results.cells[level.typical];
            let whole_row = &sheet.rows[level.typical];
            let mut row: SheetRow =
                columns.iter().map(|&name| (name.clone(), json!(whole_row.get(name)))).collect();
            hide_unsupported(&mut row, cell);
            cells.push(json!({
                "row": row,
                "keys": keys(cell, results),
                "load": level.load,
                "open": cell.settings.load.is_open(),
                "throughput": cell.throughput(),
                "sweet": curve.reached_sweet_spot().is_some_and(|spot| spot.point == level.point),
                "cap": curve.slot_limit,
                "positions": cell.speculation.as_ref().map(|found| &found.acceptance_by_position),
                "detail": detailed.contains(&level.typical).then(|| detail_data(&cell.detail)),
            }));
        }
    }
    cells
}

/// Takes out the percentiles that the cell has too few requests for.
fn hide_unsupported(row: &mut SheetRow, cell: &CellResult) {
    for metric in metric::ALL {
        let Columns::Several(name, statistics) = metric.columns else { continue };
        let Some(distribution) = metric.distribution(cell) else { continue };
        for statistic in statistics.iter().filter(|one| !one.is_supported_by(distribution)) {
            if let Some(value) = row.get_mut(&format!("{name}_{}", statistic.suffix())) {
                *value = Value::Null;
            }
        }
    }
}

/// What the page can filter cells by, and name lines after.
fn keys(cell: &CellResult, results: &Results) -> Value {
    let work = &cell.settings.work;
    let mut keys = json!(cell.settings.labels);
    keys["input"] = json!(work.first_tokens());
    if let Some(pace) = work.pace() {
        keys["pauses' speed"] = json!(pace.speed());
    }
    keys["output"] = json!(work.output_tokens);
    if keys["depth"].is_null() {
        keys["depth"] = json!(work.depth);
    }
    if work.batch.is_some() {
        keys["batch"] = json!(work.batch);
    }
    if let Some(images) = work.images {
        keys["images"] = json!(images.to_string());
    }
    keys["thinking"] = json!(work.generation.thinking);
    keys["served model"] = json!(work.model);
    // Notes on the set-up tell curves apart only where runs were joined.
    if cell.source.is_some() && results.curves.len() > 1 {
        for (name, value) in &cell.labels {
            keys[name] = json!(value);
        }
    }
    keys
}

fn detail_data(detail: &Detail) -> Value {
    let series: Vec<_> = detail.series.iter().map(bin_data).collect();
    json!({ "series": series, "timeline": detail.timeline })
}

/// In the order of `BIN` in `page.js`, to three decimal places.
fn bin_data(bin: &Bin) -> [Option<f64>; 5] {
    let middle_s = bin.start_s + bin.duration_s / 2.0;
    let values =
        [Some(middle_s), Some(bin.tokens_per_s), Some(bin.in_flight), bin.waiting, bin.power_w];
    values.map(|value| Some((value? * 1e3).round() / 1e3))
}

/// For each message, how many requests had it, and the message.
fn errors(results: &Results) -> Vec<[String; 2]> {
    let of_all_cells = results.cells.iter().flat_map(|cell| &cell.figures.errors);
    let by_message = group_by(of_all_cells, |group| group.example.to_string());
    let mut rows = Vec::new();
    for same in by_message.iter().take(MOST_ERRORS) {
        let requests: u64 = same.iter().map(|group| group.count).sum();
        rows.push([requests.to_string(), same[0].example.to_string()]);
    }
    rows
}

/// The places of the cells that keep their detail: first those that failed and the sweet spots,
/// then each curve's top level, then the level below, and so on.
fn in_detail(results: &Results) -> HashSet<usize> {
    let mut ranked = Vec::new();
    for curve in &results.curves {
        for (depth, level) in curve.levels.iter().rev().enumerate() {
            let cell = &results.cells[level.typical];
            let is_sweet = curve.sweet_spot.as_ref().is_some_and(|spot| spot.point == level.point);
            let rank = if is_sweet || cell.status.is_failure() { 0 } else { depth + 1 };
            if !cell.detail.series.is_empty() {
                ranked.push((rank, level.typical));
            }
        }
    }
    ranked.into_iter().sorted_unstable().take(MOST_IN_DETAIL).map(|(_, place)| place).collect()
}

/// The sheet's columns that the script names. The others would be most of a large page.
fn used_columns(sheet: &Sheet) -> Vec<&String> {
    let columns = sheet.rows.first().into_iter().flat_map(SheetRow::keys);
    columns.filter(|name| PAGE_SCRIPT.contains(name.as_str())).collect()
}
