//! What one simulated user does: a request, and any later turns of its conversation.

use crate::model::record::Asked;
use crate::model::time::Nanos;
use crate::protocol::ask::{Ask, Message, Options, Prompt, Role};
use crate::protocol::template::Template;
use bytes::Bytes;
use std::collections::VecDeque;
use std::sync::Arc;

pub struct Script {
    pub id: String,
    /// Of the turn that is next to be sent.
    pub asked: Asked,
    pub ask: Ask,
    pub later: VecDeque<Turn>,
    /// Whether the reply to a turn with a limit of its own is to reach it.
    pub forces_limits: bool,
}

pub struct Turn {
    /// From the end of the reply before.
    pub pause: Nanos,
    /// They follow that reply.
    pub messages: Vec<Message>,
    /// None keeps those of the turn before.
    pub options: Option<Options>,
}

/// A request ready to send.
pub struct Job {
    pub id: String,
    pub body: Bytes,
    pub asked: Asked,
    pub rest: Option<Box<Conversation>>,
}

/// A script that has turns still to come.
pub struct Conversation {
    script: Script,
    template: Arc<Template>,
}

impl Script {
    /// Changes to the options of a turn that has its own.
    pub fn set_options(&mut self, options: Options) {
        self.asked.output_tokens = options.limit;
        self.ask.forced = self.forces_limits && options.limit.is_some();
        self.ask.options = options;
        self.asked.forced = self.ask.wants_full_length();
    }

    pub fn into_job(mut self, template: &Arc<Template>) -> Job {
        let goes_on = !self.later.is_empty();
        if goes_on {
            self.ask.is_reusable = true;
            self.asked.turn.get_or_insert(1);
            self.asked.turns.get_or_insert(self.later.len() as u32 + 1);
        }
        let id = match self.asked.turn {
            Some(turn @ 2..) => format!("{}-t{turn}", self.id),
            _ => self.id.clone(),
        };
        Job {
            id,
            body: template.body(&self.ask),
            asked: self.asked.clone(),
            rest: goes_on
                .then(|| Box::new(Conversation { script: self, template: template.clone() })),
        }
    }
}

impl Conversation {
    /// How long the user thinks before the next turn.
    pub fn pause(&self) -> Nanos {
        self.script.later.front().map_or(0, |turn| turn.pause)
    }

    /// The next turn, carrying what the server really replied.
    pub fn after(self, reply: String) -> Job {
        let Self { mut script, template } = self;
        if let Some(turn) = script.later.pop_front() {
            if let Prompt::Messages(messages) = &mut script.ask.prompt {
                messages.push(Message::new(Role::Assistant, reply));
                messages.extend(turn.messages);
            }
            if let Some(options) = turn.options {
                script.set_options(options);
            }
        }
        script.asked.turn = script.asked.turn.map(|turn| turn + 1);
        script.asked.input_tokens = None;
        script.into_job(&template)
    }
}
