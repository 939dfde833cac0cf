//! What one simulated user does: a request, and any later turns of its conversation.

use super::hang_ups::HangUp;
use super::sessions::agent::Agent;
use crate::model::record::Asked;
use crate::model::time::Nanos;
use crate::model::validity::Requirements;
use crate::protocol::ask::{Ask, Message, Options, Role, Salt};
use crate::protocol::history::{Envelope, History, Said};
use crate::protocol::template::Template;
use crate::transport::Payload;
use bytes::Buf;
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
    /// A conversation has none.
    pub hang_up: Option<HangUp>,
}

pub struct Turn {
    /// From the end of the reply before.
    pub pause: Nanos,
    /// They follow that reply.
    pub messages: Vec<Message>,
    /// None keeps those of the turn before.
    pub options: Option<Options>,
}

/// What takes up a slot.
pub enum Task {
    Request(Box<Job>),
    Session(Box<Agent>),
}

/// A request ready to send.
pub struct Job {
    pub id: String,
    pub body: Payload,
    pub asked: Asked,
    pub rest: Option<Box<Conversation>>,
    pub hang_up: Option<HangUp>,
}

/// A script that has turns still to come. All but the server's replies is encoded already, so a
/// worker has next to nothing to do for a turn.
pub struct Conversation {
    id: String,
    /// Of the latest turn.
    asked: Asked,
    history: History,
    later: VecDeque<EncodedTurn>,
    template: Arc<Template>,
}

struct EncodedTurn {
    pause: Nanos,
    said: Said,
    envelope: Envelope,
    output_tokens: Option<u32>,
    forced: bool,
    requirements: Option<Arc<Requirements>>,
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
        self.asked.requirements = template.requirements(&self.ask);
        if self.later.is_empty() {
            let body = template.body(&self.ask).into();
            return Job { id: self.id, body, asked: self.asked, rest: None, hang_up: self.hang_up };
        }
        self.ask.is_reusable = true;
        self.asked.session = Some(self.id.clone());
        self.asked.reusable_tokens.get_or_insert(0);
        self.asked.turn = Some(1);
        self.asked.turns = Some(self.later.len() as u32 + 1);
        let asked = self.asked.clone();
        let history = History::new(template, &self.ask);
        let later = self.encode_later(template, history.envelope());
        let template = template.clone();
        Box::new(Conversation { id: self.id, asked, history, later, template }).into_job()
    }

    fn encode_later(
        &mut self,
        template: &Template,
        mut envelope: Envelope,
    ) -> VecDeque<EncodedTurn> {
        let mut encoded = VecDeque::with_capacity(self.later.len());
        while let Some(turn) = self.later.pop_front() {
            if let Some(options) = turn.options {
                self.set_options(options);
                envelope = envelope.renewed(template, &self.ask);
                self.asked.requirements = template.requirements(&self.ask);
            }
            encoded.push_back(EncodedTurn {
                pause: turn.pause,
                said: Said::new(template, &self.ask.salt, &turn.messages),
                envelope: envelope.clone(),
                output_tokens: self.asked.output_tokens,
                forced: self.asked.forced,
                requirements: self.asked.requirements.clone(),
            });
        }
        encoded
    }
}

impl Task {
    /// About the memory that it holds.
    pub fn bytes(&self) -> usize {
        let Self::Request(job) = self else { return self.first_bytes() };
        let later = job.rest.iter().flat_map(|rest| &rest.later);
        let to_come: usize = later.map(|turn| turn.said.bytes() + turn.envelope.bytes()).sum();
        self.first_bytes() + to_come
    }

    /// The same, without any later turns.
    pub fn first_bytes(&self) -> usize {
        match self {
            Self::Request(job) => job.body.remaining(),
            Self::Session(agent) => agent.bytes(),
        }
    }
}

impl Conversation {
    /// How long the user thinks before the next turn.
    pub fn pause(&self) -> Nanos {
        self.later.front().map_or(0, |turn| turn.pause)
    }

    /// The next turn, carrying what the server really replied to a prompt of so many tokens.
    pub fn after(mut self: Box<Self>, reply: String, input_tokens: Option<u32>) -> Job {
        if let Some(turn) = self.later.pop_front() {
            // A reply has no image to salt.
            let reply = [Message::new(Role::Assistant, reply)];
            let reply = Said::new(&self.template, &Salt::None, &reply);
            self.history.add([reply, turn.said], turn.envelope);
            self.asked.output_tokens = turn.output_tokens;
            self.asked.forced = turn.forced;
            self.asked.requirements = turn.requirements;
        }
        self.asked.turn = self.asked.turn.map(|turn| turn + 1);
        self.asked.input_tokens = None;
        self.asked.reusable_tokens = input_tokens;
        self.into_job()
    }

    fn into_job(self: Box<Self>) -> Job {
        let id = match self.asked.turn {
            Some(turn @ 2..) => format!("{}-t{turn}", self.id),
            _ => self.id.clone(),
        };
        Job {
            id,
            body: self.history.pieces().into(),
            asked: self.asked.clone(),
            hang_up: None,
            rest: (!self.later.is_empty()).then_some(self),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::api;
    use crate::protocol::ask::Prompt;

    fn said(roles: &[Role]) -> Vec<Message> {
        roles.iter().map(|&role| Message::new(role, format!("\"{role:?}\"\n한"))).collect()
    }

    fn script(opening: &[Role]) -> Script {
        let turn = |roles, options| Turn { pause: 0, messages: said(roles), options };
        let later = [
            turn(&[Role::User], None),
            turn(&[Role::Tool, Role::Tool], Some(Options { limit: Some(7), ..Options::default() })),
            turn(&[], None),
            turn(&[Role::System, Role::User], None),
        ];
        let ask = Ask { is_reusable: true, ..Ask::new(Prompt::Messages(said(opening))) };
        Script {
            id: "a".into(),
            asked: Asked::default(),
            ask,
            later: later.into(),
            forces_limits: true,
            hang_up: None,
        }
    }

    #[test]
    fn every_turn_is_byte_for_byte_what_encoding_its_whole_history_gives() {
        let openings = [&[Role::User][..], &[Role::System, Role::User], &[Role::System]];
        let apis = api::ALL.iter().filter(|api| api.converses());
        for (&api, opening) in itertools::iproduct!(apis, openings) {
            let template = Arc::new(Template::for_tests(api));
            let mut job = script(opening).into_job(&template);
            let mut whole = script(opening);
            for reply in ["one", "", " ", "</think>\\", "last"] {
                assert_eq!(job.body.copy_to_bytes(job.body.remaining()), template.body(&whole.ask));
                assert_eq!(job.asked.output_tokens, whole.asked.output_tokens);
                let Some(turn) = whole.later.pop_front() else { break };
                let Prompt::Messages(messages) = &mut whole.ask.prompt else { unreachable!() };
                messages.push(Message::new(Role::Assistant, reply.to_owned()));
                messages.extend(turn.messages);
                if let Some(options) = turn.options {
                    whole.set_options(options);
                }
                job = job.rest.unwrap().after(reply.to_owned(), None);
            }
            assert_eq!((job.id.as_str(), job.rest.is_none()), ("a-t5", true));
        }
    }
}
