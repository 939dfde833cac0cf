//! The fields that were not taken into a request: could one of them belong to the prompt?

use super::names::{self, Name, Records};
use crate::input::object::{Field, Object, strings};
use serde_json::Value;

/// From this many bytes of prose, about a dozen words, a field is more than a label.
const LONG_TEXT: usize = 64;

/// Ids, hashes and paths have no spaces, and are shorter than this. Encoded content is not.
const LONGEST_ID: usize = 256;

pub enum Doubt {
    /// `path` leads from the field to the text within it.
    Text {
        field: String,
        path: String,
    },
    Media {
        field: String,
    },
}

fn is_text(text: &str) -> bool {
    let text = text.trim();
    !text.is_empty() && text.parse::<f64>().is_err()
}

fn prose_bytes(text: &str) -> usize {
    let is_token = text.is_ascii() && !text.trim().contains(char::is_whitespace);
    let is_links = text.split_whitespace().all(|word| word.starts_with("http"));
    if is_links || (is_token && text.len() < LONGEST_ID) { 0 } else { text.len() }
}

pub fn is_long(value: &Value) -> bool {
    strings(value).map(prose_bytes).sum::<usize>() >= LONG_TEXT
}

pub struct Leftovers<'a> {
    pub object: &'a Object,
    pub records: &'a Records,
    /// All the text that was taken. A field that only repeats some of it loses nothing.
    pub taken: &'a str,
}

impl Leftovers<'_> {
    /// Those with text that is neither sent nor kept in the request's record.
    pub fn unsent(&self) -> impl Iterator<Item = &Field> {
        self.object.fields.iter().filter(|field| {
            let is_recorded = field.is_named(&names::ID) || field.plain == "category";
            !is_recorded && self.new_text(&field.value).next().is_some()
        })
    }

    pub fn doubt(&self) -> Option<Doubt> {
        self.unsent().find_map(|field| {
            let name = Name::new(&field.name);
            if name.is_among(self.records) || self.is_transcript(field) {
                return None;
            }
            if name.means_media() {
                return Some(Doubt::Media { field: field.name.clone() });
            }
            let path = self.search(&field.name, &field.value, &mut 0)?;
            Some(Doubt::Text { field: field.name.clone(), path })
        })
    }

    fn new_text<'v>(&self, value: &'v Value) -> impl Iterator<Item = &'v str> {
        strings(value).filter(|text| is_text(text) && !self.taken.contains(text.trim()))
    }

    /// Alpaca's `text` is the whole row again, with its answer, in a template for training.
    fn is_transcript(&self, field: &Field) -> bool {
        let Some(text) = field.value.as_str().filter(|_| field.plain == "text") else {
            return false;
        };
        let ends_with_answer = self.object.fields.iter().any(|answer| {
            let ends_it = |answer: &str| text.trim_end().ends_with(answer.trim_end());
            answer.is_named(&["output", "response"]) && answer.value.as_str().is_some_and(ends_it)
        });
        ends_with_answer && self.taken.lines().all(|line| text.contains(line.trim()))
    }

    /// The path to the first text that may be the prompt's. `bytes` adds up the prose so far.
    fn search(&self, key: &str, value: &Value, bytes: &mut usize) -> Option<String> {
        let name = Name::new(key);
        let is_shorter = || strings(value).map(str::len).sum::<usize>() < self.taken.len();
        if name.means_answer() || (name.means_summary() && is_shorter()) {
            return None;
        }
        if name.means_prompt() && self.new_text(value).next().is_some() {
            return Some(key.to_owned());
        }
        let within = self.search_within(value, bytes)?;
        Some(format!("{key}{within}"))
    }

    fn search_within(&self, value: &Value, bytes: &mut usize) -> Option<String> {
        match value {
            Value::Array(items) => items.iter().find_map(|item| self.search_within(item, bytes)),
            Value::Object(members) => members
                .iter()
                .find_map(|(key, member)| Some(format!(".{}", self.search(key, member, bytes)?))),
            _ => {
                *bytes += self.new_text(value).map(prose_bytes).sum::<usize>();
                (*bytes >= LONG_TEXT).then(String::new)
            }
        }
    }
}
