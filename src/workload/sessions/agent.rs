//! One agent of a session, as actions for the engine. Its requests are written one at a time, so
//! that it holds only the context that it has reached.

use super::author::{Author, Text};
use super::opening::USUAL_OUTPUT;
use crate::model::outline::{MAIN, Outline, Step};
use crate::model::record::Asked;
use crate::model::time::Nanos;
use crate::protocol::ask::Ask;
use crate::protocol::template::Template;
use crate::random::Random;
use crate::workload::SEEDS;
use crate::workload::script::Job;
use bytes::Buf;
use std::sync::Arc;

/// A step of an outline, or one that takes up a session in its middle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Cue {
    Step(Step),
    /// Sends this call for one token, to put its prompt into the cache.
    Prime(usize),
    AwaitOthers,
    /// Sends it for the share of its reply that is left.
    Resume {
        call: usize,
        share: f64,
    },
}

pub enum Action {
    Send(Box<Request>),
    Pause(Nanos),
    Launch(Box<Agent>),
    /// Waits for the sub-agent with this chain.
    Join(usize),
    /// Waits until every lane's cache is warm.
    AwaitOthers,
}

pub struct Request {
    pub job: Job,
    pub purpose: Purpose,
    /// Whether it starts with all of the agent's last prompt, whose length the server will have told.
    pub extends_the_last: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Purpose {
    Turn,
    /// These two are never measured.
    Priming,
    Resuming,
}

/// All that a session's agents share.
pub struct Session {
    pub id: String,
    pub outline: Outline,
    pub chains: Vec<Vec<Cue>>,
    pub text: Text,
    /// For each call, the tokens that earlier prompts had. None stands for all of the one before.
    pub reusable: Vec<Option<u32>>,
    /// The part of that which a call has if no earlier one of its session was sent.
    pub common_tokens: u32,
    pub template: Arc<Template>,
    /// What all its requests and their records have.
    pub ask: Ask,
    pub asked: Asked,
    /// Fixes their sampling seeds, if they have any.
    pub seed: Option<u64>,
}

pub struct Agent {
    session: Arc<Session>,
    pub chain: usize,
    next_cue: usize,
    author: Author,
    actions: Vec<Action>,
}

impl Session {
    pub fn start(self) -> Box<Agent> {
        Agent::start(Arc::new(self), MAIN)
    }
}

impl Agent {
    fn start(session: Arc<Session>, chain: usize) -> Box<Self> {
        let author = Author::default();
        let mut agent = Box::new(Self { session, chain, next_cue: 0, author, actions: Vec::new() });
        agent.prepare();
        agent
    }

    /// What it does up to and including its next request. Empty once it has ended.
    pub fn take_actions(&mut self) -> Vec<Action> {
        std::mem::take(&mut self.actions)
    }

    /// About the memory that it holds.
    pub fn bytes(&self) -> usize {
        let bytes = |action: &Action| match action {
            Action::Send(request) => request.job.body.remaining(),
            Action::Launch(agent) => agent.bytes(),
            _ => 0,
        };
        self.actions.iter().map(bytes).sum()
    }

    /// Works out its next actions, which is too slow for a worker to do.
    pub fn prepare(&mut self) {
        while let Some(&cue) = self.session.chains[self.chain].get(self.next_cue) {
            self.next_cue += 1;
            let action = match cue {
                Cue::Step(Step::Pause(time)) => Action::Pause(time),
                Cue::Step(Step::Join(chain)) => Action::Join(chain),
                Cue::Step(Step::Launch(chain)) => {
                    Action::Launch(Self::start(self.session.clone(), chain))
                }
                Cue::AwaitOthers => Action::AwaitOthers,
                Cue::Step(Step::Call(call)) => return self.send(call, Purpose::Turn, 1.0),
                Cue::Prime(call) => return self.send(call, Purpose::Priming, 0.0),
                Cue::Resume { call, share } => return self.send(call, Purpose::Resuming, share),
            };
            self.actions.push(action);
        }
    }

    /// `share` is the part of the call's reply to ask for.
    fn send(&mut self, number: usize, purpose: Purpose, share: f64) {
        let session = &*self.session;
        let call = session.outline.calls[number];
        let whole =
            if purpose == Purpose::Turn { call.output } else { call.output.or(Some(USUAL_OUTPUT)) };
        let limit = whole.map(|tokens| (f64::from(tokens) * share).ceil() as u32);
        let limit = limit.map(|tokens| tokens.max(session.template.least_limit).max(1));
        let mut ask = session.ask.clone();
        ask.options.limit = limit;
        ask.forced &= call.output.is_some();
        ask.seed = session.seed.map(|seed| Random::new(seed, "seed", number as u64).below(SEEDS));

        let (reusable_tokens, mark) = match purpose {
            Purpose::Turn => (session.reusable[number], ""),
            Purpose::Priming => (Some(session.common_tokens), "p"),
            Purpose::Resuming => (call.input, "r"),
        };
        let asked = Asked {
            input_tokens: call.input,
            output_tokens: limit,
            forced: ask.wants_full_length(),
            requirements: session.template.requirements(&ask),
            reusable_tokens,
            sub_agent: (call.chain != MAIN).then_some(call.chain as u32),
            turn: Some(call.turn),
            ..session.asked.clone()
        };
        let id = format!("{}-t{}{mark}", agent_id(&session.id, asked.sub_agent), call.turn);
        let body = self.author.body(session, number, ask).into();
        let job = Job { id, body, asked, rest: None, hang_up: None };
        let extends_the_last = reusable_tokens.is_none();
        self.actions.push(Action::Send(Box::new(Request { job, purpose, extends_the_last })));
    }
}

/// A sub-agent has a context of its own, so a router is free to put it elsewhere.
pub fn agent_id(session: &str, sub_agent: Option<u32>) -> String {
    match sub_agent {
        Some(number) => format!("{session}-a{number}"),
        None => session.to_owned(),
    }
}
