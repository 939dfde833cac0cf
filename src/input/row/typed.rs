//! Converting a row's JSON, in the chat format, to the request types.
//!
//! Each member that is understood is moved out and replaced with null. Other members, such as an audio part
//! or a tool of an unknown type, stay in the JSON. The chat API sends them unchanged.

use super::request::RowPrompt;
use crate::protocol::spec::{
    Call, Content, Format, Message, Options, Part, Prompt, Role, Stop, Tool, ToolChoice,
};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Map, Value, json};

pub fn prompt(prompt: RowPrompt) -> Prompt {
    match prompt {
        RowPrompt::Text(text) => Prompt::Text(text),
        RowPrompt::Ids(ids) => Prompt::Ids(ids),
        RowPrompt::Batch(batch) => Prompt::Batch(batch),
        RowPrompt::Messages(all) => Prompt::Messages(messages(all)),
    }
}

pub fn messages(all: Vec<Value>) -> Vec<Message> {
    all.into_iter().map(message).collect()
}

pub fn options(fields: Map<String, Value>) -> Options {
    let mut json = Value::Object(fields);
    let has_newer_name = json.get("max_completion_tokens").is_some();
    let limit = if has_newer_name { "/max_completion_tokens" } else { "/max_tokens" };
    Options {
        limit: take(&mut json, limit),
        min_tokens: take(&mut json, "/min_tokens"),
        ignore_eos: take(&mut json, "/ignore_eos"),
        tools: take_all(&mut json, "/tools", tool),
        tool_choice: take_with(&mut json, "/tool_choice", tool_choice),
        parallel_calls: take(&mut json, "/parallel_tool_calls"),
        stop: take_with(&mut json, "/stop", stop),
        format: take_with(&mut json, "/response_format", format),
        effort: take(&mut json, "/reasoning_effort"),
        rest: json.as_object_mut().map(std::mem::take).unwrap_or_default(),
    }
}

/// Moves out the member at a JSON pointer, if `read` understands it.
fn take_with<T>(
    json: &mut Value,
    pointer: &str,
    read: impl FnOnce(&Value) -> Option<T>,
) -> Option<T> {
    let member = json.pointer_mut(pointer)?;
    let typed = read(member)?;
    *member = Value::Null;
    Some(typed)
}

fn take<T: DeserializeOwned>(json: &mut Value, pointer: &str) -> Option<T> {
    take_with(json, pointer, |member| T::deserialize(member).ok())
}

/// Moves out a list, if it has items and every one of them is understood.
fn take_all<T>(json: &mut Value, pointer: &str, read: fn(Value) -> Option<T>) -> Vec<T> {
    let read_all = |list: &Value| match list.as_array()?.as_slice() {
        [] => None,
        items => items.iter().cloned().map(read).collect(),
    };
    take_with(json, pointer, read_all).unwrap_or_default()
}

pub fn message(mut json: Value) -> Message {
    let role = take_with(&mut json, "/role", |name| {
        Role::NAMED.into_iter().find(|role| role.name() == name.as_str())
    });
    let content = if let Some(text) = take(&mut json, "/content") {
        Content::Text(text)
    } else if let Some(parts) = take::<Vec<Value>>(&mut json, "/content") {
        Content::Parts(parts.into_iter().map(part).collect())
    } else {
        Content::None
    };
    Message {
        role: role.unwrap_or(Role::Other),
        content,
        calls: take_all(&mut json, "/tool_calls", call),
        call_id: take(&mut json, "/tool_call_id"),
        rest: json,
    }
}

fn part(mut json: Value) -> Part {
    if json["type"] == "text"
        && let Some(text) = take(&mut json, "/text")
    {
        Part::Text { text, rest: json }
    } else if json["type"] == "image_url"
        && let Some(url) = take(&mut json, "/image_url/url")
    {
        Part::Image { url, rest: json }
    } else {
        Part::Other(json)
    }
}

fn call(mut json: Value) -> Option<Call> {
    Some(Call {
        id: take(&mut json, "/id")?,
        name: take(&mut json, "/function/name")?,
        arguments: take(&mut json, "/function/arguments")?,
        rest: json,
    })
}

fn tool(mut json: Value) -> Option<Tool> {
    Some(Tool {
        name: take(&mut json, "/function/name")?,
        description: take(&mut json, "/function/description"),
        parameters: take_with(&mut json, "/function/parameters", object),
        strict: take(&mut json, "/function/strict"),
        rest: json,
    })
}

fn object(json: &Value) -> Option<Value> {
    json.is_object().then(|| json.clone())
}

fn tool_choice(json: &Value) -> Option<ToolChoice> {
    match json.as_str() {
        Some("auto") => Some(ToolChoice::Auto),
        Some("none") => Some(ToolChoice::None),
        Some("required") => Some(ToolChoice::Required),
        _ => {
            let mut rest = json.clone();
            let name = take(&mut rest, "/function/name")?;
            Some(ToolChoice::Named { name, rest })
        }
    }
}

fn stop(json: &Value) -> Option<Stop> {
    match json {
        Value::String(text) => Some(Stop::One(text.clone())),
        _ => Vec::deserialize(json).ok().map(Stop::Several),
    }
}

fn format(json: &Value) -> Option<Format> {
    if *json == json!({ "type": "json_object" }) {
        return Some(Format::AnyObject);
    }
    let mut rest = json.clone();
    Some(Format::Schema {
        schema: take_with(&mut rest, "/json_schema/schema", object)?,
        name: take(&mut rest, "/json_schema/name"),
        strict: take(&mut rest, "/json_schema/strict"),
        rest,
    })
}
