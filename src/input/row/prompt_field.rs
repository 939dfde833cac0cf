//! The lead, which is the heart of a row's prompt: which field it is in, and what that holds.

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

/// A field that was mapped as messages or turns is given that role's name, which says how it is read.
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
        // LongBench's summaries have a context and no question.
        Some(name) if has_context => Ok(Field::new(name, Value::Null)),
        Some(name) => Err(format!("{name} is empty; fill it in or remove the row")),
        None => Err(unknown::no_prompt(&row.rest)),
    }
}

/// Whether a value is a list of messages, or of turns that are such lists.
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
        // AIPerf's pieces of one message, each a text or a name with contents.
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

/// A table's cell may hold a list of messages as text.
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
