//! How much of a cell's latency is the network's round trip.

use crate::model::metric::{E2E, TTFT};
use crate::model::results::cell::CellResult;

/// A delay is significant if it is at least this share of the wait for a reply. A gate's usual threshold is
/// the same share.
const LARGE_SHARE: f64 = 0.05;

/// A shorter round trip is within one host or one rack, so the client cannot be moved any closer.
const SHORTEST_DELAY_MS: f64 = 0.5;

/// The median wait for the start of a reply: TTFT, or E2E if the replies are not streamed.
pub fn first_wait_ms(cell: &CellResult) -> Option<f64> {
    cell.figures.of(&TTFT).or_else(|| cell.figures.of(&E2E)).map(|waits| waits.p50)
}

/// Whether a network delay of this length is a large part of the cell's wait for a reply.
pub fn matters(delay_ms: f64, cell: &CellResult) -> bool {
    first_wait_ms(cell).is_some_and(|wait| delay_ms >= SHORTEST_DELAY_MS.max(LARGE_SHARE * wait))
}
