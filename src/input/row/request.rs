//! The request that a row describes, in the chat format.

use crate::input::fields::Labels;
use crate::model::time::Nanos;
use crate::protocol::spec::{Batch, has_an_effect};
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

/// A row's prompt, in the chat format that most data sets use. The `typed` module converts it to the request
/// types.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum RowPrompt {
    /// A text prompt. For an API that takes messages, the text is the only user message.
    Text(String),
    Ids(Vec<u32>),
    Messages(Vec<Value>),
    Batch(Batch),
}

/// A later turn of a conversation. It is sent after the reply to the previous turn.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Followup {
    pub messages: Vec<Value>,
    /// All the settings of this turn's request. None if every turn uses the row's settings.
    pub fields: Option<Map<String, Value>>,
    /// The pause before this turn. None if the file gives no pause.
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

    /// The settings of the first request, and of each later request that has its own settings.
    pub fn all_fields(&self) -> impl Iterator<Item = &Map<String, Value>> {
        std::iter::once(&self.fields).chain(self.followups.iter().flat_map(|turn| &turn.fields))
    }

    pub fn has_format(&self) -> bool {
        self.all_fields().any(|fields| fields.get("response_format").is_some_and(has_an_effect))
    }

    /// The content that the row sends, independent of the file's format. Saved fingerprints are hashes of
    /// these bytes, so the bytes must not change.
    pub fn sent(&self) -> serde_json::Result<Vec<u8>> {
        let followups: Vec<Value> = self.followups.iter().map(Followup::sent).collect();
        serde_json::to_vec(&(&self.prompt, followups, &self.fields))
    }

    /// Packs the row into JSON text, which takes a tenth of the memory of the parsed values.
    pub fn pack(mut self) -> serde_json::Result<Box<RawValue>> {
        // Most rows are a single user message. Its text alone gives the same request, and is smaller.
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
    /// The turn as JSON: one message, or a list of messages. A turn with its own settings is a `body`, as in
    /// a batch file.
    fn sent(&self) -> Value {
        let content = match (&self.fields, &self.messages[..]) {
            (None, [only]) => only.clone(),
            (None, several) => several.into(),
            (Some(fields), messages) => {
                let mut body = fields.clone();
                body.insert("messages".into(), messages.into());
                json!({ "body": body })
            }
        };
        match self.pause {
            Some(pause) => json!({ "pause": pause, "said": content }),
            None => content,
        }
    }
}

pub fn user(content: Value) -> Value {
    let mut message = json!({ "role": "user" });
    message["content"] = content;
    message
}
