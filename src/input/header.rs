//! Telling a table from plain text, and its header from the title above it.

use super::row::names::Name;
use super::rows::{Wanted, is_fence, plain_name};
use super::text::File;
use anyhow::Result;
use csv::ReaderBuilder;
use std::io::Read;

/// Stands for no delimiter, so that the commas in a table of one column are text.
const NONE: u8 = 0x1F;
const DELIMITERS: [u8; 5] = [b'\t', b';', b',', b'|', NONE];

/// A header is looked for this far down, and judged by as many rows.
const HEADER_WITHIN: usize = 20;

/// A cell with more bytes or words than these is a sentence, and not a column's name.
const LONGEST_NAME: usize = 60;
const MOST_WORDS_IN_NAME: usize = 5;

/// A lone cell has no neighbours to show that it is a name, so it must be shorter still.
const MOST_WORDS_IN_LONE_NAME: usize = 3;

/// A wide table may have a column or two headed by a question: one in this many, at most.
const COLUMNS_PER_SENTENCE: usize = 3;

const MAY_BE_HEADER: &str = "this may be a header, but the lines above it may be prompts; give \
    its name to --field to skip them, or rename the file to .txt to send every line";

pub struct Header {
    /// Lines above it, and its first byte.
    pub line: u64,
    pub offset: usize,
    pub delimiter: u8,
    /// Whether any line above it has text.
    pub has_title: bool,
    /// False for one column with no header, in which each cell is a row.
    pub has_names: bool,
}

/// None if no line is a header with a wanted column.
pub fn find(file: &File, head: &[u8], wanted: &Wanted) -> Result<Option<Header>> {
    let ending = if head.contains(&b'\n') { b'\n' } else { b'\r' };
    let must_be_table = is_named_as_table(file) || wanted.is_named;
    let mut above: Vec<String> = Vec::new();
    let mut offset = 0;
    for line in head.split_inclusive(|&byte| byte == ending).take(HEADER_WITHIN) {
        if let Some(delimiter) = delimiter_of(line, wanted) {
            let has_title = above.iter().any(|line| !line.is_empty());
            let is_header = if delimiter != NONE {
                must_be_table || has_columns(&head[offset..], delimiter)
            } else if !has_title || wanted.is_named {
                true
            } else if above.iter().any(|line| is_sentence(line)) {
                if must_be_table {
                    return Err(file.error_at(above.len() as u64 + 1, MAY_BE_HEADER));
                }
                false
            } else {
                must_be_table || above.last().is_some_and(|line| is_rule(line))
            };
            if is_header {
                let line = above.len() as u64;
                return Ok(Some(Header { line, offset, delimiter, has_title, has_names: true }));
            }
        }
        above.push(String::from_utf8_lossy(line).trim().to_owned());
        offset += line.len();
    }
    Ok(None)
}

/// The first row of what is plainly a table, though none of its columns is known. Taking its
/// rows for plain text would send ids and answers as part of every prompt.
pub fn unknown_columns(file: &File, head: &[u8]) -> Option<Vec<String>> {
    DELIMITERS.into_iter().find_map(|delimiter| names_under(delimiter, file, head))
}

/// For a file with no header that is named as a table: its cells may be in quotes.
pub fn of_bare_column(file: &File) -> Option<Header> {
    let header = Header { line: 0, offset: 0, delimiter: NONE, has_title: false, has_names: false };
    is_named_as_table(file).then_some(header)
}

pub fn reader<R: Read>(input: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(input)
}

/// The cells of the first few rows.
fn first_rows(text: &[u8], delimiter: u8) -> impl Iterator<Item = Vec<String>> {
    let cell = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    let records = reader(text, delimiter).into_byte_records().flatten();
    let rows = records.map(move |record| record.iter().map(cell).collect::<Vec<_>>());
    rows.filter(|cells| cells.iter().any(|cell| !cell.is_empty())).take(HEADER_WITHIN)
}

/// Whether a cell could name a column, as a sentence could not.
fn is_name(cell: &str) -> bool {
    cell.len() <= LONGEST_NAME
        && cell.split(' ').count() <= MOST_WORDS_IN_NAME
        && !cell.ends_with(['?', '!'])
}

fn is_named_as_table(file: &File) -> bool {
    let name = file.name().to_lowercase();
    [".csv", ".tsv"].iter().any(|ending| name.trim_end_matches(".gz").ends_with(ending))
}

/// The delimiter under which a line has the most cells, of those that make it look like a header.
fn delimiter_of(line: &[u8], wanted: &Wanted) -> Option<u8> {
    let widths = DELIMITERS
        .into_iter()
        .filter_map(|delimiter| Some((width_as_header(line, delimiter, wanted)?, delimiter)));
    widths.max_by_key(|&(width, _)| width).map(|(_, delimiter)| delimiter)
}

/// The number of a line's cells, if they look like a header with a wanted column.
fn width_as_header(line: &[u8], delimiter: u8, wanted: &Wanted) -> Option<usize> {
    let is_wanted =
        |cell: &String| (wanted.is_column)(&plain_name(cell)) && !cell.ends_with([':', '.']);
    let cells = first_rows(line, delimiter).next()?;
    let sentences = cells.iter().filter(|cell| !is_name(cell) && !is_wanted(cell)).count();
    let is_header = cells.iter().any(is_wanted) && sentences * COLUMNS_PER_SENTENCE <= cells.len();
    is_header.then_some(cells.len())
}

/// Whether at least half of the rows under a header have several cells too.
fn has_columns(table: &[u8], delimiter: u8) -> bool {
    let widths: Vec<usize> = first_rows(table, delimiter).skip(1).map(|row| row.len()).collect();
    2 * widths.iter().filter(|&&width| width > 1).count() >= widths.len()
}

/// A title seldom ends as a prompt does.
fn is_sentence(line: &str) -> bool {
    !line.starts_with('#') && line.trim_end_matches('"').ends_with(['.', '?', '!', '。', '？'])
}

/// Whether a line sets a title off from what follows.
fn is_rule(line: &str) -> bool {
    line.is_empty() || line.starts_with('#') || is_fence(line)
}

/// Whether a lone cell is one word, or a few such as `User message`.
fn may_head_prompts(cell: &str) -> bool {
    let words = cell.split(' ').count();
    is_name(cell)
        && (words == 1 || (words <= MOST_WORDS_IN_LONE_NAME && Name::new(cell).mentions_prompt()))
}

/// The names of the columns, if this delimiter makes a table of the text.
fn names_under(delimiter: u8, file: &File, head: &[u8]) -> Option<Vec<String>> {
    let named_as_table = is_named_as_table(file);
    let rows: Vec<Vec<String>> = first_rows(head, delimiter).collect();
    if delimiter == NONE {
        let names = rows.first()?;
        let is_header = named_as_table && may_head_prompts(names.first()?);
        return is_header.then(|| names.clone());
    }
    let titles = rows.iter().take_while(|row| row.len() == 1).count();
    let (names, below) = rows[titles..].split_first()?;
    let is_even = below.len() > titles && below.iter().all(|row| row.len() == names.len());
    // People do not put tabs in sentences, as they do commas.
    let is_plain = delimiter == b'\t' || names.iter().all(|name| !name.contains(' '));
    let is_header = is_even && (named_as_table || is_plain);
    is_header.then(|| names.clone())
}
