//! The rows of a JSONL file, or of JSON documents. A top-level list is read one item at a time.

use super::lines;
use super::sink::{Each, LARGEST_ROW, RowLocation, is_padding, line_end};
use crate::input::file::{File, NOT_UTF8};
use anyhow::Result;
use serde::de::value::MapAccessDeserializer;
use serde::de::{
    self, Deserialize, DeserializeSeed, Deserializer, IgnoredAny, MapAccess, SeqAccess, Visitor,
};
use serde_json::Value;
use std::cell::Cell;
use std::io::{self, BufRead, Read};

const EXTENSIONS: [&str; 3] = ["json", "jsonl", "ndjson"];

/// Whether a file is intended to be JSON. A leading bracket is not enough, because a plain text prompt may
/// start with a bracket.
pub fn is_meant(file: &File, head: &[u8]) -> bool {
    let mut non_space = head.iter().filter(|byte| !byte.is_ascii_whitespace());
    let starts_as_json = matches!(
        (non_space.next(), non_space.next()),
        (Some(b'{'), Some(b'"' | b'\'' | b'}')) | (Some(b'['), Some(b'{' | b'"' | b'[' | b']'))
    );
    starts_as_json || EXTENSIONS.contains(&file.extension().as_str())
}

pub fn read(file: &File, head: &[u8], each: Each) -> Result<()> {
    let text = String::from_utf8_lossy(head);
    let lines = text.split(char::from(line_end(head))).map(|line| line.trim_matches(is_padding));
    let mut non_blank = lines.filter(|line| !line.is_empty());
    let starts_with_a_whole_line =
        non_blank.next().is_some_and(|line| serde_json::from_str::<IgnoredAny>(line).is_ok());
    if starts_with_a_whole_line && non_blank.next().is_some() {
        read_lines(file, head, each)
    } else {
        read_documents(file, head, each)
    }
}

fn read_lines(file: &File, head: &[u8], each: Each) -> Result<()> {
    lines::for_each(file, head, |line, text| {
        for value in serde_json::Deserializer::from_str(text).into_iter() {
            match value.map_err(|error| invalid(file, line, &error))? {
                // The file is a concatenation of files that each held one list of rows.
                Value::Array(rows)
                    if rows
                        .first()
                        .is_some_and(|first| first.is_object() && !is_a_message(first)) =>
                {
                    rows.into_iter().try_for_each(|row| each(RowLocation::line(line), row))?;
                }
                row => each(RowLocation::line(line), row)?,
            }
        }
        Ok(())
    })
}

/// Whether an item is a message, in which case its whole list is one row. An item with a `conversation_id` is
/// a row itself: it comes from a file with a row for each message.
fn is_a_message(item: &Value) -> bool {
    let has = |name| item.get(name).is_some();
    (has("role") || (has("from") && has("value"))) && !has("conversation_id")
}

fn invalid(file: &File, line: u64, error: &serde_json::Error) -> anyhow::Error {
    // Drop the parser's position, which is misleading when the parser was given a single line.
    let reason = error.to_string();
    let reason = reason.split(" at line ").next().unwrap_or_default();
    if error.is_io() {
        file.error_at(line, reason)
    } else if reason.starts_with("invalid unicode code point") {
        file.error_at(line, NOT_UTF8)
    } else {
        let remedy = if error.is_eof() {
            "the file or the line may be truncated"
        } else {
            "fix or remove it"
        };
        file.error_at(line, format!("this is not valid JSON ({reason}); {remedy}"))
    }
}

/// How far the parser has read. The parser reads one byte at a time, so the counts are exact.
#[derive(Default)]
struct Progress {
    line_ends: Cell<u64>,
    bytes_in_row: Cell<u64>,
}

struct CountingReader<'a> {
    text: Box<dyn BufRead>,
    line_end: u8,
    progress: &'a Progress,
}

impl Read for CountingReader<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let Progress { line_ends, bytes_in_row } = self.progress;
        let length = self.text.read(buffer)?;
        let bytes = &mut buffer[..length];
        // Replace the DOS end-of-file marker, which is not valid anywhere in JSON.
        bytes.iter_mut().filter(|byte| **byte == 0x1a).for_each(|byte| *byte = b' ');
        line_ends.update(|count| {
            count + bytes.iter().filter(|&&byte| byte == self.line_end).count() as u64
        });
        bytes_in_row.update(|count| count + length as u64);
        if bytes_in_row.get() > LARGEST_ROW {
            return Err(io::Error::other("a value is over 256 MiB; write one object on each line"));
        }
        Ok(length)
    }
}

/// Reads one JSON document, and calls `each` for its rows.
struct Document<'a, 'b> {
    progress: &'a Progress,
    each: Each<'b>,
    /// The error that `each` returned. It is kept here because it cannot pass through the parser.
    row_error: Option<anyhow::Error>,
    /// A document that is a single row, with its line. It is held until the parser knows whether another
    /// document follows.
    lone_row: Option<(u64, Value)>,
}

fn read_documents(file: &File, head: &[u8], each: Each) -> Result<()> {
    let progress = Progress::default();
    let text = CountingReader { text: file.open()?, line_end: line_end(head), progress: &progress };
    let mut parser = serde_json::Deserializer::from_reader(text);
    let mut document = Document { progress: &progress, each, row_error: None, lone_row: None };
    let mut is_first = true;
    while parser.end().is_err() {
        if let Err(error) = parser.deserialize_any(&mut document) {
            return Err(document
                .row_error
                .unwrap_or_else(|| invalid(file, progress.line(), &error)));
        }
        if let Some((line, row)) = document.lone_row.take() {
            (document.each)(
                RowLocation { line, is_whole_file: is_first && parser.end().is_ok() },
                row,
            )?;
        }
        is_first = false;
    }
    Ok(())
}

impl Progress {
    fn line(&self) -> u64 {
        self.line_ends.get() + 1
    }

    /// Returns the line of the row that starts here.
    fn start_row(&self) -> u64 {
        self.bytes_in_row.set(0);
        self.line()
    }
}

/// Reads an item of a list, with its line number.
impl<'de> DeserializeSeed<'de> for &Progress {
    type Value = (u64, Value);

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Self::Value, D::Error> {
        Ok((self.start_row(), Value::deserialize(deserializer)?))
    }
}

impl<'de> Visitor<'de> for &mut Document<'_, '_> {
    type Value = ();

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an object or a list")
    }

    fn visit_str<E>(self, text: &str) -> Result<(), E> {
        self.lone_row = Some((self.progress.start_row(), text.into()));
        Ok(())
    }

    fn visit_map<M: MapAccess<'de>>(self, members: M) -> Result<(), M::Error> {
        self.lone_row = Some(self.progress.deserialize(MapAccessDeserializer::new(members))?);
        Ok(())
    }

    fn visit_seq<S: SeqAccess<'de>>(self, mut items: S) -> Result<(), S::Error> {
        let mut next = items.next_element_seed(self.progress)?;
        if let Some((line, first)) = next.take_if(|(_, first)| is_a_message(first)) {
            let others = std::iter::from_fn(|| items.next_element().transpose());
            self.lone_row =
                Some((line, std::iter::once(Ok(first)).chain(others).collect::<Result<_, _>>()?));
            return Ok(());
        }
        while let Some((line, row)) = next {
            if let Err(row_error) = (self.each)(RowLocation::line(line), row) {
                self.row_error = Some(row_error);
                return Err(de::Error::custom("the row was refused"));
            }
            next = items.next_element_seed(self.progress)?;
        }
        Ok(())
    }
}
