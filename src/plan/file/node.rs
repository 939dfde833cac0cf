//! A TOML document that records the line of every value.

use crate::error::usage;
use anyhow::Result;
use itertools::Itertools;
use serde_json::Value;
use std::fmt::Display;
use toml::de::{DeInteger, DeTable, DeValue};

pub struct Node {
    /// The file and line, for messages.
    location: String,
    pub shape: Shape,
}

/// A node's content.
pub enum Shape {
    Scalar(Value),
    List(Vec<Node>),
    /// A table's entries, in the order of the file.
    Table(Vec<(String, Node)>),
}

/// Finds the line of an offset in a file.
struct LineIndex<'a> {
    file_name: &'a str,
    line_ends: Vec<usize>,
}

impl Node {
    pub fn parse(file_name: &str, text: &str) -> Result<Self> {
        let lines = LineIndex::new(file_name, text);
        let table = DeTable::parse(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = text.lines().nth(lines.lines_before(offset)).unwrap_or_default();
            usage!(
                "{}: this is not valid TOML ({}); {}",
                lines.location(offset),
                error.message().trim(),
                remedy(line)
            )
        })?;
        Ok(Self::new(&DeValue::Table(table.into_inner()), 0, &lines))
    }

    fn new(value: &DeValue, offset: usize, lines: &LineIndex) -> Self {
        let shape = match value {
            DeValue::String(text) => Shape::Scalar(text.to_string().into()),
            DeValue::Integer(integer) => Shape::Scalar(number(in_decimal(integer))),
            DeValue::Float(float) => Shape::Scalar(number(float.as_str().to_owned())),
            DeValue::Boolean(flag) => Shape::Scalar((*flag).into()),
            DeValue::Datetime(time) => Shape::Scalar(time.to_string().into()),
            DeValue::Array(items) => {
                let nodes = items.iter().map(|it| Self::new(it.get_ref(), it.span().start, lines));
                Shape::List(nodes.collect())
            }
            DeValue::Table(table) => {
                let mut entries = Vec::new();
                for (key, value) in table.iter().sorted_by_key(|(key, _)| key.span().start) {
                    let node = Self::new(value.get_ref(), key.span().start, lines);
                    entries.push((key.get_ref().to_string(), node));
                }
                Shape::Table(entries)
            }
        };
        Self { location: lines.location(offset), shape }
    }

    pub fn error(&self, problem: impl Display) -> anyhow::Error {
        usage!("{}: {problem}", self.location)
    }

    /// The error for a name that is not in `known`. It suggests the nearest known name.
    pub fn unknown<'a>(&self, key: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
        let nearest = known
            .min_by_key(|name| strsim::damerau_levenshtein(name, &key.to_lowercase()))
            .unwrap_or_default();
        self.error(format!("{key} is unknown here; the nearest name is {nearest}"))
    }

    pub fn is_table(&self) -> bool {
        matches!(self.shape, Shape::Table(_))
    }

    pub fn entries(&self) -> Result<&[(String, Node)]> {
        if let Shape::Table(entries) = &self.shape {
            Ok(entries)
        } else {
            Err(self.error("expected a table, such as { name = \"value\" }"))
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Shape::Table(entries) = &self.shape else { return None };
        entries.iter().find(|(name, _)| name == key).map(|(_, node)| node)
    }

    /// The entries of the table under this key. Empty if the key is missing.
    pub fn entries_under(&self, key: &str) -> Result<&[(String, Node)]> {
        match self.get(key) {
            Some(table) => table.entries(),
            None => Ok(&[]),
        }
    }

    /// A list's items. Any other value counts as a list with one item.
    pub fn items(&self) -> &[Node] {
        if let Shape::List(items) = &self.shape { items } else { std::slice::from_ref(self) }
    }

    pub fn text(&self) -> Result<String> {
        match &self.shape {
            Shape::Scalar(Value::String(text)) => Ok(text.clone()),
            Shape::Scalar(other) => Ok(other.to_string()),
            _ => Err(self.error("expected a single value, not a list or a table")),
        }
    }

    /// The text of each item.
    pub fn texts(&self) -> Result<Vec<String>> {
        self.items().iter().map(Self::text).collect()
    }

    pub fn json(&self) -> Value {
        match &self.shape {
            Shape::Scalar(value) => value.clone(),
            Shape::List(items) => items.iter().map(Self::json).collect(),
            Shape::Table(entries) => {
                entries.iter().map(|(key, node)| (key.clone(), node.json())).collect()
            }
        }
    }
}

impl<'a> LineIndex<'a> {
    fn new(file_name: &'a str, text: &str) -> Self {
        let line_ends = text.match_indices('\n').map(|(offset, _)| offset).collect();
        Self { file_name, line_ends }
    }

    /// The number of lines that end before the offset.
    fn lines_before(&self, offset: usize) -> usize {
        self.line_ends.partition_point(|&end| end < offset)
    }

    fn location(&self, offset: usize) -> String {
        format!("{}, line {}", self.file_name, self.lines_before(offset) + 1)
    }
}

fn in_decimal(integer: &DeInteger) -> String {
    match i128::from_str_radix(integer.as_str(), integer.radix()) {
        Ok(whole) => whole.to_string(),
        Err(_) => integer.to_string(),
    }
}

/// Parses a number. A number that JSON cannot represent, such as `inf`, stays a string.
fn number(text: String) -> Value {
    serde_json::from_str(text.trim_start_matches('+')).unwrap_or(Value::String(text))
}

/// Advice for a line with invalid TOML. Text that is copied from a web page, a chat or a word processor can
/// look valid when it is not.
fn remedy(line: &str) -> &'static str {
    if line.trim_start().starts_with("```") {
        "remove the Markdown fence"
    } else if line.contains(|c: char| c.is_whitespace() && !c.is_ascii()) {
        "replace the line's non-breaking or wide spaces with plain ones"
    } else if line.contains(['“', '”', '‘', '’']) {
        "replace the line's curly quotes with straight ones"
    } else if line.contains('\\') {
        "put text with backslashes, such as a Windows path, in single quotes"
    } else {
        "fix it"
    }
}
