//! Writing a table. A number stays one, and its unit is in its format, so that headers keep their names.

use crate::model::metric::{self, Columns, Metric, Unit};
use crate::model::text::shorten;
use crate::report::sheet::SheetRow;
use crate::report::text::plain;
use anyhow::Result;
use rust_xlsxwriter::{Color, Format, FormatBorder, Worksheet};
use serde_json::Value;
use unicode_width::UnicodeWidthStr;

/// Excel takes no more than 32,767 characters in a cell.
const LONGEST_TEXT: usize = 30_000;
/// In characters. A header needs room for its filter's button.
const WIDTHS: (usize, usize) = (14, 60);
const FILTER_BUTTON: usize = 4;
const HEADER_SHADE: Color = Color::RGB(0xE8_ED_F4);

pub fn text(text: &str) -> String {
    shorten(&plain(text), LONGEST_TEXT)
}

/// Its header goes in the row `top`.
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
        let format = Format::new().set_num_format(format_of(name).unwrap_or(if are_whole {
            "#,##0"
        } else {
            "#,##0.00##"
        }));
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

/// None for a column with no unit.
fn format_of(column: &str) -> Option<&'static str> {
    let has_it = |metric: &&&Metric| match metric.columns {
        Columns::None => false,
        Columns::One(name) => name == column,
        Columns::Several(name, _) => {
            column.rsplit_once('_').is_some_and(|(start, _)| start == name)
        }
    };
    Some(match metric::ALL.iter().find(has_it).map(|metric| metric.unit) {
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
