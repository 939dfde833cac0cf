//! What all the requests of a cell share, and the bytes of one of them.

use super::api::Api;
use super::ask::{Ask, Options, Salt, says_something};
use super::requirements;
use crate::model::field::{Field, Fields};
use crate::model::validity::Requirements;
use crate::model::work::Generation;
use bytes::Bytes;
use serde::Serialize;
use serde_json::{Map, Value, json};
use std::sync::Arc;

#[derive(Clone)]
pub struct Template {
    pub api: &'static Api,
    /// The whole path of the API's endpoint.
    pub path: String,
    pub model: String,
    /// The most tokens in a request and its reply, if the server told.
    pub context: Option<u64>,
    /// It refuses a lower limit on a reply. Only limits that inferload chooses are raised to this.
    pub least_limit: u32,
    /// The length of its vectors, and whether it counts their texts in characters.
    pub dimensions: Option<u32>,
    pub counts_characters: bool,
    /// Whether its replies give their input tokens.
    pub counts_input: bool,
    pub stream: bool,
    /// The optional fields that may be sent.
    pub fields: Fields,
    pub generation: Generation,
    /// The headers of a class of a mix, which override the scenario's.
    pub headers: Option<Arc<http::HeaderMap>>,
    /// The user's own fields, which win over all others. Null removes a field.
    pub extra: Map<String, Value>,
}

impl Template {
    /// With every optional field that the API has.
    #[cfg(test)]
    pub fn for_tests(api: &'static Api) -> Self {
        Self {
            api,
            path: api.path.to_owned(),
            model: "m".to_owned(),
            context: None,
            least_limit: 1,
            dimensions: None,
            counts_characters: false,
            counts_input: true,
            stream: true,
            fields: api.fields.iter().copied().collect(),
            generation: Generation::default(),
            headers: None,
            extra: Map::new(),
        }
    }

    pub fn body(&self, ask: &Ask) -> Bytes {
        let mut body = Vec::new();
        encode(&mut body, &self.json(ask));
        snug(&body)
    }

    /// What the request requires of its reply. None under an API that generates no text.
    pub fn requirements(&self, ask: &Ask) -> Option<Arc<Requirements>> {
        self.api.pooling.is_none().then(|| Arc::new(requirements::of(&self.settings(ask))))
    }

    fn settings(&self, ask: &Ask) -> Value {
        let mut settings = (self.api.settings)(self, ask);
        overlay(&mut settings, &self.extra);
        settings
    }

    pub fn json(&self, ask: &Ask) -> Value {
        let mut body = Map::from_iter([("model".to_owned(), json!(self.model))]);
        for part in [(self.api.prompt)(self, ask), self.settings(ask)] {
            if let Value::Object(fields) = part {
                body.extend(fields);
            }
        }
        body.into()
    }

    pub fn has(&self, field: Field) -> bool {
        self.fields.contains(&field)
    }

    /// Adds how tokens are sampled, which every API spells alike.
    pub fn add_sampling(&self, body: &mut Value) {
        if self.has(Field::Temperature) {
            body["temperature"] = self.generation.temperature.into();
        }
        set(body, "top_p", self.generation.top_p);
        set(body, "top_k", self.generation.top_k);
    }
}

pub(super) fn encode(out: &mut Vec<u8>, value: &impl Serialize) {
    serde_json::to_writer(out, value).expect("JSON always serialises");
}

/// A buffer that has grown may be half empty, and hundreds of long bodies are kept at once.
pub(super) fn snug(bytes: &[u8]) -> Bytes {
    Bytes::copy_from_slice(bytes)
}

/// Adds what keeps a request apart in the cache, which every API that has it spells alike.
pub fn add_salt(body: &mut Value, salt: &Salt) {
    match salt {
        Salt::Field(salt) => body["cache_salt"] = salt.as_str().into(),
        Salt::NoCache => body["cache_prompt"] = false.into(),
        Salt::None => {}
    }
}

/// Adds a request's settings that have one name in every API, over any of the cell's.
pub fn add_untyped(body: &mut Value, options: &Options) {
    let mut untyped = options.rest.clone();
    untyped.retain(|_, value| says_something(value));
    overlay(body, &untyped);
}

/// Thinking on or off, as an effort of reasoning.
pub fn effort_for(thinks: bool) -> &'static str {
    if thinks { "medium" } else { "none" }
}

/// Sets a member of an object, if there is a value for it.
pub fn set(object: &mut Value, key: &str, value: Option<impl Into<Value>>) {
    if let Some(value) = value {
        object[key] = value.into();
    }
}

/// Lays fields over an object, merging the objects within it. Null removes a field.
pub fn overlay(base: &mut Value, fields: &Map<String, Value>) {
    let Some(base) = base.as_object_mut() else { return };
    for (key, value) in fields {
        match (base.get_mut(key), value) {
            (_, Value::Null) => {
                base.shift_remove(key);
            }
            (Some(inner @ Value::Object(_)), Value::Object(fields)) => overlay(inner, fields),
            _ => {
                base.insert(key.clone(), value.clone());
            }
        }
    }
}
