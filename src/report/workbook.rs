//! `results.xlsx`: the sheet, the set-up beside it, and any categories and turns.

use super::sheet::Sheet;
use super::text::plain;
use crate::model::text::shorten;
use anyhow::Result;
use rust_xlsxwriter::{Format, Workbook, Worksheet};
use serde_json::{Value, json};

/// Excel takes no more than 32,767 characters in a cell.
const LONGEST_TEXT: usize = 30_000;
/// Nor more rows than this in a sheet.
const MOST_ROWS: usize = 1 << 20;

pub fn of(
    sheet: &Sheet,
    groups: Option<&Sheet>,
    environment: &[(String, String)],
) -> Result<Vec<u8>> {
    let mut book = Workbook::new();
    add_worksheet(&mut book, "results", sheet.lines())?;
    let mut set_up = vec![vec![json!("name"), json!("value")]];
    set_up.extend(environment.iter().map(|(name, value)| vec![json!(name), json!(value)]));
    add_worksheet(&mut book, "environment", set_up)?;
    if let Some(groups) = groups {
        add_worksheet(&mut book, "groups", groups.lines().take(MOST_ROWS))?;
    }
    Ok(book.save_to_buffer()?)
}

/// The first of the lines is the header.
fn add_worksheet(
    book: &mut Workbook,
    name: &str,
    lines: impl IntoIterator<Item = Vec<Value>>,
) -> Result<()> {
    let bold = Format::new().set_bold();
    let decimals = Format::new().set_num_format("#,##0.00");
    let worksheet = book.add_worksheet();
    worksheet.set_name(name)?.set_freeze_panes(1, 0)?.set_row_format(0, &bold)?;
    for (line, row) in lines.into_iter().zip(0..) {
        for (value, column) in line.iter().zip(0..) {
            write_value(worksheet, row, column, value, &decimals)?;
        }
    }
    worksheet.autofit();
    Ok(())
}

fn write_value(
    worksheet: &mut Worksheet,
    row: u32,
    column: u16,
    value: &Value,
    decimals: &Format,
) -> Result<()> {
    if let Some(number) = value.as_f64() {
        if number.fract() == 0.0 {
            worksheet.write_number(row, column, number)?;
        } else {
            worksheet.write_number_with_format(row, column, number, decimals)?;
        }
    } else if let Some(flag) = value.as_bool() {
        worksheet.write_boolean(row, column, flag)?;
    } else if let Some(text) = value.as_str() {
        worksheet.write_string(row, column, shorten(&plain(text), LONGEST_TEXT))?;
    }
    Ok(())
}
