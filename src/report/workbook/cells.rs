//! Writes a table to a worksheet. Numbers are stored as numbers. The unit is in the number format, so the
//! headers keep their column names.

use crate::model::metric::{self, Columns, Metric, Unit};
use crate::model::text::shorten;
use crate::report::sheet::SheetRow;
use crate::report::text::plain;
use anyhow::Result;
use rust_xlsxwriter::{Color, Format, FormatBorder, Worksheet};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

/// Excel allows at most 32,767 characters in a cell.
const LONGEST_TEXT: usize = 30_000;
/// The minimum and the maximum width of a column, in characters.
const WIDTHS: (usize, usize) = (14, 60);
/// The extra width that a header needs for its filter button, in characters.
const FILTER_BUTTON: usize = 4;
const HEADER_SHADE: Color = Color::RGB(0xE8_ED_F4);

pub fn text(text: &str) -> String {
    shorten(&plain(text), LONGEST_TEXT)
}

/// Writes the header in the row `top`, and the rows below the header.
pub fn write_table(
    worksheet: &mut Worksheet,
    top: u32,
    columns: &[String],
    rows: &[SheetRow],
) -> Result<()> {
    let header = Format::new()
        .set_bold()
        .set_background_color(HEADER_SHADE)
        .set_border_bottom(FormatBorder::Thin);
    for (name, column) in columns.iter().zip(0..) {
        worksheet.write_string_with_format(top, column, text(name), &header)?;
        let values = || rows.iter().map(|row| row.get(name).unwrap_or(&Value::Null));
        let are_whole = values().filter_map(Value::as_f64).all(|number| number.fract() == 0.0);
        let without_unit = if are_whole { "#,##0" } else { "#,##0.00##" };
        let format = Format::new().set_num_format(format_of(name).unwrap_or(without_unit));
        for (value, row) in values().zip(top + 1..) {
            match value {
                Value::Number(number) => worksheet.write_number_with_format(
                    row,
                    column,
                    number.as_f64().unwrap_or_default(),
                    &format,
                )?,
                Value::Bool(flag) => worksheet.write_boolean(row, column, *flag)?,
                Value::String(words) => worksheet.write_string(row, column, text(words))?,
                _ => continue,
            };
        }
        let widest = values()
            .filter_map(Value::as_str)
            .map(str::width)
            .fold(name.width() + FILTER_BUTTON, usize::max);
        worksheet.set_column_width(column, widest.clamp(WIDTHS.0, WIDTHS.1) as f64)?;
    }
    Ok(())
}

/// The Excel number format for a column. None if the column has no unit.
fn format_of(column: &str) -> Option<&'static str> {
    let owns_column = |metric: &&&Metric| match metric.columns {
        Columns::None => false,
        Columns::One(name) => name == column,
        Columns::Several(name, _) => {
            column.rsplit_once('_').is_some_and(|(start, _)| start == name)
        }
    };
    Some(match metric::ALL.iter().find(owns_column).map(|metric| metric.unit) {
        Some(Unit::Milliseconds) => r#"#,##0.0" ms""#,
        Some(Unit::Gigabytes) => r#"#,##0.0" GB""#,
        Some(Unit::Share | Unit::Percent) => r#"0.0" %""#,
        _ if column.contains("tok_per_sec") => r#"#,##0.0" tok/s""#,
        _ if column.ends_with("_per_sec") => r#"#,##0.00" /s""#,
        _ if column == "power_W" => r#"#,##0" W""#,
        _ if column == "speedup" => r#"0.00"×""#,
        _ => return None,
    })
}

pub(super) fn row(fields: Value) -> SheetRow {
    if let Value::Object(row) = fields { row } else { SheetRow::new() }
}
