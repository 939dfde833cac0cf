//! The plan of an agent session, without its text: which calls the session makes, when, and which prefixes
//! they share.

use super::time::Nanos;

/// The index of the main agent's chain. The session starts with this chain.
pub const MAIN: usize = 0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SessionPlan {
    /// The calls, in the order in which they began.
    pub calls: Vec<Call>,
    /// The steps of each agent, in order. A sub-agent's chain comes after the chain of the agent that
    /// launches it.
    pub chains: Vec<Vec<Step>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub chain: usize,
    /// The call's number in its chain, from 1.
    pub turn: u32,
    /// The input tokens. `input` and `output` are None if the trace has the text but no token counts.
    pub input: Option<u32>,
    pub output: Option<u32>,
    pub shares: Shares,
}

/// The prefix that a call's prompt has in common with earlier prompts of its session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shares {
    Nothing,
    /// The prompt extends the whole of the previous prompt.
    Previous,
    /// The prompt starts with the first `tokens` tokens of the prompt of `call`.
    Start {
        call: usize,
        tokens: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Call(usize),
    Pause(Nanos),
    /// Starts the sub-agent with this chain, and continues without waiting.
    Launch(usize),
    /// Waits until the sub-agent with this chain has ended.
    Join(usize),
}

impl SessionPlan {
    /// A session with no sub-agents and no calls yet.
    pub fn of_one_agent() -> Self {
        Self { calls: Vec::new(), chains: vec![Vec::new()] }
    }

    /// Adds a call to the main agent's chain. `pause` is ignored for the first call.
    pub fn push(&mut self, pause: Nanos, input: Option<u32>, output: Option<u32>, shares: Shares) {
        let number = self.calls.len();
        if number > 0 {
            self.chains[MAIN].push(Step::Pause(pause));
        }
        self.chains[MAIN].push(Step::Call(number));
        self.calls.push(Call { chain: MAIN, turn: number as u32 + 1, input, output, shares });
    }
}
