//! The first sheet: the conclusions, the best level of each curve, and a chart. A campaign shows only the
//! curves of its winners.

use super::cells::{row, text, write_table};
use crate::answers::ranking::winners;
use crate::model::counted::{Counted, HasThroughput};
use crate::model::metric::{PER_USER, TTFT};
use crate::model::results::cell::CellResult;
use crate::report::contents::Contents;
use crate::report::sheet::{Sheet, SheetRow};
use crate::report::summary::Rows;
use crate::report::wording::notes;
use anyhow::Result;
use rust_xlsxwriter::{Chart, ChartLegendPosition, ChartType, Format, FormatAlign, Worksheet};
use serde_json::json;

/// The number of columns that a sentence spans.
const SENTENCE_COLUMNS: u16 = 7;
/// The approximate number of characters that fit in one line across those columns.
const CHARACTERS_IN_A_LINE: usize = 120;
/// The height of a line of text, in points.
const LINE_HEIGHT: f64 = 15.0;
const TITLE_SIZE: u8 = 16;
/// The number of rows that the chart covers.
const CHART_ROWS: u32 = 22;
/// The width and the height of the chart, in pixels.
const CHART_SIZE: (u32, u32) = (900, 420);
const MAX_SERIES: usize = 16;

const LOAD: &str = "load";
const THROUGHPUT: &str = "throughput_tok_per_sec";

pub fn write(worksheet: &mut Worksheet, contents: &Contents) -> Result<()> {
    let Contents { name, results, rows, summary, .. } = contents;
    worksheet.set_screen_gridlines(false).set_landscape().set_print_fit_to_pages(1, 0);
    worksheet.write_string_with_format(
        0,
        0,
        text(&name.title),
        &Format::new().set_bold().set_font_size(TITLE_SIZE),
    )?;
    let opening = [name.tested.clone(), summary.result.text.clone()];
    let mut next_row = write_sentences(
        worksheet,
        1,
        opening.into_iter().chain(summary.slo.clone()).chain(summary.main_table.caption.clone()),
    )?;
    let curves: Vec<usize> = match &winners(results)[..] {
        winners if winners.is_empty() || !rows.is_a_campaign() => {
            (0..results.curves.len()).collect()
        }
        winners => winners.iter().map(|placing| placing.curve).collect(),
    };
    let mut best =
        Sheet::of_rows(curves.iter().map(|&curve| best_level(contents, curve)).collect());
    best.columns.retain(|name| best.rows.iter().any(|row| !row[name].is_null()));
    let best_table_row = next_row;
    next_row = write_sentences(
        worksheet,
        next_row + best.rows.len() as u32 + 2,
        summary
            .statements()
            .skip(1)
            .map(|it| format!("{}: {}", it.topic, it.text))
            .chain([notes::OF_WORKBOOK.to_owned()]),
    )?;
    write_chart(worksheet, next_row, rows, &curves)?;
    // This table is written last, so that its column widths replace the widths of the chart's table.
    write_table(worksheet, best_table_row, &best.columns, &best.rows)
}

/// Writes each sentence in its own row. Returns the next free row, after one blank row.
fn write_sentences(
    worksheet: &mut Worksheet,
    first: u32,
    sentences: impl Iterator<Item = String>,
) -> Result<u32> {
    let wrapped = Format::new().set_text_wrap().set_align(FormatAlign::Top);
    let mut row = first;
    for sentence in sentences {
        worksheet.merge_range(row, 0, row, SENTENCE_COLUMNS - 1, &text(&sentence), &wrapped)?;
        worksheet.set_row_height(
            row,
            LINE_HEIGHT
                * sentence.len().div_ceil(CHARACTERS_IN_A_LINE).min(CHART_ROWS as usize) as f64,
        )?;
        row += 1;
    }
    Ok(row + 1)
}

fn name_of(rows: &Rows, curve: usize) -> String {
    let first = rows.of_curves[curve].start;
    let name = rows.curve_name(curve);
    if name.is_empty() {
        rows.cells[first].model().unwrap_or("the server").to_owned()
    } else {
        name
    }
}

fn best_level(Contents { results, rows, .. }: &Contents, curve: usize) -> SheetRow {
    let cell = rows.best_of(curve).map(|row| &rows.cells[row]);
    let capacity = results.curves[curve].capacity.as_ref();
    let sizing = capacity.map(|capacity| &capacity.sizing);
    row(json!({
        "set-up": name_of(rows, curve),
        "best_level_concurrency": cell.map(|cell| cell.point.concurrency),
        "best_level_rate": cell.map(|cell| cell.point.rate),
        THROUGHPUT: cell.map(|cell| cell.throughput()),
        "per_user_tok_per_sec": cell.map(|cell| PER_USER.value(cell)),
        "TTFT_p50": cell.map(|cell| TTFT.value(cell)),
        "users_per_server": sizing.map(|it| it.users_per_server),
        "users_at_worst": capacity.map(|it| it.at_worst.users_per_server),
        "users_at_best": capacity.map(|it| it.at_best.as_ref().map_or(json!("no limit found"), |best| json!(best.users_per_server))),
        "tok_per_sec_with_those_users": sizing.map(|it| it.output_tokens_per_s),
        "servers": sizing.map(|it| it.servers),
        "gpus": sizing.map(|it| it.gpus),
        "cost_per_hour": sizing.map(|it| it.cost_per_hour),
        "cost_per_million_tokens": sizing.map(|it| it.cost_per_million_output_tokens),
    }))
}

/// Writes the chart at the row `top`, and its data below the chart. The chart has only the cells with the same
/// kind of load as the run's first cell.
fn write_chart(worksheet: &mut Worksheet, top: u32, rows: &Rows, curves: &[usize]) -> Result<()> {
    let Some(kind) = rows.cells.first().map(|cell| cell.settings.load.level_name()) else {
        return Ok(());
    };
    let header = top + CHART_ROWS;
    let mut chart = Chart::new(ChartType::ScatterStraightWithMarkers);
    let mut points = Vec::new();
    for &curve in curves.iter().take(MAX_SERIES) {
        let first = header + 1 + points.len() as u32;
        for cell in rows.cells[rows.of_curves[curve].clone()]
            .iter()
            .filter(|cell| cell.settings.load.level_name() == kind)
        {
            let throughput = cell.valid_headline().and(cell.throughput());
            let Some(throughput) = throughput else { continue };
            points.push(row(json!({
                "set-up": name_of(rows, curve),
                LOAD: cell.settings.load.level(),
                THROUGHPUT: throughput,
            })));
        }
        let last = header + points.len() as u32;
        if last >= first {
            let series = chart.add_series().set_name(("summary", first, 0));
            series
                .set_categories(("summary", first, 1, last, 1))
                .set_values(("summary", first, 2, last, 2));
        }
    }
    if points.is_empty() {
        return Ok(());
    }
    let points = Sheet::of_rows(points);
    write_table(worksheet, header, &points.columns, &points.rows)?;
    chart.title().set_name("Throughput against load");
    chart.x_axis().set_name(kind).set_log_base(2).set_num_format("General");
    chart
        .y_axis()
        .set_name(Counted::of_all(rows.cells.iter().map(CellResult::counted)).rate())
        .set_num_format("#,##0");
    chart.legend().set_position(ChartLegendPosition::Right);
    worksheet.insert_chart(top, 0, chart.set_width(CHART_SIZE.0).set_height(CHART_SIZE.1))?;
    Ok(())
}
