//! OpenAI's chat completions.

use super::definition::{Api, Logprobs, MessageFormat};
use super::openai;
use crate::model::field::Field;
use crate::protocol::common::Common;
use crate::protocol::common::set;
use crate::protocol::spec::{Call, Content, Message, Part, RequestSpec, Salt};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

pub static API: Api = Api {
    name: "chat",
    path: "/chat/completions",
    headers: &[],
    message_format: Some(MessageFormat { member: "messages", items }),
    pooling: None,
    takes_seeds: true,
    reserved: openai::RESERVED,
    fields: openai::FIELDS,
    prompt,
    settings,
    logprobs: Some(Logprobs {
        request_fields: |tokens| json!({ "logprobs": true, "top_logprobs": tokens }),
        read: openai::logprobs::read,
    }),
    last_event: None,
    decode: openai::decode,
};

fn prompt(common: &Common, spec: &RequestSpec) -> Value {
    let mut body = json!({});
    body["messages"] = items(common, &spec.salt, &spec.prompt.messages()).into();
    body
}

fn items(common: &Common, salt: &Salt, messages: &[Message]) -> Vec<Value> {
    let mut messages: Vec<Value> = messages.iter().map(message).collect();
    if let Salt::Field(salt) = salt
        && common.has(Field::ImageUuid)
    {
        let parts = messages.iter_mut().filter_map(|json| json.get_mut("content")?.as_array_mut());
        for part in parts.flatten() {
            salt_image(part, salt);
        }
    }
    messages
}

/// vLLM caches an image's encoding under the image's `uuid`. Without a `uuid`, the cache key is only a hash
/// of the image's bytes.
fn salt_image(part: &mut Value, salt: &str) {
    if let Some(url) = part["image_url"]["url"].as_str() {
        part["uuid"] = format!("{salt}-{:016x}", xxh3_64(url.as_bytes())).into();
    }
}

fn settings(common: &Common, spec: &RequestSpec) -> Value {
    let mut body = openai::extensions(common, spec);
    openai::add_generation(&mut body, common, spec);
    body
}

pub fn message(message: &Message) -> Value {
    let mut json = message.rest.clone();
    set(&mut json, "role", message.role.name());
    match &message.content {
        Content::None => {}
        Content::Text(text) => json["content"] = text.as_str().into(),
        Content::Parts(parts) => json["content"] = parts.iter().map(part).collect(),
    }
    if !message.calls.is_empty() {
        json["tool_calls"] = message.calls.iter().map(call).collect();
    }
    set(&mut json, "tool_call_id", message.call_id.as_deref());
    json
}

fn part(part: &Part) -> Value {
    match part {
        Part::Text { text, rest } => {
            let mut json = rest.clone();
            json["type"] = "text".into();
            json["text"] = text.as_str().into();
            json
        }
        Part::Image { url, rest } => {
            let mut json = rest.clone();
            json["type"] = "image_url".into();
            json["image_url"]["url"] = url.as_str().into();
            json
        }
        Part::Other(json) => json.clone(),
    }
}

fn call(call: &Call) -> Value {
    let mut json = call.rest.clone();
    json["id"] = call.id.as_str().into();
    json["function"]["name"] = call.name.as_str().into();
    json["function"]["arguments"] = call.arguments.as_str().into();
    json
}
