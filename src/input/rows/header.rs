//! Telling a table from plain text, and its header from the title above it.

use super::sink::line_end;
use crate::input::file::File;
use crate::input::names::Name;
use crate::input::object::plain_name;
use anyhow::Result;
use csv::ReaderBuilder;
use std::io::Read;

/// Stands for no delimiter, so that the commas in a table of one column are text.
const NONE: u8 = 0x1F;
const DELIMITERS: [u8; 4] = *b"\t;,|";

/// A header is looked for this far down, and judged by as many rows.
const HEADER_WITHIN: usize = 20;

/// A cell with more words than this is a sentence, and not a column's name.
const MOST_WORDS_IN_NAME: usize = 5;

/// A wide table may have a column or two headed by a question: one in this many, at most.
const COLUMNS_PER_SENTENCE: usize = 3;

const MAY_BE_HEADER: &str = "this may be a header, but the lines above it may be prompts; give its name to \
                             --field to skip them, or rename the file to .txt to send every line";

/// What the reader of the rows is looking for.
pub struct Wanted<'a> {
    /// Takes a plain name. It is how a table's header is told from a title, and from plain text.
    pub is_column: &'a dyn Fn(&str) -> bool,
    /// Only named fields will do, so the file is not plain text.
    pub needs_names: bool,
}

pub struct Header {
    /// The number of lines above it, and its first byte.
    pub line: u64,
    pub offset: usize,
    pub delimiter: u8,
    /// Whether any line above it has text.
    pub has_title: bool,
    /// False for one column with no header, in which each cell is a row.
    pub has_names: bool,
}

/// One of the first lines, read as the start of a table with one delimiter.
struct Candidate {
    header: Header,
    names: Vec<String>,
    /// Whether the first rows below it all have as many cells.
    is_even: bool,
    /// Whether it has a space after a comma, as sentences do and programs do not.
    has_spaced_commas: bool,
    is_below_a_sentence: bool,
}

pub fn reader<R: Read>(input: R, delimiter: u8) -> csv::Reader<R> {
    ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(input)
}

/// None if the file is plain text.
pub fn find(file: &File, head: &[u8], wanted: &Wanted) -> Result<Option<Header>> {
    let extension = file.extension();
    let is_a_table = wanted.needs_names || ["csv", "tsv"].contains(&extension.as_str());
    let mut candidates = candidates(head);
    if !is_a_table {
        // Prompts have commas too, so a file that is not named as a table must leave no doubt.
        candidates.retain(|it| {
            let is_one_more_prompt = it.names.len() == 1 && it.is_below_a_sentence;
            it.is_plainly_a_table()
                && !is_one_more_prompt
                && !(it.header.has_title && extension == "txt")
        });
    }
    if let Some(place) = candidates.iter().position(|it| it.has_a_wanted_column(wanted)) {
        let found = candidates.swap_remove(place);
        let may_be_below_prompts =
            found.is_below_a_sentence || (found.header.has_title && !is_a_table);
        if found.names.len() == 1 && may_be_below_prompts && !wanted.needs_names {
            return Err(file.error_at(found.header.line + 1, MAY_BE_HEADER));
        }
        return Ok(Some(found.header));
    }
    // A table of unknown columns is refused with their names, which the user needs.
    let is_unknown = |it: &Candidate| match &it.names[..] {
        [only] => is_a_table && !it.header.has_title && may_head_prompts(only),
        _ => it.is_even && (is_a_table || extension != "txt" || it.header.delimiter == b'\t'),
    };
    let widest_first =
        candidates.into_iter().filter(is_unknown).min_by_key(|it| it.names.len() == 1);
    let bare_column =
        Header { line: 0, offset: 0, delimiter: NONE, has_title: false, has_names: false };
    Ok(widest_first.map(|it| it.header).or(is_a_table.then_some(bare_column)))
}

/// From the top down, and for each line the widest first.
fn candidates(head: &[u8]) -> Vec<Candidate> {
    let end = line_end(head);
    let mut all = Vec::new();
    let (mut offset, mut has_title, mut is_below_a_sentence) = (0, false, false);
    for (line, text) in (0..).zip(head.split_inclusive(|&byte| byte == end)).take(HEADER_WITHIN) {
        let with = |delimiter| {
            let names = first_rows(text, delimiter)
                .next()
                .filter(|names| names.len() > 1 || delimiter == NONE)?;
            let widths: Vec<usize> =
                first_rows(&head[offset..], delimiter).skip(1).map(|row| row.len()).collect();
            let is_even = !widths.is_empty() && widths.iter().all(|&width| width == names.len());
            let header = Header { line, offset, delimiter, has_title, has_names: true };
            let has_spaced_commas = memchr::memmem::find(text, b", ").is_some();
            Some(Candidate { header, names, is_even, has_spaced_commas, is_below_a_sentence })
        };
        let mut of_line: Vec<Candidate> =
            DELIMITERS.into_iter().chain([NONE]).filter_map(with).collect();
        of_line.sort_by_key(|it| std::cmp::Reverse(it.names.len()));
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

    /// People put commas and spaces in sentences, but seldom tabs or semicolons.
    fn is_plainly_a_table(&self) -> bool {
        match self.header.delimiter {
            b'\t' | NONE => true,
            b',' if self.has_spaced_commas => {
                self.is_even
                    && !self.header.has_title
                    && self.names.iter().all(|name| !name.contains(' '))
            }
            b',' => self.is_even || !self.header.has_title,
            _ => self.is_even,
        }
    }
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
    cell.split(' ').count() <= MOST_WORDS_IN_NAME && !cell.ends_with(['?', '!'])
}

/// A title seldom ends as a prompt does.
fn is_sentence(line: &str) -> bool {
    !line.starts_with('#') && line.trim_end_matches('"').ends_with(['.', '?', '!', '。', '？'])
}

/// Whether a lone cell is one word, or a name such as `User message`.
fn may_head_prompts(cell: &str) -> bool {
    is_name(cell) && (!cell.contains(' ') || Name::new(cell).means_prompt())
}
