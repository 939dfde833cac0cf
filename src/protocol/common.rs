//! The settings that all requests of a cell share, and the helpers that every API uses to write them.

use super::spec::{Options, Salt, has_an_effect};
use crate::model::field::{Field, Fields};
use crate::model::work::Generation;
use serde_json::{Map, Value};

#[derive(Clone)]
pub struct Common {
    /// The context length: the most tokens in a request and its reply together. None if the server did not
    /// report it.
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

    /// Adds the sampling settings, which have the same names in every API.
    pub fn add_sampling(&self, body: &mut Value) {
        if self.has(Field::Temperature) {
            body["temperature"] = self.generation.temperature.into();
        }
        set(body, "top_p", self.generation.top_p);
        set(body, "top_k", self.generation.top_k);
    }
}

/// Adds the field that separates a request from other requests in the prefix cache. The field has the same
/// name in every API that supports it.
pub fn add_salt(body: &mut Value, salt: &Salt) {
    match salt {
        Salt::Field(salt) => body["cache_salt"] = salt.as_str().into(),
        Salt::NoCache => body["cache_prompt"] = false.into(),
        Salt::None => {}
    }
}

/// Adds the request's settings that have the same name in every API. They override the cell's settings.
pub fn add_untyped(body: &mut Value, options: &Options) {
    let mut untyped = options.rest.clone();
    untyped.retain(|_, value| has_an_effect(value));
    overlay(body, &untyped);
}

/// The reasoning effort that turns thinking on or off.
pub fn effort_for(thinks: bool) -> &'static str {
    if thinks { "medium" } else { "none" }
}

/// Sets a member of an object, unless `value` is None.
pub fn set(object: &mut Value, key: &str, value: Option<impl Into<Value>>) {
    if let Some(value) = value {
        object[key] = value.into();
    }
}

/// Merges `fields` into an object, including nested objects. A null value removes the field.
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
