//! A request ready to send, and the conversation that may follow from it.

use crate::input::row::Followup;
use crate::model::record::Asked;
use crate::protocol::body::{Ask, Prompt, Template};
use bytes::Bytes;
use serde_json::{Map, Value, json};
use std::collections::VecDeque;
use std::sync::Arc;

/// A request and its later turns, before they are given a server's dialect.
pub struct Item {
    pub id: String,
    pub asked: Asked,
    pub ask: Ask,
    pub followups: VecDeque<Followup>,
    /// Whether the reply to a turn with a limit of its own is to reach it.
    pub forces_limits: bool,
}

pub struct Job {
    pub id: String,
    pub body: Bytes,
    pub asked: Asked,
    pub rest: Option<Box<Conversation>>,
}

pub struct Conversation {
    item: Item,
    template: Arc<Template>,
}

/// A request that has no prompt yet.
pub fn ask_with(fields: Map<String, Value>) -> Ask {
    Ask { fields, ..Ask::new(Prompt::Messages(Vec::new())) }
}

impl Item {
    /// Changes to the fields of a turn that has its own.
    pub fn set_fields(&mut self, fields: Map<String, Value>) {
        self.ask.fields = fields;
        self.asked.output_tokens = self.ask.limit();
        self.ask.forced = self.forces_limits && self.ask.limit().is_some();
        self.asked.forced =
            self.ask.forced || self.ask.fields.get("ignore_eos").is_some_and(|flag| flag == true);
    }

    pub fn into_job(mut self, template: &Arc<Template>) -> Job {
        if !self.followups.is_empty() {
            self.asked.turn.get_or_insert(1);
            self.asked.turns.get_or_insert(self.followups.len() as u32 + 1);
        }
        Job {
            id: self
                .asked
                .turn
                .filter(|&turn| turn > 1)
                .map_or_else(|| self.id.clone(), |turn| format!("{}-t{turn}", self.id)),
            body: template.body(&self.ask),
            asked: self.asked.clone(),
            rest: (!self.followups.is_empty())
                .then(|| Box::new(Conversation { item: self, template: template.clone() })),
        }
    }
}

impl Conversation {
    /// The next turn, carrying what the server really replied.
    pub fn after(mut self, reply: &str) -> Job {
        let item = &mut self.item;
        if let Some(turn) = item.followups.pop_front() {
            if let Prompt::Messages(messages) = &mut item.ask.prompt {
                messages.push(json!({ "role": "assistant", "content": reply }));
                messages.extend(turn.messages);
            }
            if let Some(fields) = turn.fields {
                item.set_fields(fields);
            }
        }
        item.asked = Asked {
            turn: item.asked.turn.map(|turn| turn + 1),
            input_tokens: None,
            ..item.asked.clone()
        };
        self.item.into_job(&self.template)
    }
}
