//! A TOML document in which every value knows its line.

use crate::error::usage;
use anyhow::Result;
use serde_json::Value;
use std::rc::Rc;
use toml::de::{DeTable, DeValue};

#[derive(Clone)]
pub struct Node {
    /// The file and line, for messages.
    place: Rc<str>,
    pub content: Content,
}

#[derive(Clone)]
pub enum Content {
    Scalar(Value),
    List(Vec<Node>),
    /// In the order written.
    Table(Vec<(String, Node)>),
}

impl Node {
    pub fn parse(name: &str, text: &str) -> Result<Self> {
        let ends: Vec<usize> = text.match_indices('\n').map(|(offset, _)| offset).collect();
        let place = |offset: usize| {
            Rc::from(format!("{name}, line {}", ends.partition_point(|&end| end < offset) + 1))
        };
        let table = DeTable::parse(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = text.lines().nth(ends.partition_point(|&end| end < offset));
            usage!(
                "{}: this is not valid TOML ({}); {}",
                place(offset),
                error.message().trim(),
                remedy(line.unwrap_or_default())
            )
        })?;
        Ok(Self::new(&DeValue::Table(table.into_inner()), 0, &place))
    }

    fn new(value: &DeValue, offset: usize, place: &dyn Fn(usize) -> Rc<str>) -> Self {
        let number = |text: String| {
            Content::Scalar(
                serde_json::from_str(text.trim_start_matches('+')).unwrap_or(Value::String(text)),
            )
        };
        let content = match value {
            DeValue::String(text) => Content::Scalar(text.to_string().into()),
            DeValue::Integer(integer) => number(
                i128::from_str_radix(integer.as_str(), integer.radix())
                    .map_or_else(|_| integer.to_string(), |whole| whole.to_string()),
            ),
            DeValue::Float(float) => number(float.as_str().to_owned()),
            DeValue::Boolean(flag) => Content::Scalar((*flag).into()),
            DeValue::Datetime(time) => Content::Scalar(time.to_string().into()),
            DeValue::Array(items) => Content::List(
                items
                    .iter()
                    .map(|item| Self::new(item.get_ref(), item.span().start, place))
                    .collect(),
            ),
            DeValue::Table(table) => {
                let mut entries: Vec<_> = table.iter().collect();
                entries.sort_by_key(|(key, _)| key.span().start);
                Content::Table(
                    entries
                        .into_iter()
                        .map(|(key, value)| {
                            (
                                key.get_ref().to_string(),
                                Self::new(value.get_ref(), key.span().start, place),
                            )
                        })
                        .collect(),
                )
            }
        };
        Self { place: place(offset), content }
    }

    pub fn error(&self, problem: impl std::fmt::Display) -> anyhow::Error {
        usage!("{}: {problem}", self.place)
    }

    pub fn unknown<'a>(&self, key: &str, known: impl Iterator<Item = &'a str>) -> anyhow::Error {
        let nearest = known
            .min_by_key(|name| strsim::damerau_levenshtein(name, &key.to_lowercase()))
            .unwrap_or_default();
        self.error(format!("{key} is unknown here; the nearest name is {nearest}"))
    }

    pub fn entries(&self) -> Result<&[(String, Node)]> {
        if let Content::Table(entries) = &self.content {
            Ok(entries)
        } else {
            Err(self.error("a table belongs here, such as { name = \"value\" }"))
        }
    }

    pub fn get(&self, key: &str) -> Option<&Node> {
        let Content::Table(entries) = &self.content else { return None };
        entries.iter().find(|entry| entry.0 == key).map(|entry| &entry.1)
    }

    /// A list's items; anything else is a list of one.
    pub fn items(&self) -> &[Node] {
        if let Content::List(items) = &self.content { items } else { std::slice::from_ref(self) }
    }

    pub fn text(&self) -> Result<String> {
        match &self.content {
            Content::Scalar(Value::String(text)) => Ok(text.clone()),
            Content::Scalar(other) => Ok(other.to_string()),
            _ => Err(self.error("a single value belongs here, not a list or a table")),
        }
    }

    pub fn json(&self) -> Value {
        match &self.content {
            Content::Scalar(value) => value.clone(),
            Content::List(items) => items.iter().map(Self::json).collect(),
            Content::Table(entries) => {
                entries.iter().map(|(key, node)| (key.clone(), node.json())).collect()
            }
        }
    }
}

/// What is copied from a web page, a chat or a word processor can look right, and not be.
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
        "mend it"
    }
}
