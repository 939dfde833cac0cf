//! What the readers of all formats have in common.

use anyhow::Result;
use serde_json::Value;

/// The most bytes in one row.
pub const LARGEST_ROW: u64 = 256 << 20;

/// Where a row is in its file.
#[derive(Clone, Copy)]
pub struct RowLocation {
    /// The line on which the row starts. For Parquet, it is the row number.
    pub line: u64,
    pub is_whole_file: bool,
}

/// A callback that receives the rows in order. Reading stops when it returns an error.
pub type Each<'a> = &'a mut dyn FnMut(RowLocation, Value) -> Result<()>;

impl RowLocation {
    pub fn line(line: u64) -> Self {
        Self { line, is_whole_file: false }
    }
}

/// Whether a character can be trimmed from the ends of a line or a cell. Concatenating files leaves byte
/// order marks and DOS end-of-file markers in the middle.
pub fn is_padding(character: char) -> bool {
    character.is_whitespace() || ['\u{feff}', '\x1a'].contains(&character)
}

/// The byte that ends a line in this file. Old Mac programs end lines with only a carriage return.
pub fn line_end(head: &[u8]) -> u8 {
    if head.contains(&b'\n') || !head.contains(&b'\r') { b'\n' } else { b'\r' }
}
