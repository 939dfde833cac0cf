//! The lengths of a closed loop's first requests.
//!
//! Requests of equal length start and end in waves. Giving slot *i* of *c* a first request of *i*/*c* of the
//! length spreads them out permanently. If the cell runs to a margin of error, the shares are shifted so that
//! measuring starts sooner.

use crate::model::cell::Cell;
use crate::model::goals::Goals;
use crate::model::record::Phase;
use crate::model::results::cell::CellResult;
use crate::model::time::Nanos;
use crate::model::work::Cache;
use crate::random::Random;
use crate::stats::policy::FIRST_SHARE;

/// How a closed loop's first requests are each given a share of their full length.
#[derive(Clone, Copy, PartialEq)]
enum Shares {
    Even,
    /// Like `Even`, but each share is slightly smaller.
    Early,
    Random {
        seed: u64,
    },
}

#[derive(Clone, Copy)]
pub struct Stagger {
    /// The number of slots. It is 0 in an open loop.
    slots: u32,
    shares: Shares,
    /// The tokens that a running request generates while the server prefills one more prompt.
    opening_tokens: f64,
    /// Whether each first request imitates a partly finished request. The tokens cut from its reply are added
    /// to its prompt. The server is then in its steady state from the first tokens on.
    pub opens_in_mid_flight: bool,
}

impl Stagger {
    pub fn new(cell: &Cell) -> Self {
        let Cell { load, work, .. } = cell;
        let settles = load.margin_of_error().is_some() && load.warmup.is_none();
        let has_one_length =
            work.ignore_eos && work.output_tokens.as_ref().is_some_and(|length| length.is_fixed());
        let has_own_prompts = work.input_tokens().is_some() && work.cache != Cache::Warm;
        let shares = match settles {
            // Evenly spread users who pause would never overlap, so they would seem faster than real users.
            true if work.think_time.most.0 > 0 => Shares::Random { seed: work.seed },
            true => Shares::Early,
            false => Shares::Even,
        };
        Self {
            slots: load.closed_slots().unwrap_or(0),
            shares,
            opening_tokens: 0.0,
            opens_in_mid_flight: settles
                && has_one_length
                && has_own_prompts
                && work.most_turns() == 1,
        }
    }

    /// Spreads the requests at random if the goals involve tail latencies. Evenly spread requests never
    /// collide as real requests do. That hardly changes a median, but it makes a tail look too good.
    pub fn for_goals(self, cell: &Cell, goals: &Goals) -> Self {
        let needs_tails = !goals.slo.is_empty() || cell.load.min_requests.is_some();
        if !needs_tails || self.shares != Shares::Early {
            return self;
        }
        Self { shares: Shares::Random { seed: cell.work.seed }, ..self }
    }

    /// Lengthens the first requests by what an earlier level measured during its first prefills. If a request
    /// ended during those prefills, the next request of its slot would queue behind all the others.
    pub fn after(self, cell: &Cell, earlier: &CellResult) -> Self {
        let applies = self.opens_in_mid_flight
            && earlier.settings.work == cell.work
            && earlier.server.slot_limit.is_none()
            && cell.load.ramp.0 == 0;
        if !applies {
            return self;
        }
        Self { opening_tokens: earlier.opening_tokens.unwrap_or(0.0), ..self }
    }

    /// The length of a request that would otherwise have `tokens`.
    pub fn length(self, phase: Phase, index: u64, tokens: u32) -> u32 {
        let Some(offset) = self.offset(phase, index) else { return tokens };
        let later_prompts = (u64::from(self.slots) - index - 1) as f64;
        let share = f64::from(tokens) * offset / f64::from(self.slots);
        tokens.min((share + self.opening_tokens * later_prompts).ceil() as u32)
    }

    /// Shortens a conversation's pause like its replies. Otherwise all users would think and send at the same
    /// time.
    pub fn pause(self, phase: Phase, index: u64, pause: Nanos) -> Nanos {
        let share = self.offset(phase, index).map_or(1.0, |offset| offset / f64::from(self.slots));
        (pause as f64 * share) as Nanos
    }

    /// The slot's offset, from 0 to the number of slots. None unless this is the slot's first job.
    fn offset(self, phase: Phase, index: u64) -> Option<f64> {
        (phase == Phase::Warmup && index < self.slots.into()).then(|| match self.shares {
            Shares::Even => index as f64 + 1.0,
            Shares::Early => index as f64 + FIRST_SHARE,
            Shares::Random { .. } if index == 0 => FIRST_SHARE,
            Shares::Random { seed } => {
                Random::new(seed, "stagger", index).unit() * f64::from(self.slots)
            }
        })
    }
}
