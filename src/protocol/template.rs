//! The settings that all requests of a cell share, and the encoding of a request's body.

use super::api::Api;
use super::common::{Common, overlay};
use super::encoding::{compact, encode};
use super::requirements;
use super::spec::RequestSpec;
use crate::model::validity::Requirements;
use bytes::Bytes;

use serde_json::{Map, Value, json};
use std::sync::Arc;

#[derive(Clone)]
pub struct Template {
    pub api: &'static Api,
    /// The whole path of the API's endpoint.
    pub path: String,
    pub model: String,
    pub common: Common,
    /// The lowest output limit that the server accepts. Only limits that inferload chooses are raised to this
    /// value.
    pub least_limit: u32,
    /// The length of the server's vectors, if known. `counts_characters` is true if the server counts input
    /// in characters instead of tokens.
    pub dimensions: Option<u32>,
    pub counts_characters: bool,
    /// Whether the server's replies report their input tokens.
    pub counts_input: bool,

    /// The headers of a class in a mix, or of a row. They override the scenario's headers.
    pub headers: Option<Arc<http::HeaderMap>>,
    /// The user's own fields, which override all other fields. A null value removes a field.
    pub extra: Map<String, Value>,
}

impl Template {
    /// A template with every optional field that the API has.
    #[cfg(test)]
    pub fn for_tests(api: &'static Api) -> Self {
        Self {
            api,
            path: api.path.to_owned(),
            model: "m".to_owned(),

            least_limit: 1,
            dimensions: None,
            counts_characters: false,
            counts_input: true,
            common: Common {
                context: None,
                stream: true,
                fields: api.fields.iter().copied().collect(),
                generation: Default::default(),
            },
            headers: None,
            extra: Map::new(),
        }
    }

    pub fn body(&self, spec: &RequestSpec) -> Bytes {
        let mut body = Vec::new();
        encode(&mut body, &self.json(spec));
        compact(body)
    }

    /// What the request requires of its reply. None for an API that generates no text.
    pub fn requirements(&self, spec: &RequestSpec) -> Option<Arc<Requirements>> {
        self.api.pooling.is_none().then(|| Arc::new(requirements::of(&self.settings(spec))))
    }

    fn settings(&self, spec: &RequestSpec) -> Value {
        let mut settings = (self.api.settings)(&self.common, spec);
        overlay(&mut settings, &self.extra);
        settings
    }

    pub fn json(&self, spec: &RequestSpec) -> Value {
        let mut body = Map::from_iter([("model".to_owned(), json!(self.model))]);
        for part in [(self.api.prompt)(&self.common, spec), self.settings(spec)] {
            if let Value::Object(fields) = part {
                body.extend(fields);
            }
        }
        body.into()
    }
}
