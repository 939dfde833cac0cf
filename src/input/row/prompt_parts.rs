//! Finding the fields that make up a row's prompt, and putting them in order.

use super::leftovers::is_media;
use super::prompt_field::{PromptField, is_conversation, prompt_field, prose, take_prompt_field};
use super::request::user;
use super::{choices, messages, pictures};
use crate::input::account::Place;
use crate::input::fields::Fields;
use crate::input::formats::is_usually;
use crate::input::mapping::Role;
use crate::input::names::Name;
use crate::input::object::{Field, decoded, label, strings};
use crate::input::unknown;
use serde_json::{Value, json};

/// Marks where an image goes in LLaVA's rows. A server puts in marks of its own.
const PLACEHOLDER: &str = "<image>";

pub struct PromptParts {
    pub prompt_field: PromptField,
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

impl PromptParts {
    fn new(field: Field) -> Result<Self, String> {
        let names = vec![(Place::PromptField, field.name.clone())];
        Ok(Self {
            key: field.plain.clone(),
            prompt_field: prompt_field(field)?,
            names,
            ..Self::blank()
        })
    }

    fn blank() -> Self {
        Self {
            prompt_field: PromptField::Text(String::new()),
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
    pub fn of_body(body: &mut Fields) -> Result<Self, String> {
        Self::new(take_prompt_field(body)?)
    }

    /// The lead, with the other parts of the prompt round it.
    pub fn of(row: &mut Fields) -> Result<Self, String> {
        let is_a_list = row.is_given(&Role::Prompt) && row.paths(&Role::Prompt).len() > 1;
        let mut prompt_parts =
            if is_a_list { Self::listed(row)? } else { Self::new(take_prompt_field(row)?)? };
        if let Some((name, urls)) = row.take_as(&Role::Images, image_urls) {
            prompt_parts.images.extend(urls);
            prompt_parts.names.push((Place::After, name));
        }
        let prompt_field = match &prompt_parts.prompt_field {
            PromptField::Text(prompt_field) => prompt_field.clone(),
            _ if row.has_a_given_prompt() => String::new(),
            // Messages were put together by someone, who may have worked the other fields in.
            _ => return Ok(prompt_parts),
        };
        if let Some((name, messages)) = row.take_as(&Role::History, history) {
            prompt_parts.history.extend(messages);
            prompt_parts.names.push((Place::History, name));
        }
        for mut field in row.take_all(&Role::Context, |field| !is_media(&field.value)) {
            prompt_parts.withhold_answers(&field.name, &mut field.value);
            let is_in_prompt_field = strings(&field.value).next().is_some()
                && strings(&field.value).all(|text| prompt_field.contains(text));
            let text = prose(&field.value);
            if !is_in_prompt_field && !text.is_empty() {
                prompt_parts.before.push(text);
                prompt_parts.names.push((Place::Before, field.name));
            }
        }
        if let Some(input) = prompt_parts.take_input(row, &prompt_field) {
            prompt_parts.add_after(label(&input.value), [input.name]);
        }
        if let Some(choices) = choices::take(row).filter(|choices| !choices.are_in(&prompt_field)) {
            prompt_parts.add_after(choices.text, choices.names);
        }
        for field in row.take_all(&Role::ReplyStart, |_| true) {
            let text = label(&field.value);
            if !prompt_field.contains(text.trim()) {
                prompt_parts.add_after(text, [field.name]);
            }
        }
        Ok(prompt_parts)
    }

    /// Those of the fields that `--field` lists which the row has, in that order.
    fn listed(row: &mut Fields) -> Result<Self, String> {
        let mut prompt_parts = Self::blank();
        for mut field in row.take_all(&Role::Prompt, |_| true) {
            prompt_parts.names.push((Place::PromptField, field.name.clone()));
            let has_messages = matches!(prompt_parts.prompt_field, PromptField::Messages(_));
            let as_usual = |role| Some(&field).filter(|field| is_usually(role, &field.plain));
            if let Some(messages) = as_usual(&Role::History).and_then(history) {
                prompt_parts.history.extend(messages);
            } else if let Some(urls) = as_usual(&Role::Images).and_then(image_urls) {
                prompt_parts.images.extend(urls);
            } else if !has_messages && is_conversation(&field) {
                prompt_parts.key = field.plain.clone();
                prompt_parts.prompt_field = prompt_field(field)?;
            } else {
                let text =
                    as_usual(&Role::Choices).and_then(choices::of_list).unwrap_or_else(|| {
                        prompt_parts.withhold_answers(&field.name, &mut field.value);
                        prose(&field.value)
                    });
                let side =
                    if has_messages { &mut prompt_parts.after } else { &mut prompt_parts.before };
                side.push(text);
            }
        }
        if prompt_parts.names.is_empty() {
            return Err(unknown::no_prompt(&row.rest));
        }
        Ok(prompt_parts)
    }

    fn add_after(&mut self, text: String, names: impl IntoIterator<Item = String>) {
        self.after.push(text);
        self.names.extend(names.into_iter().map(|name| (Place::After, name)));
    }

    /// An instruction keeps its input, as in Alpaca, even where `--field` names only the instruction.
    fn take_input(&self, row: &mut Fields, prompt_field: &str) -> Option<Field> {
        if self.key == "instruction" && !row.is_given(&Role::Input) {
            return row.rest.take(&["input"]);
        }
        // An input that holds the lead, or the reverse, may be another form of one prompt.
        let input = label(&row.get(&Role::Input)?.value);
        let overlaps = !prompt_field.is_empty()
            && (input.contains(prompt_field) || prompt_field.contains(&input));
        if overlaps && !row.is_given(&Role::Input) { None } else { row.take(&Role::Input) }
    }

    /// Takes the answers out of a field's value, at any depth.
    fn withhold_answers(&mut self, field: &str, value: &mut Value) {
        match value {
            Value::Array(items) => {
                for item in items {
                    self.withhold_answers(field, item);
                }
            }
            Value::Object(members) => {
                for (key, mut member) in std::mem::take(members) {
                    if Name::new(&key).gives_answer_away() {
                        self.withheld.push(format!("{field}.{key}"));
                    } else {
                        self.withhold_answers(field, &mut member);
                        members.insert(key, member);
                    }
                }
            }
            _ => {}
        }
    }

    /// All of its text, in no particular form.
    pub fn text(&self) -> String {
        let mut texts: Vec<&str> = self.history.iter().flat_map(strings).collect();
        match &self.prompt_field {
            PromptField::Text(text) => texts.push(text),
            PromptField::Messages(items) => texts.extend(items.iter().flat_map(strings)),
            PromptField::Ids(_) => {}
        }
        texts.extend(self.before.iter().chain(&self.after).map(String::as_str));
        texts.join("\n")
    }

    /// Puts the other texts, and the images, into the content of a user's message.
    pub fn surround(&self, content: Value) -> Value {
        let text_part = |text: &String| json!({ "type": "text", "text": text });
        let mut parts: Vec<Value> = match content {
            Value::Array(mut own) => {
                // TRL's rows mark each image's place with an empty part.
                own.retain(|part| self.images.is_empty() || *part != json!({ "type": "image" }));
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
                vec![text_part(&text.replace(PLACEHOLDER, ""))]
            }
            other => return other,
        };
        let image_part = |url| json!({ "type": "image_url", "image_url": { "url": url } });
        parts.extend(self.images.iter().map(image_part));
        parts.into()
    }
}

/// Earlier messages, or LLaMA-Factory's pairs of a question and its reply.
fn history(field: &Field) -> Option<Vec<Value>> {
    let mut messages = Vec::new();
    for item in decoded(&field.value).as_array()? {
        match item.as_array().map(Vec::as_slice) {
            Some([requested @ Value::String(_), replied @ Value::String(_)]) => {
                messages.push(user(requested.clone()));
                messages.push(json!({ "role": "assistant", "content": replied }));
            }
            _ => messages.push(messages::message(item)?),
        }
    }
    Some(messages)
}

/// Images that a server can get, or the names of files.
fn image_urls(field: &Field) -> Option<Vec<String>> {
    let is_url = |url: &str| ["http://", "https://", "data:"].iter().any(|to| url.starts_with(to));
    let urls: Vec<String> = strings(&decoded(&field.value)).map(str::to_owned).collect();
    (!urls.is_empty() && urls.iter().all(|url| is_url(url) || pictures::is_file(url)))
        .then_some(urls)
}
