//! The kinds of workload that a simulated server receives.

use super::draw::between;
use crate::model::span::Span;
use crate::model::time::{Nanos, SECOND};
use crate::random::Random;

/// The number of requests in a session.
pub const TURNS: u32 = 4;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Traffic {
    Requests,
    /// Conversations that pause for this long between turns.
    Conversations(Span),
    /// Agents whose pauses last 0.5 to 1.5 times this long.
    Agents(Span),
    Mix,
    Embeddings,
}

impl Traffic {
    /// Draws a kind of workload. Seven workloads in ten are single requests.
    pub fn draw(seed: u64) -> Self {
        let random = &mut Random::new(seed, "traffic", 0);
        let pause = Span((between(random, 0.2, 3.0) * 1e3) as Nanos * (SECOND / 1000));
        match random.below(20) {
            0 => Self::Conversations(pause),
            1 => Self::Agents(pause),
            2 | 3 => Self::Mix,
            4 | 5 => Self::Embeddings,
            _ => Self::Requests,
        }
    }

    pub fn mean_pause(self) -> Option<Nanos> {
        match self {
            Self::Conversations(Span(pause)) | Self::Agents(Span(pause)) => Some(pause),
            Self::Requests | Self::Mix | Self::Embeddings => None,
        }
    }

    pub fn turns(self) -> u32 {
        if matches!(self, Self::Conversations(_) | Self::Agents(_)) { TURNS } else { 1 }
    }
}
