//! Making sure that a server has dropped the requests that were hung up on, before the next cell.

use crate::interrupt::Interrupt;
use crate::kinds::ServerKind;
use crate::model::sample::{EngineReading, Quantity};
use crate::model::time::{MILLISECOND, Nanos};
use crate::sys::clock;
use std::time::Duration;

/// The pause between two looks at the server's gauges starts at this, and is then this share of the
/// time so far.
const FIRST_PAUSE: Nanos = 10 * MILLISECOND;
const WAITED_PER_PAUSE: u64 = 4;

/// The requests that the server has in hand, if it tells.
fn in_hand(reading: &EngineReading) -> Option<f64> {
    Some(reading.get(Quantity::RUNNING)? + reading.get(Quantity::WAITING).unwrap_or(0.0))
}

/// Whether the end of the requests can be seen, or else is known from the server's source. `before`
/// is its reading from before the cell.
pub fn is_safe(kind: &ServerKind, before: Option<&EngineReading>) -> bool {
    before.and_then(in_hand).is_some() || kind.drops_a_stream_within.is_some()
}

/// Waits until the server has no more in hand than `before`, but for no longer than `most`, by when
/// they would have finished anyway. Returns how long it waited.
pub fn wait_until_freed(
    kind: &ServerKind,
    before: Option<&EngineReading>,
    most: Nanos,
    scrape: impl Fn() -> Option<EngineReading>,
    interrupt: &Interrupt,
) -> Nanos {
    let start = clock::now();
    let others = before.and_then(in_hand);
    let most =
        if others.is_some() { most } else { kind.drops_a_stream_within.unwrap_or(0).min(most) };
    let is_freed = || match others {
        Some(others) => scrape().as_ref().and_then(in_hand).is_none_or(|now| now <= others),
        None => false,
    };
    while clock::now() - start < most && !interrupt.is_raised() && !is_freed() {
        let pause = FIRST_PAUSE.max((clock::now() - start) / WAITED_PER_PAUSE);
        std::thread::sleep(Duration::from_nanos(pause));
    }
    clock::now() - start + FIRST_PAUSE
}
