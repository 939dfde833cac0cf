//! The first step of reading a file: turning its bytes into rows. Each format is parsed by a library.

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
pub use sink::{Each, RowLocation};

/// Calls `each` for every row of the file. Adds notes for the user on how the file was read to `notes`.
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

/// The first row of a file. None if the file has no rows, or has an error before its first row.
pub fn first(file: &File, wanted: &Wanted) -> Option<Value> {
    let mut first = None;
    let _ = read(file, wanted, &mut Vec::new(), &mut |_, row| {
        first = Some(row);
        Err(anyhow!("no more rows are wanted"))
    });
    first
}
