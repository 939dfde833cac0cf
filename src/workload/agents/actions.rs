//! The actions of one agent of a session, built one request at a time.

use super::opening::{PlannedAction, USUAL_OUTPUT};
use super::plan::Plan;
use super::request_builder::RequestBuilder;
use crate::model::record::Requested;
use crate::model::session_plan::{MAIN, Step};
use crate::protocol::spec::RequestSpec;
use crate::random::Random;
use crate::workload::generator::SEEDS;
use crate::workload::session::{Action, Body, Purpose, Request, Session, routing_id};
use std::sync::Arc;

struct Actions {
    plan: Arc<Plan>,
    chain: usize,
    next_planned_action: usize,
    request_builder: RequestBuilder,
}

/// The session of the agent that runs this chain of steps.
pub fn session(plan: Arc<Plan>, chain: usize) -> Session {
    let mut later_actions =
        Actions { plan, chain, next_planned_action: 0, request_builder: RequestBuilder::default() };
    Session {
        actions: later_actions.next().unwrap_or_default(),
        later_actions: Some(Box::new(later_actions)),
    }
}

/// The request and the record of a call, without the prompt. `share` is the fraction of the reply to request.
pub fn call(plan: &Plan, number: usize, purpose: Purpose, share: f64) -> (RequestSpec, Requested) {
    let call = plan.session_plan.calls[number];
    let planned_limit = call.output.or_else(|| plan.text.limit(number));
    let full_limit =
        if purpose == Purpose::Turn { planned_limit } else { planned_limit.or(Some(USUAL_OUTPUT)) };
    let limit = full_limit.map(|tokens| (f64::from(tokens) * share).ceil() as u32);
    let limit = limit.map(|tokens| tokens.max(plan.template.least_limit).max(1));
    let mut spec = plan.spec.clone();
    spec.options.limit = limit;
    spec.forced &= call.output.is_some();
    spec.seed = plan.seed.map(|seed| Random::new(seed, "seed", number as u64).below(SEEDS));
    let input_tokens = call.input.map(|text| text + plan.image_tokens);
    let requested = Requested {
        input_tokens,
        output_tokens: limit,
        forced: spec.wants_full_length(),
        requirements: plan.template.requirements(&spec),
        reusable_tokens: match purpose {
            Purpose::Turn => plan.reusable[number],
            Purpose::Priming => Some(plan.common_tokens),
            Purpose::Resuming => input_tokens,
        },
        sub_agent: (call.chain != MAIN).then_some(call.chain as u32),
        turn: Some(call.turn),
        ..plan.requested.clone()
    };
    (spec, requested)
}

impl Iterator for Actions {
    type Item = Vec<Action>;

    fn next(&mut self) -> Option<Vec<Action>> {
        let mut actions = Vec::new();
        while !matches!(actions.last(), Some(Action::Send(_)))
            && let Some(&planned_action) =
                self.plan.chains[self.chain].get(self.next_planned_action)
        {
            self.next_planned_action += 1;
            actions.push(match planned_action {
                PlannedAction::Step(Step::Pause(time)) => Action::Pause(time),
                PlannedAction::Step(Step::Join(chain)) => Action::Join(chain),
                PlannedAction::Step(Step::Launch(chain)) => {
                    Action::Launch(chain, session(self.plan.clone(), chain))
                }
                PlannedAction::AwaitOthers => Action::AwaitOthers,
                PlannedAction::Step(Step::Call(call)) => self.send(call, Purpose::Turn, 1.0),
                PlannedAction::Prime(call) => self.send(call, Purpose::Priming, 0.0),
                PlannedAction::Resume { call, share } => self.send(call, Purpose::Resuming, share),
            });
        }
        (!actions.is_empty()).then_some(actions)
    }
}

impl Actions {
    fn send(&mut self, number: usize, purpose: Purpose, share: f64) -> Action {
        let plan = &*self.plan;
        let (spec, mut requested) = call(plan, number, purpose, share);
        let id_suffix = match purpose {
            Purpose::Turn => "",
            Purpose::Priming => "p",
            Purpose::Resuming => "r",
        };
        let id = format!(
            "{}-t{}{id_suffix}",
            routing_id(&plan.id, requested.sub_agent),
            plan.session_plan.calls[number].turn
        );
        let body = self.request_builder.body(plan, number, spec, purpose);
        if matches!(body, Body::AfterReply(..)) {
            // The input length is unknown, because the server's real replies may not tokenize to the planned
            // lengths.
            requested.input_tokens = None;
        }
        Action::Send(Box::new(Request {
            cancel_point: plan.cancellation.and_then(|it| it.of_request(&requested)),
            purpose,
            extends_previous: requested.reusable_tokens.is_none(),
            ..Request::new(id, body, requested, &plan.template)
        }))
    }
}
