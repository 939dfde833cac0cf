//! What an agent's session does, without its text: which calls it makes, when, and what they share.

use super::time::Nanos;

/// The chain of the agent that the session starts with.
pub const MAIN: usize = 0;

#[derive(Clone, Debug, Default, PartialEq)]
pub struct SessionPlan {
    /// In the order in which they began.
    pub calls: Vec<Call>,
    /// What each agent does, in order. A sub-agent's comes after that of the agent which launches it.
    pub chains: Vec<Vec<Step>>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Call {
    pub chain: usize,
    /// Among the calls of its chain, from 1.
    pub turn: u32,
    /// These two are None where the text is recorded, and its tokens are not.
    pub input: Option<u32>,
    pub output: Option<u32>,
    pub shares: Shares,
}

/// What the start of a call's prompt has in common with earlier ones of its session.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Shares {
    Nothing,
    /// All of the prompt before it, to which it adds.
    Previous,
    /// So many tokens of that call's.
    Start {
        call: usize,
        tokens: u32,
    },
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Step {
    Call(usize),
    Pause(Nanos),
    /// Starts the sub-agent with this chain, and goes on.
    Launch(usize),
    /// Waits for it to end.
    Join(usize),
}

impl SessionPlan {
    /// A session with no sub-agents, and as yet no calls.
    pub fn of_one_agent() -> Self {
        Self { calls: Vec::new(), chains: vec![Vec::new()] }
    }

    /// Adds a call to such a session. The first has no pause.
    pub fn push(&mut self, pause: Nanos, input: Option<u32>, output: Option<u32>, shares: Shares) {
        let number = self.calls.len();
        if number > 0 {
            self.chains[MAIN].push(Step::Pause(pause));
        }
        self.chains[MAIN].push(Step::Call(number));
        self.calls.push(Call { chain: MAIN, turn: number as u32 + 1, input, output, shares });
    }
}
