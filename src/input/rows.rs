//! A file of any format, as a stream of JSON values.

use super::text::{self, File, NOT_UTF8};
use super::{delimited, json};
use anyhow::Result;
use serde_json::Value;
use std::io::{BufRead, Read};

/// The most bytes in one row.
pub const LARGEST_ROW: usize = 256 << 20;

/// Each value with the line that it starts on.
pub type Rows<'a> = Box<dyn Iterator<Item = Result<(u64, Value)>> + 'a>;

/// A column's name without its case, spaces and punctuation.
pub fn plain_name(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// `is_column` says whether a plain name is one that the caller is looking for, which is how a
/// table's header is told from a title above it, and a table from plain text.
pub fn read<'a>(file: &'a File, is_column: &dyn Fn(&str) -> bool) -> Result<Rows<'a>> {
    if file.is_parquet {
        return super::parquet::rows(file);
    }
    let head = text::head(file.open()?).map_err(|error| file.error(error))?;
    if json::starts(&head) {
        return Ok(Box::new(json::Values::new(file, file.open()?)));
    }
    match delimited::find_header(&head, is_column) {
        Some(header) => delimited::read(file, header),
        None => match delimited::unknown_columns(file, &head) {
            Some(names) => Ok(Box::new(std::iter::once(Ok((
                1,
                names.into_iter().map(|name| (name, "?")).collect(),
            ))))),
            None => Ok(lines(file, file.open()?, !head.contains(&b'\n'))),
        },
    }
}

/// Each line that is not blank, as a string.
fn lines(file: &File, mut reader: Box<dyn BufRead>, old_mac: bool) -> Rows<'_> {
    let line = move |number| {
        let mut bytes = Vec::new();
        match (&mut reader)
            .take(LARGEST_ROW as u64)
            .read_until(if old_mac { b'\r' } else { b'\n' }, &mut bytes)
        {
            Ok(0) => None,
            Ok(LARGEST_ROW) => {
                Some(Err(file.error_at(number, "it is over 256 MiB; put one prompt on each line")))
            }
            Ok(_) => Some(
                String::from_utf8(bytes)
                    .map(|text| (number, text))
                    .map_err(|_| file.error_at(number, NOT_UTF8)),
            ),
            Err(error) => Some(Err(file.error_at(number, error))),
        }
    };
    let value = |(number, text): (u64, String)| {
        let text = text.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\x1a');
        (!text.is_empty()).then(|| (number, text.into()))
    };
    Box::new((1..).map_while(line).filter_map(move |line| line.map(value).transpose()))
}
