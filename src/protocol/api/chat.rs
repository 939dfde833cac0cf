//! OpenAI's chat completions.

use super::{Api, openai};
use crate::protocol::ask::{Ask, Call, Content, Message, Part, Prompt};
use crate::protocol::template::{Template, set};
use serde_json::{Value, json};

pub static API: Api = Api {
    name: "chat",
    path: "/chat/completions",
    headers: &[],
    converses: true,
    takes_seeds: true,
    reserved: openai::RESERVED,
    fields: openai::FIELDS,
    prompt,
    settings,
    last_event: None,
    decode: openai::decode,
};

fn prompt(prompt: &Prompt) -> Value {
    let mut body = json!({});
    body["messages"] = prompt.messages().iter().map(message).collect();
    body
}

fn settings(template: &Template, ask: &Ask) -> Value {
    let mut body = openai::extensions(template, ask);
    openai::add_generation(&mut body, template, ask);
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
    set(&mut json, "tool_call_id", message.answers.as_deref());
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
