//! The first step of reading a file: its bytes to rows, with one library call for each format.

mod header;
mod json;
mod lines;
mod parquet;
mod sink;
mod table;

use super::file::File;
use anyhow::{Result, anyhow};
pub use header::Wanted;
use serde_json::Value;
pub use sink::{Each, Place};

/// Passes on each row of the file. `notes` gets what the user should know of how it was read.
pub fn read(file: &File, wanted: &Wanted, notes: &mut Vec<String>, each: Each) -> Result<()> {
    if file.is_parquet {
        return parquet::read(file, each);
    }
    let head = file.head()?;
    if head.starts_with(b"```") {
        return Err(
            file.error_at(1, "the line is a Markdown fence; remove the lines that start with ```")
        );
    }
    if json::is_meant(file, &head) {
        return json::read(file, &head, each);
    }
    match header::find(file, &head, wanted)? {
        Some(header) => {
            if header.has_title {
                let line = header.line + 1;
                notes.push(format!(
                    "{}: line {line} is read as the header, and the lines above it as a title.",
                    file.name()
                ));
            }
            table::read(file, &head, &header, each)
        }
        None => lines::read(file, &head, each),
    }
}

/// None if the file has no row, or cannot be read as far.
pub fn first(file: &File, wanted: &Wanted) -> Option<Value> {
    let mut first = None;
    let _ = read(file, wanted, &mut Vec::new(), &mut |_, row| {
        first = Some(row);
        Err(anyhow!("no more rows are wanted"))
    });
    first
}
