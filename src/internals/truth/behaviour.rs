//! The ways in which real GPU servers are not steady or not linear.

use super::draw::chance;
use crate::random::Random;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Behaviour {
    KvLimit,
    ContextCost,
    StepJump,
    SlowStart,
    Throttling,
    Pauses,
    DecayingAcceptance,
    HeavyTail,
    GroupedTokens,
    SlowReplica,
}

impl Behaviour {
    pub const ALL: [Self; 10] = [
        Self::KvLimit,
        Self::ContextCost,
        Self::StepJump,
        Self::SlowStart,
        Self::Throttling,
        Self::Pauses,
        Self::DecayingAcceptance,
        Self::HeavyTail,
        Self::GroupedTokens,
        Self::SlowReplica,
    ];

    /// Draws the behaviours of one server. One server in three has none. Each other server has one
    /// behaviour, or two with a probability of 25%.
    pub fn draw(seed: u64) -> Vec<Self> {
        let random = &mut Random::new(seed, "behaviours", 0);
        let count = match seed % 3 {
            0 => 0,
            _ if chance(random, 0.25) => 2,
            _ => 1,
        };
        let mut all = Self::ALL.to_vec();
        random.shuffle(&mut all);
        all.truncate(count);
        all
    }

    /// Whether the server's speed changes over time.
    pub fn varies_over_time(self) -> bool {
        matches!(self, Self::SlowStart | Self::Throttling | Self::Pauses)
    }
}
