//! Plain text, with a prompt on each line. Any text can be read so.

use super::rows::{Format, LARGEST_ROW, Rows, Source, is_fence, is_padding};
use super::text::{File, NOT_UTF8};
use anyhow::Result;
use serde_json::Value;
use std::fmt::Display;
use std::io::{BufRead, Read};

pub const FORMAT: Format = Format { magic: None, read };

fn read<'a>(source: &mut Source<'a, '_>) -> Result<Option<Rows<'a>>> {
    // Old Mac programs end lines with a carriage return alone.
    let line_end = if source.head.contains(&b'\n') { b'\n' } else { b'\r' };
    let mut lines = Lines { file: source.file, reader: source.file.open()?, line_end, number: 0 };
    Ok(Some(Box::new(std::iter::from_fn(move || lines.next_filled().transpose()))))
}

struct Lines<'a> {
    file: &'a File,
    reader: Box<dyn BufRead>,
    line_end: u8,
    number: u64,
}

impl Lines<'_> {
    fn next_filled(&mut self) -> Result<Option<(u64, Value)>> {
        while let Some(line) = self.next_line()? {
            let text = line.trim_matches(is_padding);
            if !text.is_empty() && !is_fence(text) {
                return Ok(Some((self.number, text.into())));
            }
        }
        Ok(None)
    }

    fn next_line(&mut self) -> Result<Option<String>> {
        self.number += 1;
        let error = |problem: &dyn Display| self.file.error_at(self.number, problem);
        let mut bytes = Vec::new();
        let mut limited = (&mut self.reader).take(LARGEST_ROW as u64);
        match limited.read_until(self.line_end, &mut bytes) {
            Ok(0) => Ok(None),
            Ok(LARGEST_ROW) => Err(error(&"it is over 256 MiB; put one prompt on each line")),
            Ok(_) => String::from_utf8(bytes).map(Some).map_err(|_| error(&NOT_UTF8)),
            Err(failure) => Err(error(&failure)),
        }
    }
}
