//! The settings that all the requests of a cell have in common, and the ways in which every API writes them.

use super::spec::{Options, Salt, says_something};
use crate::model::field::{Field, Fields};
use crate::model::work::Generation;
use serde_json::{Map, Value};

#[derive(Clone)]
pub struct Common {
    /// The most tokens in a request and its reply, if the server told.
    pub context: Option<u64>,
    pub stream: bool,
    /// The optional fields that may be sent.
    pub fields: Fields,
    pub generation: Generation,
}

impl Common {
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
