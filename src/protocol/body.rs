//! Request bodies.

use crate::model::field::{Field, Fields};
use crate::model::work::{Api, Generation};
use bytes::Bytes;
use serde::Serialize;
use serde_json::{Map, Value, json};

/// What all the requests of a cell share.
#[derive(Clone)]
pub struct Template {
    pub api: Api,
    pub model: String,
    pub stream: bool,
    /// The optional fields that may be sent.
    pub fields: Fields,
    /// Generation settings, for requests that have none of their own.
    pub generation: Map<String, Value>,
    /// The user's own fields, which win over all others. Null removes a field.
    pub extra: Map<String, Value>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(untagged)]
pub enum Prompt {
    /// In a chat, the user's one message.
    Text(String),
    Ids(Vec<u32>),
    Messages(Vec<Value>),
}

/// What keeps a request apart from others in the prefix cache, other than its text.
pub enum Salt {
    None,
    Field(String),
    NoCache,
}

/// What one request asks for.
pub struct Ask {
    pub prompt: Prompt,
    /// Its own fields, such as `tools` and `max_tokens`.
    pub fields: Map<String, Value>,
    /// Keep generating past the end of the reply, up to the limit.
    pub forced: bool,
    pub salt: Salt,
    pub seed: Option<u64>,
}

const LIMIT_NAMES: [&str; 2] = ["max_completion_tokens", "max_tokens"];

impl Ask {
    pub fn new(prompt: Prompt) -> Self {
        Self { prompt, fields: Map::new(), forced: false, salt: Salt::None, seed: None }
    }

    pub fn limit(&self) -> Option<u32> {
        LIMIT_NAMES.iter().find_map(|name| self.fields.get(*name)?.as_u64()?.try_into().ok())
    }

    pub fn limited_to(mut self, tokens: u32) -> Self {
        let name = LIMIT_NAMES[usize::from(!self.fields.contains_key(LIMIT_NAMES[0]))];
        self.fields.insert(name.to_owned(), tokens.into());
        // Servers refuse a minimum above the limit.
        self.fields
            .retain(|name, least| name != "min_tokens" || least.as_u64() <= Some(tokens.into()));
        self
    }
}

/// The prompt is written straight from where it lies, since it may be megabytes long.
#[derive(Serialize)]
struct Body<'a> {
    model: &'a str,
    #[serde(flatten)]
    prompt: Payload<'a>,
    #[serde(flatten)]
    rest: Value,
}

#[derive(Serialize)]
#[serde(untagged)]
enum Payload<'a> {
    Single { messages: [Message<'a>; 1] },
    Chat { messages: &'a Prompt },
    Completion { prompt: &'a Prompt },
}

#[derive(Serialize)]
struct Message<'a> {
    role: &'a str,
    content: &'a str,
}

impl Template {
    pub fn body(&self, ask: &Ask) -> Bytes {
        let prompt = match (self.api, &ask.prompt) {
            (Api::Chat, Prompt::Text(content)) => {
                Payload::Single { messages: [Message { role: "user", content }] }
            }
            (Api::Chat, messages) => Payload::Chat { messages },
            (Api::Completions, prompt) => Payload::Completion { prompt },
        };
        let mut bytes = Vec::with_capacity(
            512 + if let Prompt::Text(text) = &ask.prompt { text.len() } else { 0 },
        );
        serde_json::to_writer(
            &mut bytes,
            &Body { model: &self.model, prompt, rest: self.settings(ask) },
        )
        .expect("JSON always serialises");
        bytes.into()
    }

    fn settings(&self, ask: &Ask) -> Value {
        let has = |field| self.fields.contains(&field);
        let mut body = json!({ "stream": self.stream });
        if self.stream && has(Field::IncludeUsage) {
            body["stream_options"] = json!({ "include_usage": true });
            if has(Field::ContinuousUsageStats) {
                body["stream_options"]["continuous_usage_stats"] = true.into();
            }
        }
        if self.stream && has(Field::TimingsPerToken) {
            body["timings_per_token"] = true.into();
        }
        if has(Field::ReturnSpecTokensDetails) {
            body["return_spec_tokens_details"] = true.into();
        }
        if ask.forced && has(Field::IgnoreEos) {
            body["ignore_eos"] = true.into();
        }
        match &ask.salt {
            Salt::Field(salt) => body["cache_salt"] = salt.as_str().into(),
            Salt::NoCache => body["cache_prompt"] = false.into(),
            Salt::None => {}
        }
        if let Some(seed) = ask.seed {
            body["seed"] = seed.into();
        }
        // Completions stop at 16 tokens unless told that there is no limit.
        if self.api == Api::Completions && ask.limit().is_none() {
            body["max_tokens"] = Value::Null;
        }
        overlay(&mut body, &self.generation);
        let unsent = (!has(Field::Temperature)).then(|| ("temperature".to_owned(), Value::Null));
        overlay(&mut body, &unsent.into_iter().collect());
        overlay(&mut body, &ask.fields);
        if let Some(limit) = body
            .as_object_mut()
            .filter(|_| has(Field::MaxCompletionTokens))
            .and_then(|body| body.shift_remove("max_tokens"))
        {
            body["max_completion_tokens"] = limit;
        }
        overlay(&mut body, &self.extra);
        body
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

/// The generation settings, as fields of a request.
pub fn generation_fields(generation: Generation) -> Map<String, Value> {
    let thinking = generation.thinking.map(|on| serde_json::json!({ "enable_thinking": on }));
    let fields = [
        ("temperature", Some(generation.temperature.into())),
        ("top_p", generation.top_p.map(Value::from)),
        ("top_k", generation.top_k.map(Value::from)),
        ("chat_template_kwargs", thinking),
    ];
    fields.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}
