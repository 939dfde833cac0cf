//! A file of any format, as a stream of JSON values.

use super::text::{self, File, NOT_UTF8};
use super::{delimited, header, json};
use anyhow::Result;
use serde_json::{Map, Value};
use std::io::{BufRead, Read};

/// The most bytes in one row.
pub const LARGEST_ROW: usize = 256 << 20;

/// Each value with the line that it starts on.
pub type Rows<'a> = Box<dyn Iterator<Item = Result<(u64, Value)>> + 'a>;

/// A column's name without its case, spaces and punctuation.
pub fn plain_name(name: &str) -> String {
    name.chars().filter(|c| c.is_alphanumeric()).flat_map(char::to_lowercase).collect()
}

/// Whether a line is the edge of a Markdown code block, as round a file pasted from a chat.
pub fn is_fence(line: &str) -> bool {
    line.strip_prefix("```").is_some_and(|language| language.chars().all(char::is_alphanumeric))
}

/// What the reader of the rows is looking for.
pub struct Wanted<'a> {
    /// Takes a plain name. It is how a table's header is told from a title, and from plain text.
    pub is_column: &'a dyn Fn(&str) -> bool,
    /// Only named fields will do, so the file is not plain text.
    pub is_named: bool,
    /// Whether an object only wraps a list of rows.
    pub is_wrapper: &'a dyn Fn(&Map<String, Value>) -> bool,
}

pub fn read<'a>(file: &'a File, wanted: &Wanted<'a>, notes: &mut Vec<String>) -> Result<Rows<'a>> {
    if file.is_parquet {
        return super::parquet::rows(file);
    }
    let head = text::head(file.open()?).map_err(|error| file.error(error))?;
    if json::starts(&head) {
        return Ok(Box::new(json::Values::new(file, file.open()?, wanted.is_wrapper)));
    }
    if let Some(header) = header::find(file, &head, wanted)? {
        if header.has_title {
            notes.push(format!(
                "{}: line {} is taken as the header, and what is above it as a title.",
                file.name(),
                header.line + 1
            ));
        }
        return delimited::read(file, header);
    }
    if let Some(names) = header::unknown_columns(file, &head) {
        let row = names.into_iter().map(|name| (name, "?")).collect();
        return Ok(Box::new(std::iter::once(Ok((1, row)))));
    }
    if let Some(header) = header::of_bare_column(file) {
        return delimited::read(file, header);
    }
    Ok(lines(file, file.open()?, !head.contains(&b'\n')))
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
        (!text.is_empty() && !is_fence(text)).then(|| (number, text.into()))
    };
    Box::new((1..).map_while(line).filter_map(move |line| line.map(value).transpose()))
}
