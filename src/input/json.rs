//! The values of a JSON or JSONL file, one at a time and each with its line.
//!
//! `serde_json` can stream a sequence of values, but not the items of an array, and tells no
//! line for a value that parses. So the file is cut at brackets here, and it parses the pieces.

use super::rows::{Format, LARGEST_ROW, MARKS_OF_JOINED_FILES, Rows, Source};
use super::text::{File, NOT_UTF8};
use anyhow::Result;
use serde_json::value::RawValue;
use serde_json::{Map, Value};
use std::collections::BTreeMap;
use std::io::{BufRead, Bytes, Read};
use std::ops::Range;

/// From this size, a wrapper's rows are parsed one at a time: as values they take ten times more.
const LARGE_WRAPPER: usize = 1 << 20;

/// The first byte of the quotes that a word processor puts in place of plain ones.
const CURLY_QUOTE_START: u8 = "“".as_bytes()[0];

type IsWrapper<'a> = &'a dyn Fn(&Map<String, Value>) -> bool;

pub const FORMAT: Format = Format { magic: None, read };

fn read<'a>(source: &mut Source<'a, '_>) -> Result<Option<Rows<'a>>> {
    if !starts(&source.head) {
        return Ok(None);
    }
    Ok(Some(Box::new(Values::new(source.file, source.file.open()?, source.wanted.is_wrapper))))
}

/// Whether a file is meant as JSON. Prompts in plain text may start with a bracket too.
fn starts(head: &[u8]) -> bool {
    // A file pasted from a chat may be inside a Markdown fence.
    let is_comment =
        |line: &&[u8]| matches!(line.trim_ascii(), [b'/', b'/', ..] | [b'#' | b'`', ..]);
    let lines = head.split(|&byte| byte == b'\n').filter(|line| !is_comment(line));
    let mut marks = lines.flatten().copied().filter(|byte| !byte.is_ascii_whitespace());
    match (marks.next(), marks.next()) {
        (Some(b'{'), Some(b'"' | b'\'' | b'}' | CURLY_QUOTE_START))
        | (Some(b'['), Some(b'{' | b'"' | b'[' | b']')) => true,
        (Some(b'{'), Some(_)) => {
            marks.find(|byte| !byte.is_ascii_alphanumeric() && *byte != b'_') == Some(b':')
        }
        _ => false,
    }
}

struct Values<'a> {
    file: &'a File,
    bytes: Bytes<Box<dyn BufRead>>,
    line: u64,
    /// Inside an array whose items are the rows.
    in_array: bool,
    piece: Vec<u8>,
    is_wrapper: IsWrapper<'a>,
    /// The piece, if it is a large wrapper.
    wrapper: Option<Wrapper>,
}

/// An object with one list, which is passed on as many objects whose list has one item.
struct Wrapper {
    line: u64,
    others: Map<String, Value>,
    key: String,
    /// Where each item lies in the piece.
    items: std::vec::IntoIter<Range<usize>>,
}

impl Wrapper {
    fn new(line: u64, piece: &str, is_wrapper: IsWrapper) -> Option<Self> {
        let members: BTreeMap<String, &RawValue> = serde_json::from_str(piece).ok()?;
        let (lists, others): (Vec<_>, Vec<_>) =
            members.into_iter().partition(|(_, raw)| raw.get().starts_with('['));
        let [(key, list)] = <[_; 1]>::try_from(lists).ok()?;
        let parsed = |(name, raw): (String, &RawValue)| Some((name, raw.get().parse().ok()?));
        let others = others.into_iter().map(parsed).collect::<Option<_>>()?;
        let place = |item: &RawValue| {
            let start = item.get().as_ptr().addr() - piece.as_ptr().addr();
            start..start + item.get().len()
        };
        let items: Vec<&RawValue> = serde_json::from_str(list.get()).ok()?;
        let items = items.into_iter().map(place).collect::<Vec<_>>().into_iter();
        let wrapper = Self { line, others, key, items };
        let first = wrapper.around(&piece.as_bytes()[wrapper.items.as_slice().first()?.clone()]);
        is_wrapper(&first.ok()?).then_some(wrapper)
    }

    fn around(&self, item: &[u8]) -> serde_json::Result<Map<String, Value>> {
        let mut object = self.others.clone();
        object.insert(self.key.clone(), Value::Array(vec![serde_json::from_slice(item)?]));
        Ok(object)
    }
}

impl<'a> Values<'a> {
    fn new(file: &'a File, reader: Box<dyn BufRead>, is_wrapper: IsWrapper<'a>) -> Self {
        let bytes = reader.bytes();
        Self { file, bytes, line: 1, in_array: false, piece: Vec::new(), is_wrapper, wrapper: None }
    }

    fn byte(&mut self) -> Result<Option<u8>> {
        let byte =
            self.bytes.next().transpose().map_err(|error| self.file.error_at(self.line, error))?;
        self.line += u64::from(byte == Some(b'\n'));
        Ok(byte)
    }

    /// Skips what may stand between values, and returns the first byte of the next.
    fn first_byte(&mut self) -> Result<Option<u8>> {
        loop {
            match self.byte()? {
                None if self.in_array => {
                    return Err(self.file.error_at(
                        self.line,
                        "the array is never closed; the file may have been cut short",
                    ));
                }
                Some(byte) if byte.is_ascii_whitespace() || byte == b',' => {}
                Some(byte) if MARKS_OF_JOINED_FILES.as_bytes().contains(&byte) => {}
                Some(b'/' | b'#' | b'`') => while self.byte()?.is_some_and(|byte| byte != b'\n') {},
                Some(b'[') if !self.in_array => self.in_array = true,
                Some(b']') if self.in_array => self.in_array = false,
                first => return Ok(first),
            }
        }
    }

    fn value(&mut self) -> Result<Option<(u64, Value)>> {
        if let Some(wrapper) = &mut self.wrapper
            && let Some(item) = wrapper.items.next()
        {
            let object = wrapper.around(&self.piece[item]);
            let object = object.map_err(|error| self.file.error_at(wrapper.line, error))?;
            return Ok(Some((wrapper.line, object.into())));
        }
        let Some(start) = self.cut_piece()? else { return Ok(None) };
        let text = str::from_utf8(&self.piece).map_err(|_| self.file.error_at(start, NOT_UTF8))?;
        if text.len() >= LARGE_WRAPPER
            && let Some(wrapper) = Wrapper::new(start, text, self.is_wrapper)
        {
            self.wrapper = Some(wrapper);
            return self.value();
        }
        let reason = match serde_json::from_str::<Value>(text) {
            Ok(Value::Number(_)) => "expected an object".to_owned(),
            Ok(value) => return Ok(Some((start, value))),
            Err(error) => error.to_string(),
        };
        // The parser counts lines within the piece, which would mislead.
        let reason = reason.split(" at line ").next().unwrap_or_default();
        let problem =
            format!("the value that starts here is not valid JSON ({reason}); mend or remove it");
        Err(self.file.error_at(start, problem))
    }

    /// Reads the next value's bytes into `piece`, and returns the line that it starts on.
    fn cut_piece(&mut self) -> Result<Option<u64>> {
        let Some(first) = self.first_byte()? else { return Ok(None) };
        let start = self.line;
        let mut nesting = Nesting::default();
        let mut next = Some(first);
        self.piece.clear();
        while let Some(byte) = next {
            self.piece.push(byte);
            if nesting.ends_with(byte) {
                break;
            }
            if self.piece.len() > LARGEST_ROW {
                return Err(self.file.error_at(
                    start,
                    "this value is over 256 MiB, or is never closed; write one object a line",
                ));
            }
            next = self.byte()?;
        }
        Ok(Some(start))
    }
}

/// How far inside a value its bytes have led.
#[derive(Default)]
struct Nesting {
    depth: usize,
    in_string: bool,
    after_backslash: bool,
}

impl Nesting {
    /// Takes the value's next byte, and says whether that is its last.
    fn ends_with(&mut self, byte: u8) -> bool {
        let is_escaped = std::mem::take(&mut self.after_backslash);
        match byte {
            // No string holds one, so this value is broken, and must not swallow the next.
            b'\n' if self.in_string => return true,
            _ if is_escaped => {}
            b'\\' => self.after_backslash = self.in_string,
            b'"' => self.in_string = !self.in_string,
            b'{' | b'[' if !self.in_string => self.depth += 1,
            b'}' | b']' if !self.in_string => self.depth = self.depth.saturating_sub(1),
            _ => {}
        }
        self.depth == 0 && !self.in_string
    }
}

impl Iterator for Values<'_> {
    type Item = Result<(u64, Value)>;

    fn next(&mut self) -> Option<Self::Item> {
        self.value().transpose()
    }
}
