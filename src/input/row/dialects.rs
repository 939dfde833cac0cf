//! Converting a request for Anthropic's Messages API or OpenAI's Responses API to the chat format. Anything
//! that is already in the chat format is left unchanged.

use super::tools;
use serde_json::{Map, Value, json};

pub fn to_chat(body: &mut Map<String, Value>) {
    for list in ["messages", "input"] {
        if let Some(Value::Array(items)) = body.get_mut(list) {
            *items = std::mem::take(items).into_iter().fold(Vec::new(), add_item);
        }
    }
    if let Some(Value::Array(all)) = body.get_mut("tools") {
        *all = std::mem::take(all)
            .into_iter()
            .map(|it| if tools::is_function(&it) { tools::tool(it) } else { it })
            .collect();
    }
    if let Some(choice) = body.get_mut("tool_choice") {
        match (choice["type"].as_str(), choice["name"].as_str()) {
            (_, Some(name)) => {
                *choice = json!({ "type": "function", "function": { "name": name } })
            }
            (Some("any"), None) => *choice = "required".into(),
            (Some(kind @ ("auto" | "none")), None) => *choice = kind.into(),
            _ => {}
        }
    }
    if let Some(stop) = body.shift_remove("stop_sequences") {
        body.insert("stop".into(), stop);
    }
    if let Some(effort) = take_member(body, "reasoning", "effort") {
        body.insert("reasoning_effort".into(), effort);
    }
    if let Some(mut format) = take_member(body, "text", "format") {
        if format["type"] == "json_schema"
            && let Some(members) = format.as_object_mut()
        {
            members.shift_remove("type");
            format = json!({ "type": "json_schema", "json_schema": format });
        }
        body.insert("response_format".into(), format);
    }
}

/// Removes a member from one of the body's objects. Also removes that object if it becomes empty.
fn take_member(body: &mut Map<String, Value>, object: &str, member: &str) -> Option<Value> {
    let members = body.get_mut(object)?.as_object_mut()?;
    let value = members.shift_remove(member)?;
    if members.is_empty() {
        body.shift_remove(object);
    }
    Some(value)
}

fn add_item(mut messages: Vec<Value>, mut item: Value) -> Vec<Value> {
    match item["type"].as_str() {
        Some("function_call") => {
            if messages.last().is_none_or(|last| last["role"] != "assistant") {
                messages.push(json!({ "role": "assistant", "content": "" }));
            }
            let last = messages.len() - 1;
            add_call(
                &mut messages[last],
                call(&item["call_id"], &item["name"], item["arguments"].clone()),
            );
            return messages;
        }
        Some("function_call_output") => item = result(&item["call_id"], &item["output"]),
        Some("message") => item = json!({ "role": item["role"], "content": item["content"] }),
        _ => {}
    }
    let Some(Value::Array(parts)) =
        item.get_mut("content").filter(|content| content.is_array()).map(Value::take)
    else {
        messages.push(item);
        return messages;
    };
    let mut kept = Vec::new();
    let mut has_results = false;
    for original in parts {
        match original["type"].as_str() {
            Some("tool_use") => add_call(
                &mut item,
                call(&original["id"], &original["name"], original["input"].to_string().into()),
            ),
            Some("tool_result") => {
                messages.push(result(&original["tool_use_id"], &original["content"]));
                has_results = true;
            }
            _ => kept.push(part(original)),
        }
    }
    if !has_results || !kept.is_empty() {
        item["content"] =
            if kept.is_empty() && item["tool_calls"].is_array() { "".into() } else { kept.into() };
        messages.push(item);
    }
    messages
}

fn part(original: Value) -> Value {
    let image = |url: &str| json!({ "type": "image_url", "image_url": { "url": url } });
    let source = &original["source"];
    match (original["type"].as_str(), source["media_type"].as_str().zip(source["data"].as_str())) {
        (Some("input_text" | "output_text"), _) => {
            json!({ "type": "text", "text": original["text"] })
        }
        (Some("image"), Some((kind, data))) => image(&format!("data:{kind};base64,{data}")),
        (Some("image" | "input_image"), None)
            if let Some(url) = source["url"].as_str().or(original["image_url"].as_str()) =>
        {
            image(url)
        }
        _ => original,
    }
}

fn call(id: &Value, name: &Value, arguments: Value) -> Value {
    json!({ "id": id, "type": "function", "function": { "name": name, "arguments": arguments } })
}

fn add_call(message: &mut Value, call: Value) {
    match &mut message["tool_calls"] {
        Value::Array(calls) => calls.push(call),
        none => *none = json!([call]),
    }
}

fn result(call_id: &Value, content: &Value) -> Value {
    let content = content
        .as_array()
        .map_or_else(|| content.clone(), |parts| parts.iter().cloned().map(part).collect());
    json!({ "role": "tool", "tool_call_id": call_id, "content": content })
}
