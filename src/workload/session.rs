//! A session: the requests of one simulated user, encoded and ready to send, with pauses and optional
//! branches. A single request is a session with one action. The engine runs every session in the same way.

use super::cancellation::CancelPoint;
use crate::model::record::Requested;
use crate::model::time::Nanos;
use crate::protocol::history::{EncodedMessages, Envelope, History};
use crate::protocol::spec::{Message, Role, Salt};
use crate::protocol::template::Template;
use crate::transport::Payload;
use bytes::Buf;
use http::HeaderMap;
use std::sync::Arc;

pub struct Session {
    pub actions: Vec<Action>,
    /// The remaining actions of a long session. They are built one request at a time, so that the session
    /// holds only its current context in memory.
    pub later_actions: Option<LaterActions>,
}

/// Each item holds the actions up to and including the next request. Building an item is too slow for a
/// worker thread.
pub type LaterActions = Box<dyn Iterator<Item = Vec<Action>> + Send>;

pub enum Action {
    Send(Box<Request>),
    /// A pause, measured from the end of the previous reply.
    Pause(Nanos),
    /// Starts the branch with this number, which runs concurrently with the session.
    Launch(usize, Session),
    /// Waits for the branch with this number to end.
    Join(usize),
    /// Waits until the cache is warm for the first session of every slot.
    AwaitOthers,
}

pub struct Request {
    pub id: String,
    pub body: Body,
    /// The headers of its class or its row, which override the scenario's.
    pub headers: Option<Arc<HeaderMap>>,
    pub requested: Requested,
    pub cancel_point: Option<CancelPoint>,
    pub purpose: Purpose,
    /// Whether the prompt starts with the session's whole previous prompt. The server reports the length of
    /// that prompt.
    pub extends_previous: bool,
}

pub enum Body {
    Whole(Payload),
    /// The start of a real history, which later requests extend.
    Opening(History, Arc<Template>),
    /// The real history so far, then the server's latest reply, and then these messages.
    AfterReply(EncodedMessages, Envelope),
}

/// Why a request is sent: as an ordinary turn, or to start a session from its middle.
#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Turn,
    /// The request caches the context of a session that begins mid-session. It is never measured.
    Priming,
    /// The request generates the rest of the reply during which a session begins. It is never measured.
    Resuming,
}

/// The real history of a session, which the engine keeps from request to request.
#[derive(Default)]
pub struct RealHistory {
    so_far: Option<(History, Arc<Template>)>,
    latest_reply: String,
}

impl Session {
    pub fn of(request: Request) -> Self {
        Self { actions: vec![Action::Send(Box::new(request))], later_actions: None }
    }

    /// The approximate memory that the session's requests use, in bytes.
    pub fn bytes(&self) -> usize {
        self.actions.iter().map(Action::bytes).sum()
    }

    /// The size of the session's first request, in bytes.
    pub fn first_bytes(&self) -> usize {
        self.actions.iter().map(Action::bytes).find(|&bytes| bytes > 0).unwrap_or(0)
    }
}

impl Action {
    fn bytes(&self) -> usize {
        match self {
            Self::Send(request) => match &request.body {
                Body::Whole(payload) => payload.remaining(),
                Body::Opening(history, _) => history.pieces().iter().map(|piece| piece.len()).sum(),
                Body::AfterReply(messages, envelope) => messages.bytes() + envelope.bytes(),
            },
            Self::Launch(_, branch) => branch.bytes(),
            Self::Pause(_) | Self::Join(_) | Self::AwaitOthers => 0,
        }
    }
}

impl Request {
    pub fn new(id: String, body: Body, requested: Requested, template: &Template) -> Self {
        Self {
            id,
            body,
            headers: template.headers.clone(),
            requested,
            cancel_point: None,
            purpose: Purpose::Turn,
            extends_previous: false,
        }
    }

    pub fn take_body(&mut self) -> Body {
        std::mem::replace(&mut self.body, Body::Whole(Payload::default()))
    }
}

impl RealHistory {
    /// The bytes to send. Only the server's reply is encoded here, so a worker has little to do for a turn.
    pub fn payload(&mut self, body: Body) -> Payload {
        let history = match body {
            Body::Whole(payload) => return payload,
            Body::Opening(history, template) => &self.so_far.insert((history, template)).0,
            Body::AfterReply(messages, envelope) => {
                let (history, template) = self.so_far.as_mut().expect("a history has an opening");
                let reply = [Message::new(Role::Assistant, std::mem::take(&mut self.latest_reply))];
                // A reply has no image to salt.
                history
                    .add([EncodedMessages::new(template, &Salt::None, &reply), messages], envelope);
                history
            }
        };
        history.pieces().into()
    }

    pub fn note_reply(&mut self, reply: &str) {
        if self.so_far.is_some() {
            reply.clone_into(&mut self.latest_reply);
        }
    }
}

/// The session id to send to a router. A branch has its own context, so it gets its own id and may go to
/// another server.
pub fn routing_id(session: &str, branch: Option<u32>) -> String {
    match branch {
        Some(number) => format!("{session}-a{number}"),
        None => session.to_owned(),
    }
}
