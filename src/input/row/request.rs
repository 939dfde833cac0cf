//! The request that a row stands for, in chat's format.

use crate::input::fields::Labels;
use crate::model::time::Nanos;
use crate::protocol::spec::{Batch, says_something};
use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value, json};

#[derive(Default)]
pub struct Row {
    pub labels: Labels,
    pub prompt: RowPrompt,
    pub followups: Vec<Followup>,
    pub fields: Map<String, Value>,
}

/// Rows are held in chat's format, which most data sets are written in. `typed` makes asks of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum RowPrompt {
    /// In a conversation, the user's one message.
    Text(String),
    Ids(Vec<u32>),
    Messages(Vec<Value>),
    Batch(Batch),
}

/// A later turn, sent after the reply to the one before.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Followup {
    pub messages: Vec<Value>,
    /// All the fields of its request, where the turns' differ.
    pub fields: Option<Map<String, Value>>,
    /// The pause before it, if the file gives one.
    pub pause: Option<Nanos>,
}

impl Default for RowPrompt {
    fn default() -> Self {
        Self::Text(String::new())
    }
}

impl Row {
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
    pub fn all_fields(&self) -> impl Iterator<Item = &Map<String, Value>> {
        std::iter::once(&self.fields).chain(self.followups.iter().flat_map(|turn| &turn.fields))
    }

    pub fn has_format(&self) -> bool {
        self.all_fields().any(|fields| fields.get("response_format").is_some_and(says_something))
    }

    /// What it sends, however its file was saved. Fingerprints, which are saved, hash this.
    pub fn sent(&self) -> serde_json::Result<Vec<u8>> {
        let followups: Vec<Value> = self.followups.iter().map(Followup::sent).collect();
        serde_json::to_vec(&(&self.prompt, followups, &self.fields))
    }

    /// The row as a JSON list of its parts, which takes a tenth of the memory of its values.
    pub fn pack(mut self) -> serde_json::Result<Box<RawValue>> {
        // The usual row, a user's one message, makes the same request as its text.
        if let RowPrompt::Messages(messages) = &self.prompt
            && let [only] = &messages[..]
            && let Some(text) = only["content"].as_str()
            && self.followups.is_empty()
            && *only == user(text.into())
        {
            self.prompt = RowPrompt::Text(text.to_owned());
        }
        to_raw_value(&(self.labels, self.prompt, self.followups, self.fields))
    }

    pub fn unpack(packed: &[u8]) -> Result<Self> {
        let (labels, prompt, followups, fields) =
            serde_json::from_slice(packed).context("a row of the file is nested too deeply")?;
        Ok(Self { labels, prompt, followups, fields })
    }
}

impl Followup {
    /// Its message, or a list of them; or with fields of its own, a `body` as a batch's row has.
    fn sent(&self) -> Value {
        let said = match (&self.fields, &self.messages[..]) {
            (None, [only]) => only.clone(),
            (None, several) => several.into(),
            (Some(fields), messages) => {
                let mut body = fields.clone();
                body.insert("messages".into(), messages.into());
                json!({ "body": body })
            }
        };
        match self.pause {
            Some(pause) => json!({ "pause": pause, "said": said }),
            None => said,
        }
    }
}

pub fn user(content: Value) -> Value {
    let mut message = json!({ "role": "user" });
    message["content"] = content;
    message
}
