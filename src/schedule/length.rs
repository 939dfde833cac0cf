//! How long a cell lasts when neither `--requests` nor `--duration` says.

use crate::model::load::Load;
use crate::model::time::{self, Nanos, SECOND};

/// A cell sends this many, which is enough for a p99...
const ENOUGH_REQUESTS: u64 = 100;
/// ...or on a slow server stops after this long, once it has sent the fewest that are of use.
const PATIENCE: Nanos = 60 * SECOND;
const FEWEST_REQUESTS: u64 = 20;
/// Either way it lasts this many request times, so that its rates have an interval.
const TURNOVERS: u64 = 5;
const SHORTEST_OPEN_LOOP: Nanos = 10 * SECOND;

/// While a verdict is open it goes on, up to this many times as long...
const MOST_EXTENSION: u64 = 30;
/// ...but past this time only to a few times as long, since GPUs are paid by the hour.
const LONG_CELL: Nanos = 600 * SECOND;
const LONG_CELL_EXTENSION: u64 = 3;

/// A later stretch of arrivals is at least one part in this many of those sent. Short stretches
/// would even out the bursts that the arrivals are meant to have.
const SENT_PER_STRETCH: u64 = 3;

/// What the requests that have ended say about how long to go on.
#[derive(Clone, Copy, Default)]
pub struct Evidence {
    /// How long the first request to succeed took.
    pub first_latency: Option<Nanos>,
    /// A verdict cannot be told yet.
    pub is_open: bool,
}

#[derive(Default)]
pub struct DefaultLength {
    pub evidence: Evidence,
    /// When the cell had its least length.
    long_enough_at: Option<Nanos>,
}

impl DefaultLength {
    /// Whether to stop, `elapsed` after the first of `sent` measured requests.
    pub fn is_reached(&mut self, load: &Load, sent: u64, elapsed: Nanos) -> bool {
        let sampled = sent >= ENOUGH_REQUESTS || (sent >= FEWEST_REQUESTS && elapsed >= PATIENCE);
        let steady = match load.closed_slots() {
            Some(streams) => sent >= TURNOVERS * u64::from(streams),
            None => elapsed >= self.shortest_open_loop(),
        };
        if !sampled || !steady {
            return false;
        }
        let least = *self.long_enough_at.get_or_insert(elapsed);
        let most = (MOST_EXTENSION * least).min(LONG_CELL.max(LONG_CELL_EXTENSION * least));
        !self.evidence.is_open || elapsed >= most
    }

    /// The gaps between an open loop's arrivals after which to consider stopping again.
    pub fn next_stretch(&self, rate: f64, sent: u64) -> u64 {
        let gaps_in = |time: Nanos| (rate * time::seconds(time)).ceil() as u64;
        let sampled = gaps_in(PATIENCE).clamp(FEWEST_REQUESTS - 1, ENOUGH_REQUESTS - 1);
        let time = match self.evidence.first_latency {
            Some(_) => self.shortest_open_loop(),
            None => SHORTEST_OPEN_LOOP,
        };
        // One gap more, so that rounding cannot leave it just short of the time.
        let least = sampled.max(gaps_in(time) + 1);
        least.saturating_sub(sent - 1).max(sent / SENT_PER_STRETCH)
    }

    fn shortest_open_loop(&self) -> Nanos {
        // One more turnover, because the server is still filling until the first request has ended.
        let turnovers = self.evidence.first_latency.map(|first| (TURNOVERS + 1) * first);
        turnovers.unwrap_or(PATIENCE).max(SHORTEST_OPEN_LOOP)
    }
}
