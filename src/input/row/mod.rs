//! One row of a data set, in any of the shapes that data sets have, as a request.

mod chat_only;
mod choices;
mod draft;
mod lead;
mod leftovers;
mod lists;
pub mod names;
pub mod pictures;
mod reader;
mod settings;
mod talk;
mod tools;
pub mod typed;
pub mod wrapper;

use super::account::Account;
use super::object::Object;
use super::rows::plain_name;
use crate::model::work::Work;
use crate::protocol::ask::{Batch, says_something};
use itertools::Itertools;
use serde::{Serialize, Serializer};
use serde_json::{Map, Value, json};

pub struct Row {
    /// Its own id, or else its line.
    pub id: String,
    pub category: Option<String>,
    pub prompt: RowPrompt,
    pub followups: Vec<Followup>,
    pub fields: Map<String, Value>,
}

/// Rows are held in chat's format, which most data sets are written in. [`typed`] makes asks of them.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum RowPrompt {
    /// In a conversation, the user's one message.
    Text(String),
    Ids(Vec<u32>),
    Messages(Vec<Value>),
    Batch(Batch),
}

/// A later turn, sent after the reply to the one before.
#[derive(Clone, Debug, PartialEq)]
pub struct Followup {
    pub messages: Vec<Value>,
    /// All the fields of its request, where the turns' differ.
    pub fields: Option<Map<String, Value>>,
}

impl Row {
    /// None for a conversation in which no user speaks; public data sets have some.
    pub fn new(
        line: u64,
        value: Value,
        work: &Work,
        account: &mut Account,
    ) -> Result<Option<Self>, String> {
        reader::Reader::new(work, account).row(line, value)
    }

    /// The text of the first request, without its images.
    pub fn texts(&self) -> impl Iterator<Item = &str> {
        let (text, messages) = match &self.prompt {
            RowPrompt::Text(text) => (Some(text.as_str()), &[][..]),
            RowPrompt::Messages(messages) => (None, &messages[..]),
            RowPrompt::Ids(_) | RowPrompt::Batch(_) => (None, &[][..]),
        };
        let batch = if let RowPrompt::Batch(batch) = &self.prompt { Some(batch) } else { None };
        let listed = batch.into_iter().flat_map(|batch| batch.query.iter().chain(&batch.texts));
        let parts = messages.iter().map(|message| &message["content"]).flat_map(|content| {
            content.as_array().into_iter().flatten().map(|part| &part["text"]).chain([content])
        });
        text.into_iter().chain(parts.filter_map(Value::as_str)).chain(listed.map(String::as_str))
    }

    /// The fields of its first request, and of each later one that has its own.
    fn all_fields(&self) -> impl Iterator<Item = &Map<String, Value>> {
        std::iter::once(&self.fields).chain(self.followups.iter().flat_map(|turn| &turn.fields))
    }

    pub fn has_format(&self) -> bool {
        self.all_fields().any(|fields| fields.get("response_format").is_some_and(says_something))
    }

    /// What it sends, however its file was saved. Fingerprints, which are saved, hash this.
    pub fn sent(&self) -> serde_json::Result<Vec<u8>> {
        serde_json::to_vec(&(&self.prompt, &self.followups, &self.fields))
    }
}

impl Followup {
    /// The reverse of its serialised form.
    pub fn read(mut item: Value) -> Result<Self, String> {
        const SHAPES: &str = "a followup needs role and content; mend or remove the row";
        if let Some(Value::Object(body)) = item.get_mut("body").map(Value::take) {
            let mut body = Object::new(body);
            let messages = body.take_as(&["messages"], |field| field.value.as_array().cloned());
            let (_, messages) = messages.ok_or(SHAPES)?;
            return Ok(Self { messages, fields: Some(settings::of_body(body.fields)?) });
        }
        let items = item.as_array().map_or(std::slice::from_ref(&item), Vec::as_slice);
        let messages: Option<Vec<Value>> = items.iter().map(talk::message).collect();
        Ok(Self { messages: messages.ok_or(SHAPES)?, fields: None })
    }
}

/// Its message, or a list of them; or with fields of its own, a `body` as a batch's row has.
impl Serialize for Followup {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match (&self.fields, &self.messages[..]) {
            (None, [only]) => only.serialize(serializer),
            (None, several) => several.serialize(serializer),
            (Some(fields), messages) => {
                let mut body = fields.clone();
                body.insert("messages".into(), messages.into());
                json!({ "body": body }).serialize(serializer)
            }
        }
    }
}

pub fn user(content: Value) -> Value {
    let mut message = json!({ "role": "user" });
    message["content"] = content;
    message
}

/// The names in `--field`.
fn field_names(field: &str) -> Vec<&str> {
    field.split(',').map(str::trim).filter(|name| !name.is_empty()).collect()
}

/// Names as a value for `--field`, ready to paste into a shell.
fn as_flag(names: &[&String]) -> String {
    let is_safe = |letter: char| letter.is_alphanumeric() || "_-.".contains(letter);
    // Names are matched without their punctuation, so it can be replaced.
    names.iter().map(|name| name.replace(|letter| !is_safe(letter), "_")).join(",")
}

pub fn is_prompt_name(plain: &str, work: &Work) -> bool {
    match work.field() {
        Some(field) => {
            let mut names = field_names(field).into_iter().chain([field]);
            names.any(|name| plain_name(name) == plain)
        }
        None => names::LEAD.iter().any(|names| names.contains(&plain)),
    }
}

#[cfg(test)]
mod tests;
