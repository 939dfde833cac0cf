//! A script: a request and any later turns, before they are encoded as a session with a real history.

use super::cancellation::Cancellation;
use super::session::{Action, Body, Request, Session};
use crate::model::record::Requested;
use crate::model::time::Nanos;
use crate::protocol::history::{EncodedMessages, History};
use crate::protocol::spec::{Message, Options, RequestSpec};
use crate::protocol::template::Template;
use std::collections::VecDeque;
use std::sync::Arc;

pub struct Script {
    pub id: String,
    pub template: Arc<Template>,

    /// `requested` and `spec` describe the next turn to be encoded.
    pub requested: Requested,
    pub spec: RequestSpec,
    pub later_turns: VecDeque<Turn>,
    /// Whether a turn that has its own token limit is forced to generate that many tokens.
    pub forces_limits: bool,
    pub cancellation: Option<Cancellation>,
}

pub struct Turn {
    /// The pause before this turn, measured from the end of the previous reply.
    pub pause: Nanos,
    /// The messages that follow the previous reply.
    pub messages: Vec<Message>,
    /// The turn's own options. None keeps the options of the previous turn.
    pub options: Option<Options>,
}

impl Script {
    /// Switches to the options of a turn that has its own options.
    pub fn set_options(&mut self, options: Options) {
        self.requested.output_tokens = options.limit;
        self.spec.forced = self.forces_limits && options.limit.is_some();
        self.spec.options = options;
        self.requested.forced = self.spec.wants_full_length();
    }

    pub fn into_session(mut self) -> Session {
        let template = self.template.clone();
        self.requested.requirements = template.requirements(&self.spec);
        if self.later_turns.is_empty() {
            let body = Body::Whole(template.body(&self.spec).into());
            return Session::of(self.request(self.id.clone(), body));
        }
        self.spec.is_reusable = true;
        self.requested.session.get_or_insert_with(|| self.id.clone());
        self.requested.reusable_tokens.get_or_insert(0);
        self.requested.turn = Some(1);
        self.requested.turns = Some(self.later_turns.len() as u32 + 1);
        let history = History::new(&template, &self.spec);
        let mut envelope = history.envelope();
        let mut session =
            Session::of(self.request(self.id.clone(), Body::Opening(history, template.clone())));

        self.requested.input_tokens = None;
        for (turn, number) in std::mem::take(&mut self.later_turns).into_iter().zip(2..) {
            if let Some(options) = turn.options {
                self.set_options(options);
                envelope = envelope.renewed(&template, &self.spec);
                self.requested.requirements = template.requirements(&self.spec);
            }
            self.requested.turn = Some(number);
            let new_messages = EncodedMessages::new(&template, &self.spec.salt, &turn.messages);
            let request = self.request(
                format!("{}-t{number}", self.id),
                Body::AfterReply(new_messages, envelope.clone()),
            );
            let request = Request { extends_previous: true, ..request };
            session.actions.extend([Action::Pause(turn.pause), Action::Send(Box::new(request))]);
        }
        session
    }

    fn request(&self, id: String, body: Body) -> Request {
        let mut request = Request::new(id, body, self.requested.clone(), &self.template);
        request.cancel_point = self.cancellation.and_then(|it| it.of_request(&self.requested));

        request
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::api;
    use crate::protocol::spec::{Prompt, Role};
    use crate::workload::session::RealHistory;
    use bytes::Buf;

    fn messages_from(roles: &[Role]) -> Vec<Message> {
        roles.iter().map(|&role| Message::new(role, format!("\"{role:?}\"\n한"))).collect()
    }

    fn script(opening: &[Role], template: &Arc<Template>) -> Script {
        let turn = |roles, options| Turn { pause: 0, messages: messages_from(roles), options };
        let later_turns = [
            turn(&[Role::User], None),
            turn(&[Role::Tool, Role::Tool], Some(Options { limit: Some(7), ..Options::default() })),
            turn(&[], None),
            turn(&[Role::System, Role::User], None),
        ];
        let spec = RequestSpec {
            is_reusable: true,
            ..RequestSpec::new(Prompt::Messages(messages_from(opening)))
        };
        Script {
            id: "a".into(),
            requested: Requested::default(),
            spec,
            later_turns: later_turns.into(),
            forces_limits: true,
            cancellation: None,
            template: template.clone(),
        }
    }

    #[test]
    fn every_turn_is_byte_for_byte_what_encoding_its_whole_history_gives() {
        let openings = [&[Role::User][..], &[Role::System, Role::User], &[Role::System]];
        let apis = api::ALL.iter().filter(|api| api.has_conversations());
        for (&api, opening) in itertools::iproduct!(apis, openings) {
            let template = Arc::new(Template::for_tests(api));
            let session = script(opening, &template).into_session();
            let mut requests = session.actions.into_iter().filter_map(|action| match action {
                Action::Send(request) => Some(request),
                _ => None,
            });
            let mut history = RealHistory::default();
            let mut whole = script(opening, &template);
            for (reply, id) in ["one", "", " ", "</think>\\", "last"]
                .into_iter()
                .zip(["a", "a-t2", "a-t3", "a-t4", "a-t5"])
            {
                let request = requests.next().unwrap();
                let mut body = history.payload(request.body);
                assert_eq!(body.copy_to_bytes(body.remaining()), template.body(&whole.spec));
                assert_eq!(request.requested.output_tokens, whole.requested.output_tokens);
                assert_eq!(request.id, id);
                let Some(turn) = whole.later_turns.pop_front() else { break };
                let Prompt::Messages(messages) = &mut whole.spec.prompt else { unreachable!() };
                messages.push(Message::new(Role::Assistant, reply.to_owned()));
                messages.extend(turn.messages);
                if let Some(options) = turn.options {
                    whole.set_options(options);
                }
                history.note_reply(reply);
            }
            assert!(requests.next().is_none());
        }
    }
}
