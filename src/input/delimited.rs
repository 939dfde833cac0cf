//! CSV and its kin, as spreadsheets save them: any delimiter, a title above the header, blank rows.

use super::header::{Header, reader};
use super::quotes::QuoteCheck;
use super::rows::{LARGEST_ROW, Rows, is_fence};
use super::text::{File, NOT_UTF8};
use anyhow::Result;
use csv::ByteRecord;
use serde_json::Value;
use std::io::{BufRead, Read};

/// Appended to the file. If it does not come out as a row of its own, a quote was left open.
const END: &[u8] = b"\n\0\n";

const STRAY_QUOTE: &str = "a cell opens with a quote, and goes on after the next one; put quotes \
    round the whole cell, and double those within it";

pub fn read(file: &File, header: Header) -> Result<Rows<'_>> {
    let mut input = file.open()?;
    std::io::copy(&mut (&mut input).take(header.offset as u64), &mut std::io::sink())
        .map_err(|error| file.error(error))?;
    let input = QuoteCheck::new(LineFeeds { input, after_return: false }, header.delimiter);
    let mut table = reader(input.take(0).chain(END), header.delimiter);
    let (mut record, mut names, mut ended) = (ByteRecord::new(), Vec::<String>::new(), false);
    let mut next = move || loop {
        table.get_mut().get_mut().0.set_limit(LARGEST_ROW as u64);
        if ended {
            return Ok(None);
        }
        let outcome = table.read_byte_record(&mut record);
        if let Some(line) = table.get_ref().get_ref().0.get_ref().failed_line() {
            return Err(file.error_at(header.line + line, STRAY_QUOTE));
        }
        if !outcome.map_err(|error| file.error(error))? {
            return Ok(None);
        }
        // The reader's own position for a row includes the blank lines before it.
        let line = header.line
            + table.position().line().saturating_sub(
                1 + record.as_slice().iter().filter(|&&byte| byte == b'\n').count() as u64,
            );
        ended = record.as_slice() == b"\0";
        if !ended && (record.as_slice().ends_with(END) || table.get_ref().get_ref().0.limit() == 0)
        {
            return Err(file.error_at(
                line + 1,
                "a quote opens here and never closes; close it, or double it if it is part of the \
                 text",
            ));
        }
        let cells: Vec<&str> = record
            .iter()
            .map(std::str::from_utf8)
            .collect::<Result<_, _>>()
            .map_err(|_| file.error_at(line, NOT_UTF8))?;
        let cells: Vec<&str> = cells
            .into_iter()
            .map(|cell| {
                cell.trim_matches(|c: char| c.is_whitespace() || c == '\u{feff}' || c == '\x1a')
            })
            .collect();
        if !header.has_names {
            if !ended && has_values(&cells) {
                return Ok(Some((line, cells.concat().into())));
            }
        } else if names.is_empty() {
            names = cells.iter().map(|&name| name.to_owned()).collect();
            if let Some((_, twice)) = names
                .iter()
                .enumerate()
                .find(|&(place, name)| !name.is_empty() && names[..place].contains(name))
            {
                return Err(
                    file.error_at(line, format!("two columns are named {twice}; rename one"))
                );
            }
        } else if cells.iter().skip(names.len()).any(|cell| !cell.is_empty()) {
            let problem = format!(
                "it has {} cells and the header {}; put quotes round text that holds the delimiter",
                cells.len(),
                names.len()
            );
            return Err(file.error_at(line, problem));
        } else if !ended && has_values(&cells) && cells != names {
            return Ok(Some((line, named(&names, &cells))));
        }
    };
    Ok(Box::new(std::iter::from_fn(move || next().transpose())))
}

fn has_values(cells: &[&str]) -> bool {
    cells.iter().any(|cell| !cell.is_empty() && !is_fence(cell))
}

/// A column with no name is given its number, so that what it holds is not lost.
fn named(names: &[String], cells: &[&str]) -> Value {
    let pair = |(place, name): (usize, &String)| {
        let name = if name.is_empty() { format!("column {}", place + 1) } else { name.clone() };
        (name, cells.get(place).copied().unwrap_or_default())
    };
    names.iter().enumerate().map(pair).collect()
}

/// Turns every kind of line ending into a line feed, inside quoted cells too.
struct LineFeeds {
    input: Box<dyn BufRead>,
    after_return: bool,
}

impl Read for LineFeeds {
    fn read(&mut self, buffer: &mut [u8]) -> std::io::Result<usize> {
        loop {
            let (read, mut kept) = (self.input.read(buffer)?, 0);
            for place in 0..read {
                let byte = buffer[place];
                buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                kept += usize::from(
                    !(std::mem::replace(&mut self.after_return, byte == b'\r') && byte == b'\n'),
                );
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}
