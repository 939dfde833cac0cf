//! CSV and its kin, as spreadsheets save them: any delimiter, a title above the header, blank rows.

use super::header::{self, Header, reader};
use super::quotes::QuoteCheck;
use super::rows::{Format, LARGEST_ROW, Rows, Source, is_fence, is_padding};
use super::text::{File, NOT_UTF8};
use anyhow::Result;
use csv::ByteRecord;
use itertools::Itertools;
use serde_json::Value;
use std::io::{BufRead, Chain, Read, Take};
use std::str::Utf8Error;

/// Appended to the file. If it does not come out as a row of its own, a quote was left open.
const END: &[u8] = b"\n\0\n";

const STRAY_QUOTE: &str = "a cell opens with a quote, and goes on after the next one; put quotes \
    round the whole cell, and double those within it";

const OPEN_QUOTE: &str =
    "a quote opens here and never closes; close it, or double it if it is part of the text";

/// The file's text, limited anew for each row, and then `END`.
type Input = Chain<Take<QuoteCheck<LineFeeds>>, &'static [u8]>;

struct Table<'a> {
    file: &'a File,
    header: Header,
    reader: csv::Reader<Input>,
    /// Empty until the header has been read.
    names: Vec<String>,
}

pub const FORMAT: Format = Format { magic: None, read };

fn read<'a>(source: &mut Source<'a, '_>) -> Result<Option<Rows<'a>>> {
    let file = source.file;
    if let Some(header) = header::find(file, &source.head, source.wanted)? {
        if header.has_title {
            source.notes.push(format!(
                "{}: line {} is taken as the header, and what is above it as a title.",
                file.name(),
                header.line + 1
            ));
        }
        return rows_below(file, header).map(Some);
    }
    if let Some(names) = header::unknown_columns(file, &source.head) {
        // A row that has only these is refused with their names, which is what the user needs.
        let row = names.into_iter().map(|name| (name, "?")).collect();
        return Ok(Some(Box::new(std::iter::once(Ok((1, row))))));
    }
    header::of_bare_column(file).map(|header| rows_below(file, header)).transpose()
}

fn rows_below(file: &File, header: Header) -> Result<Rows<'_>> {
    let mut input = file.open()?;
    let mut title = (&mut input).take(header.offset as u64);
    std::io::copy(&mut title, &mut std::io::sink()).map_err(|error| file.error(error))?;
    let input = QuoteCheck::new(LineFeeds { input, after_return: false }, header.delimiter);
    let reader = reader(input.take(0).chain(END), header.delimiter);
    let mut table = Table { file, header, reader, names: Vec::new() };
    Ok(Box::new(std::iter::from_fn(move || table.next_row().transpose())))
}

impl Table<'_> {
    /// Skips blank rows, and a header that is repeated where files were joined.
    fn next_row(&mut self) -> Result<Option<(u64, Value)>> {
        let mut record = ByteRecord::new();
        while let Some(line) = self.read_record(&mut record)? {
            let cells = cells(&record).map_err(|_| self.file.error_at(line, NOT_UTF8))?;
            if !self.header.has_names {
                if has_values(&cells) {
                    return Ok(Some((line, cells.concat().into())));
                }
            } else if self.names.is_empty() {
                self.take_names(line, &cells)?;
            } else {
                self.check_width(line, &cells)?;
                if has_values(&cells) && cells != self.names {
                    return Ok(Some((line, named(&self.names, &cells))));
                }
            }
        }
        Ok(None)
    }

    /// Returns the line that the record starts on, or None at the end of the file.
    fn read_record(&mut self, record: &mut ByteRecord) -> Result<Option<u64>> {
        let (text, _) = self.reader.get_mut().get_mut();
        text.set_limit(LARGEST_ROW as u64);
        let outcome = self.reader.read_byte_record(record);

        let (text, _) = self.reader.get_ref().get_ref();
        if let Some(line) = text.get_ref().failed_line() {
            return Err(self.file.error_at(self.header.line + line, STRAY_QUOTE));
        }
        let was_read = outcome.map_err(|error| self.file.error(error))?;
        if !was_read || record.as_slice() == END.trim_ascii() {
            return Ok(None);
        }
        // The reader's own position for a row includes the blank lines before it.
        let lines_taken = 1 + memchr::memchr_iter(b'\n', record.as_slice()).count() as u64;
        let line = self.header.line + self.reader.position().line().saturating_sub(lines_taken);
        if record.as_slice().ends_with(END) || text.limit() == 0 {
            return Err(self.file.error_at(line + 1, OPEN_QUOTE));
        }
        Ok(Some(line))
    }

    fn take_names(&mut self, line: u64, cells: &[&str]) -> Result<()> {
        if let Some(twice) = cells.iter().filter(|name| !name.is_empty()).duplicates().next() {
            let problem = format!("two columns are named {twice}; rename one");
            return Err(self.file.error_at(line, problem));
        }
        self.names = cells.iter().map(|&name| name.to_owned()).collect();
        Ok(())
    }

    fn check_width(&self, line: u64, cells: &[&str]) -> Result<()> {
        if cells.iter().skip(self.names.len()).all(|cell| cell.is_empty()) {
            return Ok(());
        }
        let problem = format!(
            "it has {} cells and the header {}; put quotes round text that holds the delimiter",
            cells.len(),
            self.names.len()
        );
        Err(self.file.error_at(line, problem))
    }
}

fn cells(record: &ByteRecord) -> Result<Vec<&str>, Utf8Error> {
    record.iter().map(|cell| Ok(str::from_utf8(cell)?.trim_matches(is_padding))).collect()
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
            let read = self.input.read(buffer)?;
            let mut kept = 0;
            for place in 0..read {
                let byte = buffer[place];
                let completes_a_pair = self.after_return && byte == b'\n';
                self.after_return = byte == b'\r';
                if !completes_a_pair {
                    buffer[kept] = if byte == b'\r' { b'\n' } else { byte };
                    kept += 1;
                }
            }
            if kept > 0 || read == 0 {
                return Ok(kept);
            }
        }
    }
}
