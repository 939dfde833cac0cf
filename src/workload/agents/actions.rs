//! The actions of one agent of a session, written a request at a time.

use super::author::Author;
use super::opening::{Cue, USUAL_OUTPUT};
use super::plan::Plan;
use crate::model::outline::{MAIN, Step};
use crate::model::record::Asked;
use crate::protocol::ask::Ask;
use crate::random::Random;
use crate::workload::generator::SEEDS;
use crate::workload::session::{Action, Body, Purpose, Request, Session, routing_id};
use std::sync::Arc;

struct Actions {
    plan: Arc<Plan>,
    chain: usize,
    next_cue: usize,
    author: Author,
}

/// The session of the agent with this chain.
pub fn session(plan: Arc<Plan>, chain: usize) -> Session {
    let mut later = Actions { plan, chain, next_cue: 0, author: Author::default() };
    Session { actions: later.next().unwrap_or_default(), later: Some(Box::new(later)) }
}

/// A call without its prompt. `share` is the part of its reply to ask for.
pub fn call(plan: &Plan, number: usize, purpose: Purpose, share: f64) -> (Ask, Asked) {
    let call = plan.outline.calls[number];
    let own = call.output.or_else(|| plan.text.limit(number));
    let whole = if purpose == Purpose::Turn { own } else { own.or(Some(USUAL_OUTPUT)) };
    let limit = whole.map(|tokens| (f64::from(tokens) * share).ceil() as u32);
    let limit = limit.map(|tokens| tokens.max(plan.template.least_limit).max(1));
    let mut ask = plan.ask.clone();
    ask.options.limit = limit;
    ask.forced &= call.output.is_some();
    ask.seed = plan.seed.map(|seed| Random::new(seed, "seed", number as u64).below(SEEDS));
    let input_tokens = call.input.map(|text| text + plan.image_tokens);
    let asked = Asked {
        input_tokens,
        output_tokens: limit,
        forced: ask.wants_full_length(),
        requirements: plan.template.requirements(&ask),
        reusable_tokens: match purpose {
            Purpose::Turn => plan.reusable[number],
            Purpose::Priming => Some(plan.common_tokens),
            Purpose::Resuming => input_tokens,
        },
        sub_agent: (call.chain != MAIN).then_some(call.chain as u32),
        turn: Some(call.turn),
        ..plan.asked.clone()
    };
    (ask, asked)
}

impl Iterator for Actions {
    type Item = Vec<Action>;

    fn next(&mut self) -> Option<Vec<Action>> {
        let mut actions = Vec::new();
        while !matches!(actions.last(), Some(Action::Send(_)))
            && let Some(&cue) = self.plan.chains[self.chain].get(self.next_cue)
        {
            self.next_cue += 1;
            actions.push(match cue {
                Cue::Step(Step::Pause(time)) => Action::Pause(time),
                Cue::Step(Step::Join(chain)) => Action::Join(chain),
                Cue::Step(Step::Launch(chain)) => {
                    Action::Launch(chain, session(self.plan.clone(), chain))
                }
                Cue::AwaitOthers => Action::AwaitOthers,
                Cue::Step(Step::Call(call)) => self.send(call, Purpose::Turn, 1.0),
                Cue::Prime(call) => self.send(call, Purpose::Priming, 0.0),
                Cue::Resume { call, share } => self.send(call, Purpose::Resuming, share),
            });
        }
        (!actions.is_empty()).then_some(actions)
    }
}

impl Actions {
    fn send(&mut self, number: usize, purpose: Purpose, share: f64) -> Action {
        let plan = &*self.plan;
        let (ask, mut asked) = call(plan, number, purpose, share);
        let mark = match purpose {
            Purpose::Turn => "",
            Purpose::Priming => "p",
            Purpose::Resuming => "r",
        };
        let id = format!(
            "{}-t{}{mark}",
            routing_id(&plan.id, asked.sub_agent),
            plan.outline.calls[number].turn
        );
        let body = self.author.body(plan, number, ask, purpose);
        if matches!(body, Body::AfterReply(..)) {
            // The server's replies may not have the planned lengths once they are text.
            asked.input_tokens = None;
        }
        Action::Send(Box::new(Request {
            hang_up: plan.cancellation.and_then(|it| it.of_request(&asked)),
            purpose,
            extends_previous: asked.reusable_tokens.is_none(),
            ..Request::new(id, body, asked, &plan.template)
        }))
    }
}
