//! What the readers of all formats have in common.

use anyhow::Result;
use serde_json::Value;

/// The most bytes in one row.
pub const LARGEST_ROW: u64 = 256 << 20;

/// Where a row is in its file.
#[derive(Clone, Copy)]
pub struct Place {
    /// The line that it starts on, or in Parquet its number.
    pub line: u64,
    pub is_whole_file: bool,
}

/// Takes the rows in order. An error ends the reading.
pub type Each<'a> = &'a mut dyn FnMut(Place, Value) -> Result<()>;

impl Place {
    pub fn line(line: u64) -> Self {
        Self { line, is_whole_file: false }
    }
}

/// What may lie round a line or a cell and is no part of it. Joining files leaves byte order marks in the
/// middle, and DOS's mark for a file's end.
pub fn is_padding(character: char) -> bool {
    character.is_whitespace() || ['\u{feff}', '\x1a'].contains(&character)
}

/// Old Mac programs end lines with a carriage return alone.
pub fn line_end(head: &[u8]) -> u8 {
    if head.contains(&b'\n') || !head.contains(&b'\r') { b'\n' } else { b'\r' }
}
