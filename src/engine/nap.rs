//! Batching a busy worker's wake-ups.
//!
//! Waking for each token costs more than reading it. The kernel stamps a token as it arrives, so a
//! worker loses nothing by sleeping a moment and then reading several, as long as each stream is
//! read before its next token. A worker naps only while all the evidence says that this holds.

use crate::model::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use crate::sys::clock;
use std::cell::Cell;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

/// How long one nap is.
const LENGTH: Nanos = 200 * MICROSECOND;
/// How far the kernel may let a sleep run over.
const OVERSLEEP: Nanos = 150 * MICROSECOND;

/// With fewer events a second than this there is little to batch, and CPU to spare.
const FEWEST_EVENTS: u64 = 10_000;
/// Streams must be this slow, on average, so that a nap is far shorter than a gap.
const SHORTEST_GAP: Nanos = 4 * MILLISECOND;
/// If more than one event in this many had no stamp of its own...
const EVENTS_PER_INEXACT: u64 = 100;
/// ...no nap is taken for this long.
const PAUSE: Nanos = SECOND;
/// A busy period allows naps for this long, since a slow engine's steps come in bursts, with whole
/// periods of nothing between them.
const ALLOWANCE: Nanos = SECOND;

/// A worker's token events since it last looked.
#[derive(Default)]
pub struct Traffic {
    pub events: Cell<u64>,
    /// Those that shared a read, or had no kernel stamp.
    pub inexact: Cell<u64>,
}

/// Times on the monotonic clock. They are atomic only because the runtime asks that of its hook.
#[derive(Default)]
pub struct Nap {
    allowed_until: AtomicU64,
    paused_until: AtomicU64,
    /// When the next send is due, or 0 if none is waiting.
    due: AtomicU64,
}

impl Nap {
    /// Decides for the coming `period`, from the events that so many streams had in the last one.
    pub fn review(&self, now: Nanos, period: Nanos, events: u64, inexact: u64, streams: u64) {
        if inexact * EVENTS_PER_INEXACT > events {
            self.paused_until.store(now + PAUSE, Relaxed);
        }
        let is_busy = events * SECOND >= FEWEST_EVENTS * period;
        let streams_are_fast = events * SHORTEST_GAP > streams * period;
        if streams_are_fast || now < self.paused_until.load(Relaxed) {
            self.allowed_until.store(0, Relaxed);
        } else if is_busy {
            self.allowed_until.store(now + ALLOWANCE, Relaxed);
        }
    }

    pub fn wake_by(&self, due: Option<Nanos>) {
        self.due.store(due.unwrap_or(0), Relaxed);
    }

    /// Called when the worker has nothing left to do.
    pub fn take(&self) {
        if self.is_safe(clock::now()) {
            std::thread::sleep(Duration::from_nanos(LENGTH));
        }
    }

    fn is_safe(&self, now: Nanos) -> bool {
        let due = self.due.load(Relaxed);
        now < self.allowed_until.load(Relaxed) && (due == 0 || due > now + LENGTH + OVERSLEEP)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Nanos = 20 * MILLISECOND;

    #[test]
    fn only_many_slow_streams_with_exact_stamps_allow_naps() {
        let naps = |events, inexact, streams| {
            let nap = Nap::default();
            nap.review(SECOND, PERIOD, events, inexact, streams);
            nap.is_safe(SECOND)
        };
        assert!(naps(512, 0, 256));
        assert_eq!([naps(64, 0, 32), naps(512, 0, 32), naps(512, 9, 256)], [false; 3]);
    }

    #[test]
    fn a_send_that_is_nearly_due_or_recent_trouble_keeps_it_awake() {
        let nap = Nap::default();
        nap.review(SECOND, PERIOD, 512, 0, 256);
        nap.wake_by(Some(SECOND + MILLISECOND));
        assert!(nap.is_safe(SECOND));
        assert!(!nap.is_safe(SECOND + 700 * MICROSECOND));
        nap.wake_by(None);
        let naps_at = |now, inexact| {
            nap.review(now, PERIOD, 512, inexact, 256);
            nap.is_safe(now)
        };
        let later = [(2 * SECOND, 99), (2 * SECOND + PERIOD, 0), (3 * SECOND, 0)];
        assert_eq!(later.map(|(now, inexact)| naps_at(now, inexact)), [false, false, true]);
    }
}
