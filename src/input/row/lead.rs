//! The lead, which is the heart of a row's prompt: which field it is in, and what that holds.

use super::{as_flag, names, talk, user};
use crate::input::object::{Field, Object, decoded, label, strings};
use crate::model::text::shorten;
use itertools::Itertools;
use serde_json::Value;

/// A field's name that is longer than this is more likely a prompt.
const LONGEST_NAME: usize = 60;

/// A message's list of a row's fields is cut to this length.
const LONGEST_LIST: usize = 200;

pub enum Lead {
    Text(String),
    Ids(Vec<Value>),
    /// Messages or turns.
    Talk(Vec<Value>),
}

pub fn take_lead(object: &mut Object) -> Result<Field, String> {
    let place = find_lead(object)?;
    let field = object.fields.remove(place);
    // As in ARC's own files, where a question is an object with a stem and choices.
    let Value::Object(members) = field.value else { return Ok(field) };
    for mut member in Object::new(members).fields {
        if member.plain == "stem" {
            member.plain = "question".into();
        }
        object.fields.push(member);
    }
    take_lead(object)
}

fn find_lead(object: &Object) -> Result<usize, String> {
    for tier in names::LEAD {
        let named = || object.fields.iter().enumerate().filter(|(_, field)| field.is_named(tier));
        let mut filled = named().filter(|(_, field)| !field.is_blank());
        match (filled.next(), filled.next()) {
            (Some((place, _)), None) => return Ok(place),
            (Some((_, Field { name: first, .. })), Some((_, Field { name: second, .. }))) => {
                return Err(format!(
                    "both {first} and {second} could be the prompt; choose with --field, or send \
                     both with --field {}",
                    as_flag(&[first, second])
                ));
            }
            // A blank talk may just not be this row's kind of prompt.
            _ if tier == names::TALK => {}
            _ => match named().next() {
                // LongBench's summaries have a context and no question.
                Some((place, _)) if has_context(object) => return Ok(place),
                Some((_, blank)) => return Err(is_empty(&blank.name)),
                None => {}
            },
        }
    }
    Err(no_prompt(object))
}

fn has_context(object: &Object) -> bool {
    let context = object.get(&names::CONTEXT);
    context.is_some_and(|field| strings(&field.value).any(|text| !text.trim().is_empty()))
}

/// Whether a value is a list of messages, or of turns that are such lists.
fn holds_messages(value: &Value) -> bool {
    let first = if value[0].is_array() { &value[0][0] } else { &value[0] };
    first["role"].is_string() || first["from"].is_string()
}

pub fn is_talk(field: &Field) -> bool {
    field.is_named(&names::TALK) || holds_messages(&decoded(&field.value))
}

pub fn lead(field: Field) -> Result<Lead, String> {
    if field.is_blank() {
        return Ok(Lead::Text(String::new()));
    }
    let is_talk_name = field.is_named(&names::TALK);
    let Field { name, plain, value } = field;
    match value {
        Value::String(text) => lead_in_text(&name, text, is_talk_name),
        Value::Array(ids) if ids.first().is_some_and(Value::is_u64) => Ok(Lead::Ids(ids)),
        // AIPerf's pieces of one message, each a text or a name with contents.
        Value::Array(pieces) if plain == "texts" && !pieces.is_empty() => {
            let mut texts =
                pieces.iter().map(|piece| prose(piece.get("contents").unwrap_or(piece)));
            Ok(Lead::Text(texts.join("\n\n")))
        }
        Value::Array(parts) if talk::are_parts(&parts) => Ok(Lead::Talk(vec![user(parts.into())])),
        Value::Array(items) => Ok(Lead::Talk(items)),
        _ => Err(format!(
            "{name} is neither text nor a list of messages; name the prompt's field with --field"
        )),
    }
}

/// A table's cell may hold a list of messages as text.
fn lead_in_text(name: &str, text: String, is_talk_name: bool) -> Result<Lead, String> {
    if !text.starts_with('[') {
        return Ok(Lead::Text(text));
    }
    let opening = text.trim_start_matches('[');
    let is_broken_talk = match serde_json::from_str::<Value>(&text) {
        Ok(list) if is_talk_name || holds_messages(&list) => {
            return lead(Field::new(name.to_owned(), list));
        }
        Ok(_) => false,
        Err(_) if is_talk_name => opening.starts_with(['{', '\'', '"']),
        Err(_) => ["{'role'", "{'content'", "{'from'"].iter().any(|key| opening.starts_with(key)),
    };
    if is_broken_talk {
        return Err(format!(
            "{name} holds a list that is not JSON, perhaps in Python's notation; save the data \
             set as JSONL or Parquet"
        ));
    }
    Ok(Lead::Text(text))
}

pub fn is_empty(name: &str) -> String {
    format!("{name} is empty; fill it in or remove the row")
}

pub fn no_prompt(object: &Object) -> String {
    let names: Vec<&str> = object.fields.iter().map(|field| field.name.as_str()).collect();
    let are_data = names.iter().any(|name| name.ends_with('?') || name.len() > LONGEST_NAME);
    let remedy = if are_data {
        "if those are a table's first row, add a header above it"
    } else {
        "name the right one with --field, or several as in --field context,question"
    };
    format!(
        "no prompt was found among its fields ({}); {remedy}",
        shorten(&names.join(", "), LONGEST_LIST)
    )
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
