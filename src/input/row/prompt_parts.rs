//! Finding the fields that make up a row's prompt, and putting them in order.

use super::leftovers::is_media;
use super::prompt_field::{PromptField, is_conversation, prompt_field, prose, take_prompt_field};
use super::request::user;
use super::{choices, images, messages};
use crate::input::account::RequestPart;
use crate::input::fields::Fields;
use crate::input::formats::is_usually;
use crate::input::mapping::Role;
use crate::input::names::Name;
use crate::input::object::{Field, decoded, label, strings};
use crate::input::unknown;
use serde_json::{Value, json};

/// LLaVA's rows mark the position of an image with this text. It is removed, because the server inserts its
/// own markers.
const PLACEHOLDER: &str = "<image>";

pub struct PromptParts {
    pub prompt_field: PromptField,
    /// The plain name of the prompt field.
    pub key: String,
    /// The messages that come before the message of the prompt field.
    pub history: Vec<Value>,
    /// The texts that go before and after the prompt field, in the same message.
    pub before: Vec<String>,
    pub after: Vec<String>,
    pub images: Vec<String>,
    /// The names of the fields that the prompt was built from.
    pub names: Vec<(RequestPart, String)>,
    /// The members of those fields that were left out because they reveal the answer.
    pub withheld: Vec<String>,
}

impl PromptParts {
    fn new(field: Field) -> Result<Self, String> {
        let names = vec![(RequestPart::PromptField, field.name.clone())];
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

    /// Takes only the prompt field. This is for a complete request body, which needs no other parts.
    pub fn of_body(body: &mut Fields) -> Result<Self, String> {
        Self::new(take_prompt_field(body)?)
    }

    /// Takes the prompt field and the other parts of the prompt that surround it.
    pub fn of(row: &mut Fields) -> Result<Self, String> {
        let is_a_list = row.is_given(&Role::Prompt) && row.paths(&Role::Prompt).len() > 1;
        let mut prompt =
            if is_a_list { Self::listed(row)? } else { Self::new(take_prompt_field(row)?)? };
        if let Some((name, urls)) = row.take_as(&Role::Images, image_urls) {
            prompt.images.extend(urls);
            prompt.names.push((RequestPart::After, name));
        }
        let main_text = match &prompt.prompt_field {
            PromptField::Text(text) => text.clone(),
            _ if row.has_a_given_prompt() => String::new(),
            // The author of a list of messages may already have included the other fields in it.
            _ => return Ok(prompt),
        };
        if let Some((name, messages)) = row.take_as(&Role::History, history) {
            prompt.history.extend(messages);
            prompt.names.push((RequestPart::History, name));
        }
        for mut field in row.take_all(&Role::Context, |field| !is_media(&field.value)) {
            prompt.withhold_answers(&field.name, &mut field.value);
            let is_in_prompt_field = strings(&field.value).next().is_some()
                && strings(&field.value).all(|text| main_text.contains(text));
            let text = prose(&field.value);
            if !is_in_prompt_field && !text.is_empty() {
                prompt.before.push(text);
                prompt.names.push((RequestPart::Before, field.name));
            }
        }
        if let Some(input) = prompt.take_input(row, &main_text) {
            prompt.add_after(label(&input.value), [input.name]);
        }
        if let Some(choices) = choices::take(row).filter(|choices| !choices.are_in(&main_text)) {
            prompt.add_after(choices.text, choices.names);
        }
        for field in row.take_all(&Role::ReplyStart, |_| true) {
            let text = label(&field.value);
            if !main_text.contains(text.trim()) {
                prompt.add_after(text, [field.name]);
            }
        }
        Ok(prompt)
    }

    /// Builds the prompt from the fields that `--field` lists, in that order. Fields that the row lacks are
    /// skipped.
    fn listed(row: &mut Fields) -> Result<Self, String> {
        let mut prompt = Self::blank();
        for mut field in row.take_all(&Role::Prompt, |_| true) {
            prompt.names.push((RequestPart::PromptField, field.name.clone()));
            let has_messages = matches!(prompt.prompt_field, PromptField::Messages(_));
            let as_usual = |role| Some(&field).filter(|field| is_usually(role, &field.plain));
            if let Some(messages) = as_usual(&Role::History).and_then(history) {
                prompt.history.extend(messages);
            } else if let Some(urls) = as_usual(&Role::Images).and_then(image_urls) {
                prompt.images.extend(urls);
            } else if !has_messages && is_conversation(&field) {
                prompt.key = field.plain.clone();
                prompt.prompt_field = prompt_field(field)?;
            } else {
                let text =
                    as_usual(&Role::Choices).and_then(choices::of_list).unwrap_or_else(|| {
                        prompt.withhold_answers(&field.name, &mut field.value);
                        prose(&field.value)
                    });
                let side = if has_messages { &mut prompt.after } else { &mut prompt.before };
                side.push(text);
            }
        }
        if prompt.names.is_empty() {
            return Err(unknown::no_prompt(&row.rest));
        }
        Ok(prompt)
    }

    fn add_after(&mut self, text: String, names: impl IntoIterator<Item = String>) {
        self.after.push(text);
        self.names.extend(names.into_iter().map(|name| (RequestPart::After, name)));
    }

    /// Takes the input that goes with the prompt field. An `instruction` keeps its `input`, as in Alpaca,
    /// even when `--field` names only the instruction.
    fn take_input(&self, row: &mut Fields, main_text: &str) -> Option<Field> {
        if self.key == "instruction" && !row.is_given(&Role::Input) {
            return row.rest.take(&["input"]);
        }
        // If the input contains the prompt field, or the reverse, they may be two forms of the same prompt.
        let input = label(&row.get(&Role::Input)?.value);
        let overlaps =
            !main_text.is_empty() && (input.contains(main_text) || main_text.contains(&input));
        if overlaps && !row.is_given(&Role::Input) { None } else { row.take(&Role::Input) }
    }

    /// Removes the answers from a field's value, at any depth.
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

    /// All the text of the prompt, for searching. It is not formatted as it is sent.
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

    /// Adds the surrounding texts and the images to the content of a user message.
    pub fn surround(&self, content: Value) -> Value {
        let text_part = |text: &String| json!({ "type": "text", "text": text });
        let mut parts: Vec<Value> = match content {
            Value::Array(mut own) => {
                // TRL's rows mark the position of each image with an empty part.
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

/// Reads earlier messages, or LLaMA-Factory's pairs of a question and its reply. None for any other shape.
fn history(field: &Field) -> Option<Vec<Value>> {
    let mut messages = Vec::new();
    for item in decoded(&field.value).as_array()? {
        match item.as_array().map(Vec::as_slice) {
            Some([question @ Value::String(_), reply @ Value::String(_)]) => {
                messages.push(user(question.clone()));
                messages.push(json!({ "role": "assistant", "content": reply }));
            }
            _ => messages.push(messages::message(item)?),
        }
    }
    Some(messages)
}

/// The field's images, as URLs that the server can fetch or as file names. None if the field holds any other
/// text, or no text.
fn image_urls(field: &Field) -> Option<Vec<String>> {
    let is_url = |url: &str| ["http://", "https://", "data:"].iter().any(|to| url.starts_with(to));
    let urls: Vec<String> = strings(&decoded(&field.value)).map(str::to_owned).collect();
    (!urls.is_empty() && urls.iter().all(|url| is_url(url) || images::is_file(url))).then_some(urls)
}
