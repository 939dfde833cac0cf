//! Distinguishing a table from plain text, and a table's header from the title above it.

use super::sink::line_end;
use crate::input::file::File;
use crate::input::names::Name;
use crate::input::object::plain_name;
use anyhow::Result;
use csv::ReaderBuilder;
use std::io::Read;

/// A delimiter that does not occur in text. With it, the commas in a one-column table are read as text.
const NO_DELIMITER: u8 = 0x1F;
const DELIMITERS: [u8; 4] = *b"\t;,|";

/// The number of lines to search for a header. It is also the number of rows that are checked for each
/// candidate.
const HEADER_SEARCH_LINES: usize = 20;

/// A cell with more words than this is a sentence, and not a column's name.
const MAX_WORDS_IN_NAME: usize = 5;

/// A wide table may have a few columns whose header is a question. At most one column in this many may have
/// such a header.
const COLUMNS_PER_SENTENCE: usize = 3;

const MAY_BE_HEADER: &str = "this may be a header, but the lines above it may be prompts; give its name to \
                             --field to skip them, or rename the file to .txt to send every line";

/// What the reader of the rows is looking for.
pub struct Wanted<'a> {
    /// Whether a plain name is the name of a wanted column. This distinguishes a header from a title and from
    /// plain text.
    pub is_column: &'a dyn Fn(&str) -> bool,
    /// Whether the rows must have named fields. If so, the file is never read as plain text.
    pub needs_names: bool,
}

pub struct Header {
    /// The number of lines above the header.
    pub line: u64,
    /// The offset of the header's first byte.
    pub offset: usize,
    pub delimiter: u8,
    /// Whether any line above the header has text.
    pub has_title: bool,
    /// Whether the table has column names. False for a single column without a header, in which each cell is
    /// a row.
    pub has_names: bool,
}

/// A possible header: one of the first lines, split with one delimiter.
struct Candidate {
    header: Header,
    names: Vec<String>,
    /// Whether the first rows below this line all have the same number of cells as this line.
    has_equal_widths: bool,
    /// Whether the line has a space after a comma. Sentences usually do, and CSV that a program wrote does
    /// not.
    has_spaced_commas: bool,
    is_below_a_sentence: bool,
}

pub fn reader<R: Read>(input: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(input)
}

/// Finds the header of a table. None if the file is plain text.
pub fn find(file: &File, head: &[u8], wanted: &Wanted) -> Result<Option<Header>> {
    let extension = file.extension();
    let is_a_table = wanted.needs_names || ["csv", "tsv"].contains(&extension.as_str());
    let mut candidates = candidates(head);
    if !is_a_table {
        // Prompts also contain commas, so a file without a table's extension must clearly be a table.
        candidates.retain(|candidate| {
            let is_one_more_prompt = candidate.names.len() == 1 && candidate.is_below_a_sentence;
            candidate.is_clearly_a_table()
                && !is_one_more_prompt
                && !(candidate.header.has_title && extension == "txt")
        });
    }
    if let Some(index) =
        candidates.iter().position(|candidate| candidate.has_a_wanted_column(wanted))
    {
        let chosen_candidate = candidates.swap_remove(index);
        let may_be_below_prompts = chosen_candidate.is_below_a_sentence
            || (chosen_candidate.header.has_title && !is_a_table);
        if chosen_candidate.names.len() == 1 && may_be_below_prompts && !wanted.needs_names {
            return Err(file.error_at(chosen_candidate.header.line + 1, MAY_BE_HEADER));
        }
        return Ok(Some(chosen_candidate.header));
    }
    // A table with unknown columns is still read as a table, so that the error can list the column names.
    let is_unknown = |candidate: &Candidate| match &candidate.names[..] {
        [only] => is_a_table && !candidate.header.has_title && may_be_prompt_header(only),
        _ => {
            candidate.has_equal_widths
                && (is_a_table || extension != "txt" || candidate.header.delimiter == b'\t')
        }
    };
    let widest_first = candidates
        .into_iter()
        .filter(is_unknown)
        .min_by_key(|candidate| candidate.names.len() == 1);
    let bare_column =
        Header { line: 0, offset: 0, delimiter: NO_DELIMITER, has_title: false, has_names: false };
    Ok(widest_first.map(|candidate| candidate.header).or(is_a_table.then_some(bare_column)))
}

/// The possible headers, from the first line down. For each line, the split with the most columns comes
/// first.
fn candidates(head: &[u8]) -> Vec<Candidate> {
    let end = line_end(head);
    let mut all = Vec::new();
    let (mut offset, mut has_title, mut is_below_a_sentence) = (0, false, false);
    for (line, text) in
        (0..).zip(head.split_inclusive(|&byte| byte == end)).take(HEADER_SEARCH_LINES)
    {
        let candidate_with = |delimiter| {
            let names = first_rows(text, delimiter)
                .next()
                .filter(|names| names.len() > 1 || delimiter == NO_DELIMITER)?;
            let widths: Vec<usize> =
                first_rows(&head[offset..], delimiter).skip(1).map(|row| row.len()).collect();
            let has_equal_widths =
                !widths.is_empty() && widths.iter().all(|&width| width == names.len());
            let header = Header { line, offset, delimiter, has_title, has_names: true };
            let has_spaced_commas = memchr::memmem::find(text, b", ").is_some();
            Some(Candidate {
                header,
                names,
                has_equal_widths,
                has_spaced_commas,
                is_below_a_sentence,
            })
        };
        let mut of_line: Vec<Candidate> =
            DELIMITERS.into_iter().chain([NO_DELIMITER]).filter_map(candidate_with).collect();
        of_line.sort_by_key(|candidate| std::cmp::Reverse(candidate.names.len()));
        all.append(&mut of_line);
        let above = String::from_utf8_lossy(text);
        has_title |= !above.trim().is_empty();
        is_below_a_sentence |= is_sentence(above.trim());
        offset += text.len();
    }
    all
}

impl Candidate {
    fn has_a_wanted_column(&self, wanted: &Wanted) -> bool {
        let is_wanted =
            |cell: &String| (wanted.is_column)(&plain_name(cell)) && !cell.ends_with([':', '.']);
        let sentences = self.names.iter().filter(|cell| !is_name(cell) && !is_wanted(cell)).count();
        self.names.iter().any(is_wanted) && sentences * COLUMNS_PER_SENTENCE <= self.names.len()
    }

    /// Whether the text is clearly a table. Sentences often contain commas and spaces, but rarely tabs or
    /// semicolons.
    fn is_clearly_a_table(&self) -> bool {
        match self.header.delimiter {
            b'\t' | NO_DELIMITER => true,
            b',' if self.has_spaced_commas => {
                self.has_equal_widths
                    && !self.header.has_title
                    && self.names.iter().all(|name| !name.contains(' '))
            }
            b',' => self.has_equal_widths || !self.header.has_title,
            _ => self.has_equal_widths,
        }
    }
}

/// The cells of the first few rows.
fn first_rows(text: &[u8], delimiter: u8) -> impl Iterator<Item = Vec<String>> {
    let cell = |bytes: &[u8]| String::from_utf8_lossy(bytes).trim().to_owned();
    let records = reader(text, delimiter).into_byte_records().flatten();
    let rows = records.map(move |record| record.iter().map(cell).collect::<Vec<_>>());
    rows.filter(|cells| cells.iter().any(|cell| !cell.is_empty())).take(HEADER_SEARCH_LINES)
}

/// Whether a cell looks like a column name, and not like a sentence.
fn is_name(cell: &str) -> bool {
    cell.split(' ').count() <= MAX_WORDS_IN_NAME && !cell.ends_with(['?', '!'])
}

/// Whether a line ends like a sentence. Prompts usually do, and titles rarely do.
fn is_sentence(line: &str) -> bool {
    !line.starts_with('#') && line.trim_end_matches('"').ends_with(['.', '?', '!', '。', '？'])
}

/// Whether a single cell could be the header of a column of prompts: one word, or a name such as `User
/// message`.
fn may_be_prompt_header(cell: &str) -> bool {
    is_name(cell) && (!cell.contains(' ') || Name::new(cell).means_prompt())
}
