//! Waits until a server has dropped the cancelled requests, before the next cell starts.

use crate::interrupt::Interrupt;
use crate::kinds::ServerKind;
use crate::model::sample::{EngineReading, Quantity};
use crate::model::time::{MILLISECOND, Nanos};
use crate::sys::clock;
use std::time::Duration;

/// The shortest pause between two readings of the server's gauges.
const FIRST_PAUSE: Nanos = 10 * MILLISECOND;
/// Later pauses are the time waited so far, divided by this number.
const WAITED_PER_PAUSE: u64 = 4;

/// The number of running and queued requests. None if the server does not report it.
fn active_requests(reading: &EngineReading) -> Option<f64> {
    Some(reading.get(Quantity::RUNNING)? + reading.get(Quantity::WAITING).unwrap_or(0.0))
}

/// Whether it is safe to cancel requests. It is safe if the server's metrics show when they end, or if its
/// source code shows that it drops them. `before` is the reading from before the cell.
pub fn is_safe(kind: &ServerKind, before: Option<&EngineReading>) -> bool {
    before.and_then(active_requests).is_some() || kind.drops_a_stream_within.is_some()
}

/// Waits until the server has no more active requests than in `before`. The wait ends after `max_wait`,
/// because the requests would have finished by then anyway. Returns the time waited.
pub fn wait_until_freed(
    kind: &ServerKind,
    before: Option<&EngineReading>,
    max_wait: Nanos,
    scrape: impl Fn() -> Option<EngineReading>,
    interrupt: &Interrupt,
) -> Nanos {
    let start = clock::now();
    let active_before = before.and_then(active_requests);
    let max_wait = if active_before.is_some() {
        max_wait
    } else {
        kind.drops_a_stream_within.unwrap_or(0).min(max_wait)
    };
    let is_freed = || match active_before {
        Some(active_before) => {
            scrape().as_ref().and_then(active_requests).is_none_or(|now| now <= active_before)
        }
        None => false,
    };
    while clock::now() - start < max_wait && !interrupt.is_raised() && !is_freed() {
        let pause = FIRST_PAUSE.max((clock::now() - start) / WAITED_PER_PAUSE);
        std::thread::sleep(Duration::from_nanos(pause));
    }
    clock::now() - start + FIRST_PAUSE
}
