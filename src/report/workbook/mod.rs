//! `results.xlsx`: a summary, the columns that a customer asks for, the full table, what failed, and the set-up.

mod cells;
mod summary;

use super::contents::Contents;
use super::sheet::{Sheet, SheetRow};
use anyhow::Result;
use cells::{row, write_table};
use rust_xlsxwriter::{Workbook, Worksheet};
use serde_json::json;

/// Excel allows at most this many rows in a sheet, not counting the header.
const MAX_ROWS: usize = (1 << 20) - 1;

/// The columns that customers expect in a report on a node, in the expected order. The last four columns are
/// extra. They give the throughput that the summary uses, and they explain a row that has few figures or none.
const CUSTOMERS_COLUMNS: &str = "model model_revision precision quantization tensor_parallel pipeline_parallel \
    input_tokens output_tokens context_length concurrency TTFT_avg TTFT_p50 TTFT_p95 TTFT_p99 ITL_avg ITL_p50 \
    ITL_p95 ITL_p99 E2E_p50 E2E_p95 E2E_p99 input_tok_per_sec output_tok_per_sec total_tok_per_sec \
    request_per_sec GPU_util_avg GPU_util_p95 HBM_used_GB HBM_util power_W prefill_tok_per_sec \
    decode_tok_per_sec KV_cache_GB KV_cache_hit OOM error_rate TP_scaling_efficiency steady_output_tok_per_sec rate requests_ok status";
const COLUMNS_OF_FAILURES: &str = "model precision tensor_parallel input_tokens output_tokens concurrency rate \
    status requests_ok requests_failed error id";

pub fn of(contents: &Contents, sheet: &Sheet, groups: Option<&Sheet>) -> Result<Vec<u8>> {
    let named = |columns: &str| columns.split(' ').map(str::to_owned).collect::<Vec<_>>();
    let set_up = contents
        .environment
        .iter()
        .map(|(name, value)| row(json!({ "name": name, "value": value })));
    let mut book = Workbook::new();
    summary::write(book.add_worksheet().set_name("summary")?, contents)?;
    add_table(&mut book, "report", &named(CUSTOMERS_COLUMNS), &sheet.rows)?;
    add_table(&mut book, "results", &sheet.columns, &sheet.rows)?;
    add_table(&mut book, "failures", &named(COLUMNS_OF_FAILURES), &failures(contents, sheet))?;
    add_table(&mut book, "environment", &named("name value"), &Vec::from_iter(set_up))?;
    if let Some(groups) = groups {
        add_table(
            &mut book,
            "groups",
            &groups.columns,
            &groups.rows[..groups.rows.len().min(MAX_ROWS)],
        )?;
    }
    Ok(book.save_to_buffer()?)
}

/// The rows of the cells that failed, and of the cells in which some requests failed.
fn failures(contents: &Contents, sheet: &Sheet) -> Vec<SheetRow> {
    let mut rows = Vec::new();
    for (cell, row) in contents.results.cells.iter().zip(&sheet.rows) {
        let commonest = cell.figures.errors.first().map(|group| &group.example);
        if let Some(error) = cell.error.as_ref().or(commonest) {
            let mut row = row.clone();
            row.insert("error".to_owned(), json!(error.to_string()));
            rows.push(row);
        }
    }
    rows
}

fn add_table(book: &mut Workbook, name: &str, columns: &[String], rows: &[SheetRow]) -> Result<()> {
    let worksheet: &mut Worksheet = book.add_worksheet().set_name(name)?;
    write_table(worksheet, 0, columns, rows)?;
    worksheet.set_freeze_panes(1, 1)?.set_repeat_rows(0, 0)?.set_landscape();
    worksheet.autofilter(0, 0, rows.len() as u32, columns.len().max(1) as u16 - 1)?;
    Ok(())
}
