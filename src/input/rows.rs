//! A file of any format, as a stream of JSON values.

use super::text::{self, File};
use super::{delimited, json, lines, parquet};
use anyhow::Result;
use serde_json::{Map, Value};

/// In the order in which they are tried. The last two take almost any text, and so stay last.
const FORMATS: &[Format] = &[parquet::FORMAT, json::FORMAT, delimited::FORMAT, lines::FORMAT];

pub struct Format {
    /// The bytes that its files start with, if it is not text.
    pub magic: Option<&'static [u8]>,
    /// None if the file is not of this format.
    pub read: for<'a> fn(&mut Source<'a, '_>) -> Result<Option<Rows<'a>>>,
}

/// The most bytes in one row.
pub const LARGEST_ROW: usize = 256 << 20;

/// The decoder drops a byte order mark at a file's start. Joining files leaves others in the middle,
/// and DOS's mark for a file's end.
pub const MARKS_OF_JOINED_FILES: &str = "\u{feff}\x1a";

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

/// What may lie round a line, a cell or a value and is no part of it.
pub fn is_padding(character: char) -> bool {
    character.is_whitespace() || MARKS_OF_JOINED_FILES.contains(character)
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

/// A file that is about to be read.
pub struct Source<'a, 'b> {
    pub file: &'a File,
    /// The start of its text, as UTF-8.
    pub head: Vec<u8>,
    pub wanted: &'b Wanted<'a>,
    /// What the user should know of how it was read.
    pub notes: &'b mut Vec<String>,
}

/// Whether a file that starts so is of a format that is not text.
pub fn is_binary(head: &[u8]) -> bool {
    FORMATS.iter().any(|format| format.magic.is_some_and(|magic| head.starts_with(magic)))
}

pub fn read<'a>(file: &'a File, wanted: &Wanted<'a>, notes: &mut Vec<String>) -> Result<Rows<'a>> {
    let head = text::head(file.open()?).map_err(|error| file.error(error))?;
    let mut source = Source { file, head, wanted, notes };
    for format in FORMATS {
        let may_fit = format.magic.is_none_or(|magic| source.head.starts_with(magic));
        if may_fit && let Some(rows) = (format.read)(&mut source)? {
            return Ok(rows);
        }
    }
    unreachable!("the last format takes any text")
}
