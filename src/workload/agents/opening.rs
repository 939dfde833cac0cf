//! Choosing where the first sessions of a cell begin. They begin at the points where a snapshot of a busy
//! server would find them. Deep turns and long pauses are chosen in proportion to the time that sessions
//! spend in them.

use super::shape::Spread;
use crate::model::session_plan::{MAIN, SessionPlan, Step};
use crate::model::time::{MILLISECOND, Nanos};
use crate::random::Random;
use std::ops::Range;

/// The assumed time per output token, because the server's speed is not known yet. It affects only how many
/// sessions begin during a reply, and not how deep the sessions are.
const TOKEN_TIME: Nanos = 20 * MILLISECOND;

/// The assumed length of a reply that has no token limit.
pub const USUAL_OUTPUT: u32 = 200;

/// A step of a session plan, or an action that is needed to begin mid-session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PlannedAction {
    Step(Step),
    /// Sends this call with one output token, to put its prompt into the cache.
    Prime(usize),
    AwaitOthers,
    /// Sends the call, and requests only the remaining `share` of its reply.
    Resume {
        call: usize,
        share: f64,
    },
}

/// A point in time within one of the candidate sessions.
#[derive(Clone, Copy)]
pub struct Start {
    pub session: usize,
    pub at: Nanos,
}

/// The estimated start and end of each step of each chain.
struct Timeline(Vec<Vec<Range<Nanos>>>);

/// The interval from the start of one call of a session's main agent to the start of its next call.
struct CallInterval {
    session: usize,
    depth: u32,
    during: Range<Nanos>,
}

impl Timeline {
    fn new(session_plan: &SessionPlan) -> Self {
        let mut timeline = Self(vec![Vec::new(); session_plan.chains.len()]);
        timeline.add(session_plan, MAIN, 0);
        timeline
    }

    fn add(&mut self, session_plan: &SessionPlan, chain: usize, mut now: Nanos) {
        for &step in &session_plan.chains[chain] {
            let start = now;
            match step {
                Step::Call(call) => {
                    let tokens = session_plan.calls[call].output.unwrap_or(USUAL_OUTPUT);
                    now += TOKEN_TIME * Nanos::from(tokens.max(1));
                }
                Step::Pause(time) => now += time,
                Step::Launch(other) => self.add(session_plan, other, now),
                Step::Join(other) => now = now.max(self.0[other].last().map_or(0, |last| last.end)),
            }
            self.0[chain].push(start..now);
        }
    }
}

/// A starting point for each session slot. Empty if no session has a second call. The intervals of all the
/// sessions are sorted by depth, and sampled at equal steps of time, so that even a few slots are
/// representative.
pub fn starts(sessions: impl Iterator<Item = SessionPlan>, slots: u32, seed: u64) -> Vec<Start> {
    let mut all = Vec::new();
    for (session, session_plan) in sessions.enumerate() {
        all.extend(intervals(session, &session_plan));
    }
    all.sort_by_key(|interval| interval.depth);
    let length = |interval: &CallInterval| (interval.during.end - interval.during.start) as f64;
    let step = all.iter().map(length).sum::<f64>() / f64::from(slots);
    let within = Spread::new(seed, "opening", 0);
    let mut starts = Vec::new();
    let mut elapsed = 0.0;
    for interval in &all {
        elapsed += length(interval);
        while (starts.len() as f64 + 0.5) * step < elapsed {
            let after = within.at(starts.len() as u64) * length(interval);
            starts.push(Start {
                session: interval.session,
                at: interval.during.start + after as Nanos,
            });
        }
    }
    Random::new(seed, "order of opening", 0).shuffle(&mut starts);
    starts
}

fn intervals(session: usize, session_plan: &SessionPlan) -> Vec<CallInterval> {
    let timeline = Timeline::new(session_plan);
    let mut intervals = Vec::new();
    let mut previous: Option<(usize, Nanos)> = None;
    for (&step, during) in session_plan.chains[MAIN].iter().zip(&timeline.0[MAIN]) {
        let Step::Call(call) = step else { continue };
        if let Some((call, start)) = previous.replace((call, during.start)) {
            let call = session_plan.calls[call];
            let depth = call.input.unwrap_or(call.turn);
            intervals.push(CallInterval { session, depth, during: start..during.start });
        }
    }
    intervals
}

/// The actions of each agent, for a session that begins at time `at`. The main agent first puts the latest
/// prompt of each active agent into the cache.
pub fn planned_actions_from(session_plan: &SessionPlan, at: Nanos) -> Vec<Vec<PlannedAction>> {
    let timeline = Timeline::new(session_plan);
    let mut primers = Vec::new();
    let mut launches = Vec::new();
    let mut chains = Vec::new();
    for (chain, (steps, times)) in session_plan.chains.iter().zip(&timeline.0).enumerate() {
        let done = times.partition_point(|during| during.end <= at);
        let mut planned_actions: Vec<PlannedAction> =
            steps[done..].iter().copied().map(PlannedAction::Step).collect();
        if let Some(during) = times.get(done).filter(|during| during.start <= at) {
            let left = during.end - at;
            match steps[done] {
                Step::Pause(_) => planned_actions[0] = PlannedAction::Step(Step::Pause(left)),
                Step::Call(call) => {
                    planned_actions[0] = PlannedAction::Resume {
                        call,
                        share: left as f64 / (during.end - during.start) as f64,
                    }
                }
                Step::Launch(_) | Step::Join(_) => {}
            }
            primers.extend(steps[..=done].iter().rev().find_map(|step| match *step {
                Step::Call(call) => Some(PlannedAction::Prime(call)),
                _ => None,
            }));
            if chain != MAIN {
                launches.push(PlannedAction::Step(Step::Launch(chain)));
            }
        }
        chains.push(planned_actions);
    }
    // The main agent's prompt goes last, so that its request builder still holds that prompt for the next
    // call.
    primers.reverse();
    chains[MAIN]
        .splice(..0, primers.into_iter().chain([PlannedAction::AwaitOthers]).chain(launches));
    chains
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::session_plan::Shares;
    use crate::model::time::SECOND;

    /// A session in which each reply takes one second, and each pause takes three seconds.
    fn session(turns: u32) -> SessionPlan {
        let mut session_plan = SessionPlan::of_one_agent();
        for turn in 1..=turns {
            session_plan.push(3 * SECOND, Some(100 * turn), Some(50), Shares::Previous);
        }
        session_plan
    }

    #[test]
    fn sessions_are_chosen_in_proportion_to_their_length() {
        let starts = starts([session(2), session(10)].into_iter(), 100, 0);
        assert_eq!(starts.len(), 100);
        assert_eq!(starts.iter().filter(|start| start.session == 0).count(), 10);
        let in_a_reply = starts.iter().filter(|start| start.at % (4 * SECOND) < SECOND).count();
        assert!((22..=28).contains(&in_a_reply), "{in_a_reply}");
    }

    #[test]
    fn a_session_resumes_with_the_rest_of_a_reply_or_a_pause() {
        let opening = [PlannedAction::Prime(1), PlannedAction::AwaitOthers];
        let pause = |seconds| PlannedAction::Step(Step::Pause(seconds * SECOND));
        let last = PlannedAction::Step(Step::Call(2));
        let from = |at| planned_actions_from(&session(3), at).remove(MAIN);
        assert_eq!(from(6 * SECOND), [&opening[..], &[pause(2), last]].concat());
        let rest = PlannedAction::Resume { call: 1, share: 0.75 };
        assert_eq!(from(4250 * MILLISECOND), [&opening[..], &[rest, pause(3), last]].concat());
    }
}
