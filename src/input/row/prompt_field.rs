//! The prompt field, which is the main part of a row's prompt: finding the field and reading its value.

use super::messages;
use super::request::user;
use crate::input::fields::Fields;
use crate::input::formats::is_usually;
use crate::input::mapping::Role;
use crate::input::object::{Field, decoded, label, strings};
use crate::input::unknown;
use itertools::Itertools;
use serde_json::Value;

pub const PROMPT_ROLES: [Role; 3] = [Role::Turns, Role::Messages, Role::Prompt];

pub enum PromptField {
    Text(String),
    Ids(Vec<Value>),
    /// Messages or turns.
    Messages(Vec<Value>),
}

/// Removes the prompt field from a row. A field that was mapped as messages or turns gets that role as its
/// plain name, because the plain name decides how the field is read.
pub fn take_prompt_field(row: &mut Fields) -> Result<Field, String> {
    for role in &PROMPT_ROLES {
        if row.get(role).is_some_and(|field| !field.value.is_object())
            && let Some(mut field) = row.take(role)
        {
            if *role == Role::Turns || (*role == Role::Messages && row.is_given(role)) {
                field.plain = role.name().to_owned();
            }
            return Ok(field);
        }
    }
    let blank = PROMPT_ROLES
        .iter()
        .rev()
        .filter(|role| row.get(role).is_none())
        .find_map(|role| row.name_of(role));
    let has_context = row
        .get(&Role::Context)
        .is_some_and(|field| strings(&field.value).any(|text| !text.trim().is_empty()));
    match blank {
        // LongBench's summarisation tasks have a context and no question.
        Some(name) if has_context => Ok(Field::new(name, Value::Null)),
        Some(name) => Err(format!("{name} is empty; fill it in or remove the row")),
        None => Err(unknown::no_prompt(&row.rest)),
    }
}

/// Whether a value is a list of messages, or a list of turns that are each a list of messages.
fn holds_messages(value: &Value) -> bool {
    let first = if value[0].is_array() { &value[0][0] } else { &value[0] };
    first["role"].is_string() || first["from"].is_string()
}

pub fn is_conversation(field: &Field) -> bool {
    is_usually(&Role::Messages, &field.plain) || holds_messages(&decoded(&field.value))
}

pub fn prompt_field(field: Field) -> Result<PromptField, String> {
    if field.is_blank() {
        return Ok(PromptField::Text(String::new()));
    }
    let names_messages = is_usually(&Role::Messages, &field.plain);
    let Field { name, plain, value } = field;
    match value {
        Value::String(text) => prompt_field_in_text(&name, text, names_messages),
        Value::Array(ids) if ids.first().is_some_and(Value::is_u64) => Ok(PromptField::Ids(ids)),
        // AIPerf splits one message into pieces. Each piece is a text, or an object with `name` and
        // `contents`.
        Value::Array(pieces) if plain == "texts" && !pieces.is_empty() => {
            let mut texts =
                pieces.iter().map(|piece| prose(piece.get("contents").unwrap_or(piece)));
            Ok(PromptField::Text(texts.join("\n\n")))
        }
        Value::Array(parts) if messages::are_parts(&parts) => {
            Ok(PromptField::Messages(vec![user(parts.into())]))
        }
        Value::Array(items) => Ok(PromptField::Messages(items)),
        _ => Err(format!(
            "{name} is neither text nor a list of messages; name the prompt's field with --field"
        )),
    }
}

/// Reads a prompt field that is a string. A table cell may hold a list of messages as JSON text.
fn prompt_field_in_text(
    name: &str,
    text: String,
    names_messages: bool,
) -> Result<PromptField, String> {
    if !text.starts_with('[') {
        return Ok(PromptField::Text(text));
    }
    let opening = text.trim_start_matches('[');
    let has_broken_messages = match serde_json::from_str::<Value>(&text) {
        Ok(list) if names_messages || holds_messages(&list) => {
            return prompt_field(Field::new(name.to_owned(), list));
        }
        Ok(_) => false,
        Err(_) if names_messages => opening.starts_with(['{', '\'', '"']),
        Err(_) => ["{'role'", "{'content'", "{'from'"].iter().any(|key| opening.starts_with(key)),
    };
    if has_broken_messages {
        return Err(format!(
            "{name} holds a list that is not JSON, perhaps in Python's notation; save the data \
             set as JSONL or Parquet"
        ));
    }
    Ok(PromptField::Text(text))
}

/// Any value as text: a list's items as paragraphs, and an object's members as named lines.
pub fn prose(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Array(items) => items.iter().map(prose).join("\n\n"),
        Value::Object(members) => {
            let shown = members.iter().filter(|(_, member)| !member.is_null());
            let mut lines = shown.map(|(key, member)| format!("{key}: {}", prose(member)));
            lines.join("\n")
        }
        _ => label(value),
    }
}
