//! `report.html`: one offline file. Its data is JSON that a script turns into text nodes and SVG,
//! so nothing from a user or a server is ever parsed as markup.

use super::sheet::Sheet;
use super::summary::Summary;
use crate::analysis::compare::Comparison;
use crate::analysis::group_by;
use crate::analysis::result::{Results, all_steady};
use serde_json::{Value, json};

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
        "{before}const data = {};\n{}{after}",
        data.to_string().replace('<', "\\u003c"),
        concat!(include_str!("chart.js"), include_str!("page.js"))
    )
}

pub fn run(
    results: &Results,
    summary: Summary,
    sheet: &Sheet,
    environment: &[(String, String)],
) -> String {
    let (mut cells, steady) = (Vec::new(), all_steady(&results.cells));
    let short = |value: Option<f64>| value.map(|value| (value * 1e3).round() / 1e3);
    for (curve, level) in
        results.curves.iter().flat_map(|curve| curve.levels.iter().map(move |level| (curve, level)))
    {
        let (cell, work) =
            (&results.cells[level.typical()], &results.cells[level.typical()].settings.work);
        let mut keys = json!(cell.settings.labels);
        keys["input"] = json!(work.input_tokens);
        keys["output"] = json!(work.output_tokens);
        keys["thinking"] = json!(work.thinking);
        keys["served model"] = json!(work.model);
        cell.labels
            .iter()
            .filter(|_| cell.source.is_some() && results.curves.len() > 1)
            .for_each(|(name, value)| keys[name] = json!(value));
        let bins = cell.series.iter().map(|bin| {
            [
                Some(bin.start_s + bin.duration_s / 2.0),
                Some(bin.tokens_per_s),
                Some(bin.in_flight),
                bin.waiting,
                bin.power_w,
            ]
            .map(short)
        });
        cells.push(json!({
            "row": sheet.rows[level.typical()],
            "keys": keys,
            "load": level.load,
            "open": cell.settings.load.is_open(),
            "throughput": cell.rates(steady).0,
            "sweet": curve.sweet_spot.as_ref().is_some_and(|spot| spot.point == level.point),
            "cap": curve.slot_limit,
            "positions": cell.speculation.as_ref().map(|found| &found.acceptance_by_position),
            "series": bins.collect::<Vec<_>>(),
            "timeline": cell.timeline,
        }));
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
