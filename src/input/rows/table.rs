//! CSV and similar tables, as spreadsheets save them: with any delimiter, a title above the header, and blank
//! rows.

use super::header::{Header, reader};
use super::sink::{Each, LARGEST_ROW, RowLocation, is_padding, line_end};
use crate::input::file::{File, NOT_UTF8};
use anyhow::Result;
use csv::ByteRecord;
use itertools::Itertools;
use serde_json::Value;
use std::io::{self, BufRead, Read};

const BAD_QUOTES: &str = "a cell starts with a quote, but continues after the next quote; put quotes around the whole \
 cell, and double the quotes inside it";

/// A reader that keeps the raw bytes that the CSV reader has consumed, until their record has been checked.
struct RetainingReader {
    text: Box<dyn BufRead>,
    bytes: Vec<u8>,
    checked: usize,
}

impl Read for RetainingReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.bytes.drain(..std::mem::take(&mut self.checked));
        if self.bytes.len() as u64 > LARGEST_ROW {
            return Err(io::Error::other(
                "the row is over 256 MiB, or a quote in it is never closed",
            ));
        }
        let length = self.text.read(buffer)?;
        self.bytes.extend(&buffer[..length]);
        Ok(length)
    }
}

/// Calls `each` for every row. Skips blank rows, and repeats of the header that come from concatenating
/// files.
pub fn read(file: &File, head: &[u8], header: &Header, each: Each) -> Result<()> {
    let mut text = file.open()?;
    io::copy(&mut (&mut text).take(header.offset as u64), &mut io::sink())
        .map_err(|error| file.error(error))?;
    let mut reader =
        reader(RetainingReader { text, bytes: Vec::new(), checked: 0 }, header.delimiter);
    let end = line_end(head);
    let lines_in = |bytes: &[u8]| memchr::memchr_iter(end, bytes).count() as u64;
    let mut next_line = header.line + 1;
    let mut names: Vec<String> = Vec::new();
    let mut record = ByteRecord::new();
    loop {
        let start = reader.position().byte();
        if !reader.read_byte_record(&mut record).map_err(|error| file.error_at(next_line, error))? {
            return Ok(());
        }
        let length = (reader.position().byte() - start) as usize;
        let kept = reader.get_mut();
        let raw = &kept.bytes[kept.checked..][..length];
        kept.checked += length;
        let blank = raw.iter().take_while(|byte| b"\r\n".contains(byte)).count();
        let line = next_line + lines_in(&raw[..blank]);
        next_line += lines_in(raw);

        let cells: Vec<&str> = record
            .iter()
            .map(str::from_utf8)
            .try_collect()
            .map_err(|_| file.error_at(line, NOT_UTF8))?;
        if !has_valid_quotes(&cells, &raw[blank..]) {
            return Err(file.error_at(line, BAD_QUOTES));
        }
        let cells: Vec<String> = cells.into_iter().map(cleaned).collect();
        if cells.iter().all(String::is_empty) || cells == names {
            continue;
        }
        if !header.has_names {
            each(RowLocation::line(line), cells.concat().into())?;
        } else if names.is_empty() {
            if let Some(twice) = cells.iter().filter(|name| !name.is_empty()).duplicates().next() {
                return Err(
                    file.error_at(line, format!("two columns are named {twice}; rename one"))
                );
            }
            names = cells;
        } else {
            each(
                RowLocation::line(line),
                named(&names, cells).map_err(|problem| file.error_at(line, problem))?,
            )?;
        }
    }
}

/// Whether the quotes in a record are valid. The CSV library accepts any quoting: it drops a stray quote, or
/// reads all the rows up to the next quote as one cell. So this function quotes each quoted cell again, and
/// compares the result with the raw bytes in `raw`.
fn has_valid_quotes(cells: &[&str], mut raw: &[u8]) -> bool {
    for cell in cells {
        let mut length = cell.len();
        if raw.starts_with(b"\"") {
            let quoted = |text: &str| format!("\"{}\"", text.replace('"', "\"\""));
            if ![cell, cell.trim_end_matches(is_padding)]
                .iter()
                .any(|text| raw.starts_with(quoted(text).as_bytes()))
            {
                return false;
            }
            length = quoted(cell).len();
        }
        raw = raw.get(length + 1..).unwrap_or_default();
    }
    true
}

fn cleaned(cell: &str) -> String {
    let cell = cell.trim_matches(is_padding);
    if cell.contains('\r') {
        cell.replace("\r\n", "\n").replace('\r', "\n")
    } else {
        cell.to_owned()
    }
}

/// Pairs the cells with the column names. A column without a name is called `column N`, so that its content
/// is not dropped.
fn named(names: &[String], cells: Vec<String>) -> Result<Value, String> {
    if cells.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
        return Err(format!(
            "the row has {} cells, but the header has {}; put quotes around text that holds the \
             delimiter",
            cells.len(),
            names.len()
        ));
    }
    let name = |(name, number): (&String, u64)| {
        if name.is_empty() { format!("column {number}") } else { name.clone() }
    };
    let column_names = names.iter().zip(1..).map(name);
    let padded_cells = cells.into_iter().chain(std::iter::repeat(String::new()));
    Ok(column_names.zip(padded_cells).collect())
}
