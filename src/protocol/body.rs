//! Request bodies.

use super::Api;
use super::dialect::{Field, Fields};
use bytes::Bytes;
use serde_json::{Map, Value, json};

/// What all the requests of a cell share.
#[derive(Clone)]
pub struct Template {
    pub api: Api,
    pub model: String,
    pub stream: bool,
    /// The optional fields that may be sent.
    pub fields: Fields,
    /// The user's own fields, which win over ours. Null removes a field.
    pub extra: Map<String, Value>,
}

/// What one request asks for.
pub struct Ask {
    pub prompt: String,
    pub max_tokens: Option<u32>,
    /// Keep generating past the end of the reply, up to `max_tokens`.
    pub forced: bool,
    /// Requests can share cached prefixes only if their salts are equal.
    pub salt: Option<String>,
}

impl Template {
    /// Whether the cache can be defeated without touching the text.
    pub fn salts_outside_text(&self) -> bool {
        self.fields.contains(&Field::CacheSalt) || self.fields.contains(&Field::CachePrompt)
    }

    pub fn body(&self, ask: Ask) -> Bytes {
        let has = |field| self.fields.contains(&field);
        let room = ask.prompt.len() + ask.prompt.len() / 64 + 512;
        let mut body = json!({ "model": self.model });
        match self.api {
            Api::Chat => {
                body["messages"] = json!([{ "role": "user" }]);
                body["messages"][0]["content"] = ask.prompt.into();
            }
            Api::Completions => body["prompt"] = ask.prompt.into(),
        }
        if let Some(tokens) = ask.max_tokens {
            body[if has(Field::MaxCompletionTokens) {
                "max_completion_tokens"
            } else {
                "max_tokens"
            }] = tokens.into();
        }
        body["stream"] = self.stream.into();
        if self.stream && has(Field::IncludeUsage) {
            body["stream_options"] = json!({ "include_usage": true });
            if has(Field::ContinuousUsageStats) {
                body["stream_options"]["continuous_usage_stats"] = true.into();
            }
        }
        if self.stream && has(Field::TimingsPerToken) {
            body["timings_per_token"] = true.into();
        }
        if ask.forced && has(Field::IgnoreEos) {
            body["ignore_eos"] = true.into();
        }
        match ask.salt {
            Some(salt) if has(Field::CacheSalt) => body["cache_salt"] = salt.into(),
            Some(_) if has(Field::CachePrompt) => body["cache_prompt"] = false.into(),
            _ => {}
        }
        overlay(&mut body, &self.extra);
        let mut bytes = Vec::with_capacity(room);
        serde_json::to_writer(&mut bytes, &body).expect("a JSON value always serialises");
        bytes.into()
    }
}

/// Lays fields over an object, merging the objects within it.
fn overlay(base: &mut Value, fields: &Map<String, Value>) {
    let Some(base) = base.as_object_mut() else { return };
    for (key, value) in fields {
        match (base.get_mut(key), value) {
            (_, Value::Null) => drop(base.shift_remove(key)),
            (Some(inner @ Value::Object(_)), Value::Object(fields)) => overlay(inner, fields),
            _ => drop(base.insert(key.clone(), value.clone())),
        }
    }
}
