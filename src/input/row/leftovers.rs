//! Checking whether a field that was not used in the request could belong to the prompt.

use crate::input::names::Name;
use crate::input::object::{Field, Object, label, strings};
use serde_json::Value;

/// A field with at least this many bytes of prose (about a dozen words) is content, and not a label.
const LONG_TEXT: usize = 64;

/// A field with at least this many bytes of numbers and single words is a table of data, and not a set of
/// labels.
const LARGE_DATA: usize = 1024;

/// Ids, hashes and paths have no spaces and are shorter than this many bytes. Encoded content is longer.
const LONGEST_ID: usize = 256;

/// An unused field that may belong to the prompt.
pub enum Ambiguity {
    /// A field holds text that may belong to the prompt. `path` leads from the field to that text.
    Text {
        field: String,
        path: String,
    },
    Media {
        field: String,
    },
}

/// The bytes found so far in a field that are not in the prompt.
#[derive(Default)]
struct UnsentBytes {
    prose: usize,
    data: usize,
}

pub struct Leftovers<'a> {
    pub object: &'a Object,
    /// The words that identify the data set's annotation fields, separated by spaces.
    pub notes: &'a str,
    /// All the text that is in the request. A field that only repeats part of this text can be dropped
    /// safely.
    pub taken: &'a str,
}

impl Leftovers<'_> {
    /// The fields that hold a value which is not in the prompt.
    pub fn unsent(&self) -> impl Iterator<Item = &Field> {
        self.object.fields.iter().filter(|field| self.has_unsent_value(&field.value))
    }

    fn has_unsent_value(&self, value: &Value) -> bool {
        match value {
            Value::Null => false,
            Value::Bool(_) | Value::Number(_) => true,
            Value::String(text) => {
                let is_in_the_prompt = is_text(text) && self.taken.contains(text.trim());
                !is_in_the_prompt && !text.trim().is_empty()
            }
            Value::Array(items) => items.iter().any(|item| self.has_unsent_value(item)),
            Value::Object(members) => members.values().any(|member| self.has_unsent_value(member)),
        }
    }

    pub fn ambiguity(&self) -> Option<Ambiguity> {
        let has_content = |field: &&Field| {
            self.new_text(&field.value).next().is_some() || holds_numbers(&field.value)
        };
        self.unsent().filter(has_content).find_map(|field| {
            let name = Name::new(&field.name);
            if name.has(self.notes) || self.is_transcript(field) {
                return None;
            }
            if name.means_media() || (is_media(&field.value) && !name.means_answer()) {
                return Some(Ambiguity::Media { field: field.name.clone() });
            }
            let path = self.search(&field.name, &field.value, &mut UnsentBytes::default())?;
            Some(Ambiguity::Text { field: field.name.clone(), path })
        })
    }

    fn new_text<'v>(&self, value: &'v Value) -> impl Iterator<Item = &'v str> {
        strings(value).filter(|text| is_text(text) && !self.taken.contains(text.trim()))
    }

    /// Whether the field repeats the whole row with its answer in a training template, as Alpaca's `text`
    /// does.
    fn is_transcript(&self, field: &Field) -> bool {
        if field.plain != "text" {
            return false;
        }
        let Some(text) = field.value.as_str() else { return false };
        let ends_with_answer = self.object.fields.iter().any(|answer| {
            let ends_it = |answer: &str| text.trim_end().ends_with(answer.trim_end());
            answer.is_named(&["output", "response"]) && answer.value.as_str().is_some_and(ends_it)
        });
        ends_with_answer && self.taken.lines().all(|line| text.contains(line.trim()))
    }

    /// The path to the first text that may belong to the prompt. None if there is no such text.
    fn search(&self, key: &str, value: &Value, unsent_bytes: &mut UnsentBytes) -> Option<String> {
        let name = Name::new(key);
        let is_shorter = || strings(value).map(str::len).sum::<usize>() < self.taken.len();
        if name.means_answer() || (name.means_summary() && is_shorter()) {
            return None;
        }
        if name.means_derived() && !is_long(value) {
            return None;
        }
        if name.means_prompt() && (self.new_text(value).next().is_some() || holds_numbers(value)) {
            return Some(key.to_owned());
        }
        if value.is_number() && !self.taken.contains(key) {
            unsent_bytes.data += key.len();
        }
        let within = self.search_within(value, unsent_bytes)?;
        Some(format!("{key}{within}"))
    }

    /// Like `search`, but returns only the part of the path below `value`. The path is empty if `value` is
    /// itself the text.
    fn search_within(&self, value: &Value, unsent_bytes: &mut UnsentBytes) -> Option<String> {
        match value {
            Value::Array(items) => {
                for item in items {
                    if let Some(path) = self.search_within(item, unsent_bytes) {
                        return Some(path);
                    }
                }
            }
            Value::Object(members) => {
                for (key, member) in members {
                    if let Some(path) = self.search(key, member, unsent_bytes) {
                        return Some(format!(".{path}"));
                    }
                }
            }
            Value::String(_) | Value::Number(_) => {
                let text = label(value);
                if self.taken.contains(text.trim()) {
                    return None;
                }
                unsent_bytes.add(&text);
                if unsent_bytes.is_more_than_labels() {
                    return Some(String::new());
                }
            }
            Value::Null | Value::Bool(_) => {}
        }
        None
    }
}

impl UnsentBytes {
    fn add(&mut self, text: &str) {
        if is_text(text) {
            self.prose += prose_bytes(text);
        }
        if !is_links(text) {
            self.data += text.len() + 1;
        }
    }

    fn is_more_than_labels(&self) -> bool {
        self.prose >= LONG_TEXT || self.data >= LARGE_DATA
    }
}

fn is_text(text: &str) -> bool {
    let text = text.trim();
    !text.is_empty() && text.parse::<f64>().is_err()
}

fn is_links(text: &str) -> bool {
    text.split_whitespace().all(|word| word.starts_with("http"))
}

fn prose_bytes(text: &str) -> usize {
    let is_token = text.is_ascii() && !text.trim().contains(char::is_whitespace);
    if is_links(text) || (is_token && text.len() < LONGEST_ID) { 0 } else { text.len() }
}

pub fn is_long(value: &Value) -> bool {
    strings(value).map(prose_bytes).sum::<usize>() >= LONG_TEXT
}

/// Whether the value has one of the shapes in which Hugging Face stores audio and images.
pub fn is_media(value: &Value) -> bool {
    match value {
        Value::Array(items) => items.iter().any(is_media),
        Value::Object(members) => {
            let has = |key| members.contains_key(key);
            (has("array") && has("sampling_rate")) || (has("bytes") && has("path"))
        }
        _ => false,
    }
}

fn holds_numbers(value: &Value) -> bool {
    let is_or_holds = |inner: &Value| inner.is_number() || holds_numbers(inner);
    match value {
        Value::Array(items) => items.iter().any(is_or_holds),
        Value::Object(members) => members.values().any(is_or_holds),
        _ => false,
    }
}
