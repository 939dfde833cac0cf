//! Finding the fields that make up a row's prompt, and putting them in order.

use super::leftovers::is_media;
use super::names::{self, Name};
use super::{choices, talk};
use crate::input::account::Place;
use crate::input::object::{Field, Object, decoded, label, strings};
use crate::input::rows::plain_name;
use crate::model::text::shorten;
use serde_json::{Value, json};

/// A field's name that is longer than this is more likely a prompt.
const LONGEST_NAME: usize = 60;

/// The heart of a prompt.
pub enum Lead {
    Text(String),
    Ids(Vec<Value>),
    /// Messages or turns.
    Talk(Vec<Value>),
}

pub struct Draft {
    pub lead: Lead,
    /// The plain name of the lead's field.
    pub key: String,
    /// Messages that come before the lead's.
    pub history: Vec<Value>,
    /// The texts on each side of the lead, in the same message.
    pub before: Vec<String>,
    pub after: Vec<String>,
    pub images: Vec<String>,
    /// The fields that it was made of.
    pub names: Vec<(Place, String)>,
    /// The members of those fields that were left out.
    pub withheld: Vec<String>,
}

impl Draft {
    fn new(field: Field) -> Result<Self, String> {
        let names = vec![(Place::Lead, field.name.clone())];
        Ok(Self { key: field.plain.clone(), lead: lead(field)?, names, ..Self::blank() })
    }

    fn blank() -> Self {
        Self {
            lead: Lead::Text(String::new()),
            key: String::new(),
            history: Vec::new(),
            before: Vec::new(),
            after: Vec::new(),
            images: Vec::new(),
            names: Vec::new(),
            withheld: Vec::new(),
        }
    }

    /// The lead alone, for a request in which everything has its place already.
    pub fn of_body(object: &mut Object) -> Result<Self, String> {
        Self::new(take_lead(object)?)
    }

    /// The lead, with the other fields that by their names go with it.
    pub fn guess(object: &mut Object) -> Result<Self, String> {
        let mut draft = Self::new(take_lead(object)?)?;
        // Messages were put together by someone, who may have worked the other fields in.
        let Lead::Text(lead) = &draft.lead else { return Ok(draft) };
        let lead = lead.clone();
        if let Some((name, messages)) = object.take_as(&names::HISTORY, history) {
            draft.history = messages;
            draft.names.push((Place::History, name));
        }
        for name in names::CONTEXT {
            if object.get(&[name]).is_some_and(|field| is_media(&field.value)) {
                continue;
            }
            let Some(mut field) = object.take(&[name]) else { continue };
            draft.withhold_answers(&field.name, &mut field.value);
            let text = prose(&field.value);
            let is_in_lead = strings(&field.value).next().is_some()
                && strings(&field.value).all(|text| lead.contains(text));
            if !is_in_lead && !text.is_empty() {
                draft.before.push(text);
                draft.names.push((Place::Before, field.name));
            }
        }
        if let Some(input) = object.get(&["input"]).map(|input| label(&input.value)) {
            // An input that holds the lead, or the reverse, may be another form of one prompt.
            let overlaps = !lead.is_empty() && (input.contains(&lead) || lead.contains(&input));
            if draft.key == "instruction" || !overlaps {
                draft.take_input(object);
            }
        }
        if let Some(choices) = choices::take(object)
            && !choices.are_in(&lead)
        {
            draft.after.push(choices.text);
            draft.names.extend(choices.names.into_iter().map(|name| (Place::After, name)));
        }
        for name in names::CUE {
            let Some(field) = object.take(&[name]) else { continue };
            if !lead.contains(label(&field.value).trim()) {
                draft.after.push(label(&field.value));
                draft.names.push((Place::After, field.name));
            }
        }
        if let Some((name, urls)) = object.take_as(&names::IMAGE, image_urls) {
            draft.images = urls;
            draft.names.push((Place::After, name));
        }
        Ok(draft)
    }

    /// The one field that `--field` names.
    pub fn named(object: &mut Object, name: &str) -> Result<Self, String> {
        let plain = plain_name(name);
        let Some(field) = object.take(&[&plain]) else {
            return Err(if object.has(&plain) { is_empty(name) } else { no_prompt(object) });
        };
        let mut draft = Self::new(field)?;
        if draft.key == "instruction" && matches!(draft.lead, Lead::Text(_)) {
            draft.take_input(object);
        }
        Ok(draft)
    }

    /// Those of the fields that `--field` lists which the row has, in that order.
    pub fn listed(object: &mut Object, names: &[&str]) -> Result<Self, String> {
        let mut draft = Self::blank();
        for name in names {
            let Some(mut field) = object.take(&[&plain_name(name)]) else { continue };
            draft.names.push((Place::Lead, field.name.clone()));
            let has_talk = matches!(draft.lead, Lead::Talk(_));
            if let Some(messages) = history(&field) {
                draft.history.extend(messages);
            } else if let Some(urls) = image_urls(&field) {
                draft.images.extend(urls);
            } else if !has_talk && is_talk(&field) {
                draft.key = field.plain.clone();
                draft.lead = lead(field)?;
            } else {
                let text = choices::of_list(&field).unwrap_or_else(|| {
                    draft.withhold_answers(&field.name, &mut field.value);
                    prose(&field.value)
                });
                let side = if has_talk { &mut draft.after } else { &mut draft.before };
                side.push(text);
            }
        }
        if draft.names.is_empty() {
            return Err(no_prompt(object));
        }
        Ok(draft)
    }

    /// Takes the answers out of a field's value, at any depth.
    fn withhold_answers(&mut self, field: &str, value: &mut Value) {
        match value {
            Value::Array(items) => {
                items.iter_mut().for_each(|item| self.withhold_answers(field, item));
            }
            Value::Object(members) => members.retain(|key, member| {
                if Name::new(key).gives_answer_away() {
                    self.withheld.push(format!("{field}.{key}"));
                    return false;
                }
                self.withhold_answers(field, member);
                true
            }),
            _ => {}
        }
    }

    /// In Alpaca's format an instruction may come with an input.
    fn take_input(&mut self, object: &mut Object) {
        if let Some(input) = object.take(&["input"]) {
            self.after.push(label(&input.value));
            self.names.push((Place::After, input.name));
        }
    }

    /// All of its text, in no particular form.
    pub fn text(&self) -> String {
        let mut texts: Vec<&str> = self.history.iter().flat_map(strings).collect();
        match &self.lead {
            Lead::Text(text) => texts.push(text),
            Lead::Talk(items) => texts.extend(items.iter().flat_map(strings)),
            Lead::Ids(_) => {}
        }
        texts.extend(self.before.iter().chain(&self.after).map(String::as_str));
        texts.join("\n")
    }

    /// Puts the other texts, and the images, into the content of a user's message.
    pub fn surround(&self, content: Value) -> Value {
        let text_part = |text: &String| json!({ "type": "text", "text": text });
        let mut parts: Vec<Value> = match content {
            Value::Array(own) => {
                let before = self.before.iter().map(text_part);
                before.chain(own).chain(self.after.iter().map(text_part)).collect()
            }
            Value::String(own) => {
                let texts = self.before.iter().chain([&own]).chain(&self.after);
                let texts: Vec<&str> =
                    texts.map(String::as_str).filter(|text| !text.is_empty()).collect();
                let text = texts.join("\n\n");
                if self.images.is_empty() {
                    return text.into();
                }
                vec![text_part(&text)]
            }
            other => return other,
        };
        let image_part = |url| json!({ "type": "image_url", "image_url": { "url": url } });
        parts.extend(self.images.iter().map(image_part));
        parts.into()
    }
}

fn is_empty(name: &str) -> String {
    format!("{name} is empty; fill it in or remove the row")
}

fn no_prompt(object: &Object) -> String {
    let names: Vec<&str> = object.fields.iter().map(|field| field.name.as_str()).collect();
    let are_data = names.iter().any(|name| name.ends_with('?') || name.len() > LONGEST_NAME);
    let remedy = if are_data {
        "if those are a table's first row, add a header above it"
    } else {
        "name the right one with --field, or several as in --field context,question"
    };
    format!("no prompt was found among its fields ({}); {remedy}", shorten(&names.join(", "), 200))
}

fn take_lead(object: &mut Object) -> Result<Field, String> {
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
                    super::as_flag(&[first, second])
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

fn is_talk(field: &Field) -> bool {
    field.is_named(&names::TALK) || holds_messages(&decoded(&field.value))
}

fn lead(field: Field) -> Result<Lead, String> {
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
            let texts = pieces.iter().map(|piece| prose(piece.get("contents").unwrap_or(piece)));
            Ok(Lead::Text(texts.collect::<Vec<_>>().join("\n\n")))
        }
        Value::Array(parts) if talk::are_parts(&parts) => {
            Ok(Lead::Talk(vec![super::user(parts.into())]))
        }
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

/// Earlier messages, or LLaMA-Factory's pairs of a question and its reply.
fn history(field: &Field) -> Option<Vec<Value>> {
    if !field.is_named(&names::HISTORY) {
        return None;
    }
    let mut messages = Vec::new();
    for item in decoded(&field.value).as_array()? {
        match item.as_array().map(Vec::as_slice) {
            Some([asked @ Value::String(_), replied @ Value::String(_)]) => {
                messages.push(super::user(asked.clone()));
                messages.push(json!({ "role": "assistant", "content": replied }));
            }
            _ => messages.push(talk::message(item)?),
        }
    }
    Some(messages)
}

/// Only images that a server can get. A file that a row names is never opened.
fn image_urls(field: &Field) -> Option<Vec<String>> {
    if !field.is_named(&names::IMAGE) {
        return None;
    }
    let is_url = |url: &str| ["http://", "https://", "data:"].iter().any(|to| url.starts_with(to));
    let urls: Vec<String> = strings(&decoded(&field.value)).map(str::to_owned).collect();
    (!urls.is_empty() && urls.iter().all(|url| is_url(url))).then_some(urls)
}

/// Any value as text: a list's items as paragraphs, and an object's members as named lines.
fn prose(value: &Value) -> String {
    match value {
        Value::Null => String::new(),
        Value::Array(items) => items.iter().map(prose).collect::<Vec<_>>().join("\n\n"),
        Value::Object(members) => {
            let shown = members.iter().filter(|(_, member)| !member.is_null());
            let lines = shown.map(|(key, member)| format!("{key}: {}", prose(member)));
            lines.collect::<Vec<_>>().join("\n")
        }
        _ => label(value),
    }
}
