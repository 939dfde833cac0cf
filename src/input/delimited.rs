//! CSV and its kin, as spreadsheets save them: any delimiter, a title above the header, blank rows.

use super::rows::{LARGEST_ROW, Rows, plain_name};
use super::text::{File, NOT_UTF8};
use anyhow::Result;
use csv::{ByteRecord, ReaderBuilder};
use serde_json::Value;
use std::io::{BufRead, Read};

/// Stands for no delimiter, so that the commas in a table of one column are text.
const NONE: u8 = 0x1F;
const DELIMITERS: [u8; 5] = [b'\t', b';', b',', b'|', NONE];

/// A header is looked for this far down.
const HEADER_WITHIN: usize = 20;

/// Appended to the file. If it does not come out as a row of its own, a quote was left open.
const END: &[u8] = b"\n\0\n";

pub struct Header {
    /// Lines above it, and its first byte.
    line: u64,
    offset: usize,
    delimiter: u8,
}

fn reader<R: Read>(input: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(input)
}

fn split(line: &[u8], delimiter: u8) -> Vec<String> {
    let record =
        reader(line, delimiter).into_byte_records().next().and_then(Result::ok).unwrap_or_default();
    record.iter().map(|cell| String::from_utf8_lossy(cell).trim().to_owned()).collect()
}

/// Whether a cell could name a column, as a sentence could not.
fn is_name(cell: &str) -> bool {
    cell.len() <= 60 && cell.split(' ').count() <= 5 && !cell.ends_with(['?', '!'])
}

pub fn find_header(head: &[u8], is_column: &dyn Fn(&str) -> bool) -> Option<Header> {
    let (mut offset, ending) = (0, if head.contains(&b'\n') { b'\n' } else { b'\r' });
    for (line, number) in head.split_inclusive(|&byte| byte == ending).take(HEADER_WITHIN).zip(0..)
    {
        let splits = DELIMITERS.map(|delimiter| (split(line, delimiter), delimiter));
        let is_header = |cells: &[String]| {
            let named = |cell: &String| is_column(&plain_name(cell)) && !cell.ends_with([':', '.']);
            cells.iter().any(named) && cells.iter().all(|cell| is_name(cell))
        };
        if let Some(&(_, delimiter)) =
            splits.iter().filter(|(cells, _)| is_header(cells)).max_by_key(|(cells, _)| cells.len())
        {
            return Some(Header { line: number, offset, delimiter });
        }
        offset += line.len();
    }
    None
}

/// The first row of what is plainly a table, though none of its columns is known. Taking its
/// rows for plain text would send ids and answers as part of every prompt.
pub fn unknown_columns(file: &File, head: &[u8]) -> Option<Vec<String>> {
    let name = file.path.to_string_lossy().to_lowercase();
    let named_as_table =
        [".csv", ".tsv"].iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending));
    DELIMITERS.into_iter().find_map(|delimiter| {
        let rows: Vec<ByteRecord> =
            reader(head, delimiter).into_byte_records().take(HEADER_WITHIN).flatten().collect();
        let names: Vec<String> =
            rows.first()?.iter().map(|cell| String::from_utf8_lossy(cell).into()).collect();
        let is_even = rows.len() > 1 && rows.iter().all(|row| row.len() == names.len());
        let is_table = match names.len() {
            1 => {
                delimiter == NONE
                    && named_as_table
                    && !names[0].trim().contains(' ')
                    && is_name(&names[0])
            }
            _ => is_even && (named_as_table || names.iter().all(|name| !name.trim().contains(' '))),
        };
        is_table.then_some(names)
    })
}

pub fn read(file: &File, header: Header) -> Result<Rows<'_>> {
    let mut input = file.open()?;
    std::io::copy(&mut (&mut input).take(header.offset as u64), &mut std::io::sink())
        .map_err(|error| file.error(error))?;
    let mut table =
        reader(LineFeeds { input, after_return: false }.take(0).chain(END), header.delimiter);
    let (mut record, mut names, mut ended) = (ByteRecord::new(), Vec::<String>::new(), false);
    let mut next = move || loop {
        table.get_mut().get_mut().0.set_limit(LARGEST_ROW as u64);
        if ended || !table.read_byte_record(&mut record).map_err(|error| file.error(error))? {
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
        if names.is_empty() {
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
        } else if !ended && cells.iter().any(|cell| !cell.is_empty()) && cells != names {
            let pairs = names.iter().zip(cells.into_iter().chain(std::iter::repeat("")));
            return Ok(Some((
                line,
                pairs.map(|(name, cell)| (name.clone(), cell)).collect::<Value>(),
            )));
        }
    };
    Ok(Box::new(std::iter::from_fn(move || next().transpose())))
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
