//! Finding the fields that make up a row's prompt, and putting them in order.

pub use super::lead::Lead;

use super::lead::{is_empty, is_talk, lead, no_prompt, prose, take_lead};
use super::leftovers::is_media;
use super::names::{self, Name};
use super::{choices, pictures, talk, user};
use crate::input::account::Place;
use crate::input::object::{Field, Object, decoded, label, strings};
use crate::input::rows::plain_name;
use serde_json::{Value, json};

/// Marks where an image goes in LLaVA's rows. A server puts in marks of its own.
const PLACEHOLDER: &str = "<image>";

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
        if let Some((name, urls)) = object.take_as(&names::IMAGE, image_urls) {
            draft.images = urls;
            draft.names.push((Place::After, name));
        }
        // Messages were put together by someone, who may have worked the other fields in.
        let Lead::Text(lead) = &draft.lead else { return Ok(draft) };
        let lead = lead.clone();
        if let Some((name, messages)) = object.take_as(&names::HISTORY, history) {
            draft.history = messages;
            draft.names.push((Place::History, name));
        }
        draft.take_context(object, &lead);
        if let Some(input) = object.get(&["input"]).map(|input| label(&input.value)) {
            // An input that holds the lead, or the reverse, may be another form of one prompt.
            let overlaps = !lead.is_empty() && (input.contains(&lead) || lead.contains(&input));
            if draft.key == "instruction" || !overlaps {
                draft.take_input(object);
            }
        }
        draft.take_choices(object, &lead);
        draft.take_cues(object, &lead);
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
                let text = match choices::of_list(&field) {
                    Some(options) => options,
                    None => {
                        draft.withhold_answers(&field.name, &mut field.value);
                        prose(&field.value)
                    }
                };
                let side = if has_talk { &mut draft.after } else { &mut draft.before };
                side.push(text);
            }
        }
        if draft.names.is_empty() {
            return Err(no_prompt(object));
        }
        Ok(draft)
    }

    /// What the lead is about goes before it, unless the lead quotes all of it.
    fn take_context(&mut self, object: &mut Object, lead: &str) {
        for name in names::CONTEXT {
            if object.get(&[name]).is_some_and(|field| is_media(&field.value)) {
                continue;
            }
            let Some(mut field) = object.take(&[name]) else { continue };
            self.withhold_answers(&field.name, &mut field.value);
            let text = prose(&field.value);
            let is_in_lead = strings(&field.value).next().is_some()
                && strings(&field.value).all(|text| lead.contains(text));
            if !is_in_lead && !text.is_empty() {
                self.before.push(text);
                self.names.push((Place::Before, field.name));
            }
        }
    }

    fn take_choices(&mut self, object: &mut Object, lead: &str) {
        if let Some(choices) = choices::take(object)
            && !choices.are_in(lead)
        {
            self.after.push(choices.text);
            self.names.extend(choices.names.into_iter().map(|name| (Place::After, name)));
        }
    }

    fn take_cues(&mut self, object: &mut Object, lead: &str) {
        for name in names::CUE {
            let Some(field) = object.take(&[name]) else { continue };
            let cue = label(&field.value);
            if !lead.contains(cue.trim()) {
                self.after.push(cue);
                self.names.push((Place::After, field.name));
            }
        }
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
    if !field.is_named(&names::HISTORY) {
        return None;
    }
    let mut messages = Vec::new();
    for item in decoded(&field.value).as_array()? {
        match item.as_array().map(Vec::as_slice) {
            Some([asked @ Value::String(_), replied @ Value::String(_)]) => {
                messages.push(user(asked.clone()));
                messages.push(json!({ "role": "assistant", "content": replied }));
            }
            _ => messages.push(talk::message(item)?),
        }
    }
    Some(messages)
}

/// Images that a server can get, or the names of files.
fn image_urls(field: &Field) -> Option<Vec<String>> {
    if !field.is_named(&names::IMAGE) {
        return None;
    }
    let is_url = |url: &str| ["http://", "https://", "data:"].iter().any(|to| url.starts_with(to));
    let urls: Vec<String> = strings(&decoded(&field.value)).map(str::to_owned).collect();
    (!urls.is_empty() && urls.iter().all(|url| is_url(url) || pictures::is_file(url)))
        .then_some(urls)
}
