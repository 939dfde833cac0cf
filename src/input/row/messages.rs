//! Reading messages in the shapes that data sets use, and grouping the messages into turns.

use super::request::user;
use super::settings::Settings;
use crate::input::account::Remark;
use crate::input::object::Object;
use crate::model::time::Nanos;
use serde_json::{Value, json};

/// The keys that servers read in a message.
const MESSAGE_KEYS: [&str; 8] = [
    "role",
    "content",
    "name",
    "tool_call_id",
    "tool_calls",
    "tools",
    "response_format",
    "cache_control",
];

/// The messages that are added to a conversation before the server is asked for the next reply.
#[derive(Default)]
pub struct Turn {
    pub messages: Vec<Value>,
    /// The settings that apply only to this turn's request.
    pub settings: Settings,
    /// The pause before this turn. None if the file gives no pause.
    pub pause: Option<Nanos>,
}

impl Turn {
    pub fn of(messages: Vec<Value>) -> Self {
        Self { messages, ..Self::default() }
    }

    pub fn has_user(&self) -> bool {
        self.messages.iter().any(|message| message["role"] == "user")
    }

    pub fn append(&mut self, mut other: Turn) {
        self.messages.append(&mut other.messages);
        self.settings.append(&mut other.settings);
        self.pause = other.pause.or(self.pause);
    }
}

/// The chat role for a speaker's name. None for an unknown name.
pub fn role(speaker: &str) -> Option<&'static str> {
    match speaker.trim().to_lowercase().as_str() {
        "user" | "human" | "prompter" => Some("user"),
        "system" => Some("system"),
        "developer" => Some("developer"),
        "assistant" | "gpt" | "chatgpt" | "bing" | "bard" | "bot" | "model" | "ai"
        | "function_call" => Some("assistant"),
        "tool" | "observation" | "function_response" => Some("tool"),
        _ => None,
    }
}

/// Whether the items are the content parts of one message.
pub fn are_parts(items: &[Value]) -> bool {
    const TYPES: [&str; 5] = ["text", "image_url", "input_audio", "audio_url", "video_url"];
    let is_part = |item: &Value| {
        item.get("role").is_none()
            && item["type"].as_str().is_some_and(|kind| TYPES.contains(&kind))
    };
    !items.is_empty() && items.iter().all(is_part)
}

/// Converts an image part from the format of Qwen or Transformers, which no server accepts, to OpenAI's
/// format.
fn convert_image_part(part: &mut Value) {
    let url = ["image", "url", "path"].iter().find_map(|name| part.get(name)?.as_str());
    if let Some(url) = url.filter(|_| part["type"] == "image") {
        *part = json!({ "type": "image_url", "image_url": { "url": url } });
    }
}

/// Converts an item to a chat message. The item is a string, an OpenAI message or a ShareGPT message. None
/// for any other shape.
pub fn message(item: &Value) -> Option<Value> {
    if item.is_string() {
        return Some(user(item.clone()));
    }
    if let Some(speaker) = item["role"].as_str()
        && (item.get("content").is_some() || item.get("tool_calls").is_some())
    {
        let mut message = item.clone();
        message["role"] = role(speaker).unwrap_or(speaker).into();
        let parts = message.get_mut("content").and_then(Value::as_array_mut);
        parts.into_iter().flatten().for_each(convert_image_part);
        return Some(message);
    }
    let speaker = item["from"].as_str()?;
    let content = item["value"].as_str()?;
    Some(json!({ "role": role(speaker).unwrap_or(speaker), "content": content }))
}

/// The members of an item that are not part of its message.
pub fn extras(item: &Value) -> Object {
    let is_message_key =
        |key: &str| MESSAGE_KEYS.contains(&key) || ["from", "value"].contains(&key);
    let members = item.as_object().into_iter().flatten().filter(|(key, _)| !is_message_key(key));
    Object::new(members.map(|(key, member)| (key.clone(), member.clone())).collect())
}

/// Gives alternating user and assistant roles to texts. LIMA's conversations are such lists of texts without
/// roles.
pub fn alternating(texts: &[Value]) -> Vec<Turn> {
    let roles = ["user", "assistant"].into_iter().cycle();
    let messages = roles.zip(texts).map(|(role, text)| json!({ "role": role, "content": text }));
    messages.map(|message| Turn::of(vec![message])).collect()
}

/// Splits a recorded conversation into turns, each ending with a user message. The recorded replies are left
/// out, because the server generates its own replies. Each entry of `items` holds one item of the
/// conversation.
pub fn into_turns(items: Vec<Turn>, remarks: &mut Vec<Remark>) -> Result<Vec<Turn>, String> {
    let mut turns: Vec<Turn> = Vec::new();
    let mut next = Turn::default();
    let mut follows_user = false;
    for item in items {
        let speaker = item.messages.last().and_then(|last| last["role"].as_str());
        let speaker = speaker.unwrap_or_default().to_owned();
        match speaker.as_str() {
            "user" => {
                next.append(item);
                turns.push(std::mem::take(&mut next));
            }
            "system" | "developer" => next.append(item),
            "assistant" if turns.is_empty() => remarks.push(Remark::OpensWithReply),
            "assistant" => {}
            "tool" | "function" => remarks.push(Remark::ToolResults),
            // A reply under the model's own name.
            _ if follows_user => {}
            _ => {
                return Err(format!(
                    "a message is from {speaker:?}; change the role to user, system or assistant"
                ));
            }
        }
        follows_user = speaker == "user";
    }
    if let Some(last) = turns.last_mut() {
        last.append(next);
    }
    Ok(turns)
}
