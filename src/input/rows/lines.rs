//! Plain text, with a prompt on each line.

use super::sink::{Each, LARGEST_ROW, RowLocation, is_padding, line_end};
use crate::input::file::{File, NOT_UTF8};
use anyhow::Result;
use std::io::{BufRead, Read};

pub fn read(file: &File, head: &[u8], each: Each) -> Result<()> {
    for_each(file, head, |line, text| each(RowLocation::line(line), text.into()))
}

/// Calls `each` with the number and the text of every line that is not blank.
pub fn for_each(
    file: &File,
    head: &[u8],
    mut each: impl FnMut(u64, &str) -> Result<()>,
) -> Result<()> {
    let end = line_end(head);
    let mut reader = file.open()?;
    let mut bytes = Vec::new();
    for number in 1.. {
        bytes.clear();
        let length = (&mut reader).take(LARGEST_ROW).read_until(end, &mut bytes);
        match length.map_err(|error| file.error_at(number, error))? as u64 {
            0 => break,
            LARGEST_ROW => {
                return Err(
                    file.error_at(number, "the line is over 256 MiB; put one row on each line")
                );
            }
            _ => {}
        }
        let text = str::from_utf8(&bytes)
            .map_err(|_| file.error_at(number, NOT_UTF8))?
            .trim_matches(is_padding);
        if !text.is_empty() {
            each(number, text)?;
        }
    }
    Ok(())
}
