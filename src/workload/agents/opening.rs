//! Where the first sessions of a cell begin: at the points where a look at a busy server would find
//! them. Deep turns and long pauses are as likely as the time that is spent in them.

use super::shape::Spread;
use crate::model::session_plan::{MAIN, SessionPlan, Step};
use crate::model::time::{MILLISECOND, Nanos};
use crate::random::Random;
use std::ops::Range;

/// The server's speed is not known yet, so a token is taken to need this long. That decides only how
/// many sessions begin within a reply, and not how deep they are.
const TOKEN_TIME: Nanos = 20 * MILLISECOND;

/// The length that is taken for a reply with no limit.
pub const USUAL_OUTPUT: u32 = 200;

/// A step of an outline, or one that takes up a session in its middle.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum PlannedAction {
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

/// A point in one of some sessions.
#[derive(Clone, Copy)]
pub struct Start {
    pub session: usize,
    pub at: Nanos,
}

/// When each step of each chain would begin and end.
struct Timeline(Vec<Vec<Range<Nanos>>>);

/// From one call of a session's main agent to its next.
struct Stretch {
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

/// One for each lane, or none if no session has a second call. They are taken at even steps through
/// the time of all the sessions, in order of depth, so that even a few have the right mix.
pub fn starts(sessions: impl Iterator<Item = SessionPlan>, slots: u32, seed: u64) -> Vec<Start> {
    let mut all = Vec::new();
    for (session, session_plan) in sessions.enumerate() {
        all.extend(stretches(session, &session_plan));
    }
    all.sort_by_key(|stretch| stretch.depth);
    let length = |stretch: &Stretch| (stretch.during.end - stretch.during.start) as f64;
    let step = all.iter().map(length).sum::<f64>() / f64::from(slots);
    let within = Spread::new(seed, "opening", 0);
    let mut starts = Vec::new();
    let mut passed = 0.0;
    for stretch in &all {
        passed += length(stretch);
        while (starts.len() as f64 + 0.5) * step < passed {
            let after = within.at(starts.len() as u64) * length(stretch);
            starts.push(Start {
                session: stretch.session,
                at: stretch.during.start + after as Nanos,
            });
        }
    }
    Random::new(seed, "order of opening", 0).shuffle(&mut starts);
    starts
}

fn stretches(session: usize, session_plan: &SessionPlan) -> Vec<Stretch> {
    let timeline = Timeline::new(session_plan);
    let mut stretches = Vec::new();
    let mut before: Option<(usize, Nanos)> = None;
    for (&step, during) in session_plan.chains[MAIN].iter().zip(&timeline.0[MAIN]) {
        let Step::Call(call) = step else { continue };
        if let Some((call, start)) = before.replace((call, during.start)) {
            let call = session_plan.calls[call];
            let depth = call.input.unwrap_or(call.turn);
            stretches.push(Stretch { session, depth, during: start..during.start });
        }
    }
    stretches
}

/// What each agent does, for a session that is taken up `at` this time. The main one first puts into
/// the cache the latest prompt of each that is at work.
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
    // The main agent's is last, as it has that prompt at hand for its next.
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

    /// Each reply takes a second, and each pause three.
    fn session(turns: u32) -> SessionPlan {
        let mut session_plan = SessionPlan::of_one_agent();
        for turn in 1..=turns {
            session_plan.push(3 * SECOND, Some(100 * turn), Some(50), Shares::Previous);
        }
        session_plan
    }

    #[test]
    fn a_session_is_as_likely_as_it_is_long() {
        let starts = starts([session(2), session(10)].into_iter(), 100, 0);
        assert_eq!(starts.len(), 100);
        assert_eq!(starts.iter().filter(|start| start.session == 0).count(), 10);
        let in_a_reply = starts.iter().filter(|start| start.at % (4 * SECOND) < SECOND).count();
        assert!((22..=28).contains(&in_a_reply), "{in_a_reply}");
    }

    #[test]
    fn it_goes_on_with_the_rest_of_a_reply_or_of_a_pause() {
        let opening = [PlannedAction::Prime(1), PlannedAction::AwaitOthers];
        let pause = |seconds| PlannedAction::Step(Step::Pause(seconds * SECOND));
        let last = PlannedAction::Step(Step::Call(2));
        let from = |at| planned_actions_from(&session(3), at).remove(MAIN);
        assert_eq!(from(6 * SECOND), [&opening[..], &[pause(2), last]].concat());
        let rest = PlannedAction::Resume { call: 1, share: 0.75 };
        assert_eq!(from(4250 * MILLISECOND), [&opening[..], &[rest, pause(3), last]].concat());
    }
}
