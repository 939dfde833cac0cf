//! `report.html`: one offline file. Its data is JSON that a script turns into text nodes and SVG,
//! so nothing from a user or a server is ever parsed as markup.

use super::sheet::{Row, Sheet};
use super::summary::Summary;
use crate::answers::compare::Comparison;
use crate::model::group::group_by;
use crate::model::results::Results;
use crate::model::results::headline::Basis;
use serde_json::{Value, json};
use std::collections::HashSet;

/// A cell's time series and timeline take up to 12 KB, so only this many cells keep them.
const MOST_IN_DETAIL: usize = 100;

const PAGE_SCRIPT: &str = include_str!("page.js");

fn page(summaries: &[Summary], mut data: Value) -> String {
    let part = |summary: &Summary| {
        let tables: Vec<_> = summary
            .tables
            .iter()
            .map(|table| table.rows())
            .filter(|rows| !rows.is_empty())
            .collect();
        json!({ "heading": summary.heading, "answers": summary.answers, "warnings": summary.warnings, "tables": tables })
    };
    data["summaries"] = summaries.iter().map(part).collect();
    let (before, after) = include_str!("page.html").split_once("SCRIPT").unwrap_or_default();
    format!(
        "{before}const data = {};\n{}{PAGE_SCRIPT}{after}",
        data.to_string().replace('<', "\\u003c"),
        include_str!("chart.js")
    )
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
    ranked.sort_unstable();
    ranked.into_iter().take(MOST_IN_DETAIL).map(|(_, place)| place).collect()
}

/// The sheet's columns that the script names. The others would be most of a large page.
fn used_columns(sheet: &Sheet) -> Vec<&String> {
    let columns = sheet.rows.first().into_iter().flat_map(Row::keys);
    columns.filter(|name| PAGE_SCRIPT.contains(name.as_str())).collect()
}

pub fn run(
    results: &Results,
    mut summary: Summary,
    sheet: &Sheet,
    environment: &[(String, String)],
) -> String {
    let (mut cells, steady) = (Vec::new(), Basis::of_all(&results.cells) == Basis::Steady);
    let detailed = in_detail(results);
    let columns = used_columns(sheet);
    let short = |value: Option<f64>| value.map(|value| (value * 1e3).round() / 1e3);
    for (curve, level) in
        results.curves.iter().flat_map(|curve| curve.levels.iter().map(move |level| (curve, level)))
    {
        let (cell, work) =
            (&results.cells[level.typical], &results.cells[level.typical].settings.work);
        let mut keys = json!(cell.settings.labels);
        keys["input"] = json!(work.input_tokens());
        keys["output"] = json!(work.output_tokens);
        keys["thinking"] = json!(work.generation.thinking);
        keys["served model"] = json!(work.model);
        cell.labels
            .iter()
            .filter(|_| cell.source.is_some() && results.curves.len() > 1)
            .for_each(|(name, value)| keys[name] = json!(value));
        let bins = cell.detail.series.iter().map(|bin| {
            [
                Some(bin.start_s + bin.duration_s / 2.0),
                Some(bin.tokens_per_s),
                Some(bin.in_flight),
                bin.waiting,
                bin.power_w,
            ]
            .map(short)
        });
        let whole_row = &sheet.rows[level.typical];
        let row: Row =
            columns.iter().map(|&name| (name.clone(), json!(whole_row.get(name)))).collect();
        let detail = detailed.contains(&level.typical).then(
            || json!({ "series": bins.collect::<Vec<_>>(), "timeline": cell.detail.timeline }),
        );
        cells.push(json!({
            "row": row,
            "keys": keys,
            "load": level.load,
            "open": cell.settings.load.is_open(),
            "throughput": cell.throughput(),
            "sweet": curve.reached_sweet_spot().is_some_and(|spot| spot.point == level.point),
            "cap": curve.slot_limit,
            "positions": cell.speculation.as_ref().map(|found| &found.acceptance_by_position),
            "detail": detail,
        }));
    }
    // For several cells the script draws a table of its own.
    if cells.len() > 1 {
        summary.tables.clear();
    }
    let errors = group_by(results.cells.iter().flat_map(|cell| &cell.figures.errors), |group| {
        group.example.to_string()
    });
    let errors: Vec<_> = errors
        .iter()
        .take(30)
        .map(|same| {
            [
                same.iter().map(|group| group.count).sum::<u64>().to_string(),
                same[0].example.to_string(),
            ]
        })
        .collect();
    page(
        &[summary],
        json!({ "cells": cells, "steady": steady, "errors": errors, "environment": environment }),
    )
}

pub fn comparison(comparisons: &[Comparison], summaries: &[Summary]) -> String {
    page(summaries, json!({ "comparisons": comparisons }))
}
