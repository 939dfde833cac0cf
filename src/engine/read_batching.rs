//! Read batching: a worker with many tokens to read sleeps briefly so that it wakes up less often.
//!
//! Waking for each token costs more than reading the token. The kernel timestamps a token when it arrives, so
//! a worker loses no accuracy if it sleeps briefly and then reads several tokens. That holds as long as each
//! stream is read before its next token arrives. A worker batches reads only while its measurements show that
//! this condition holds. The cost is that a closed loop's next request can wait for the end of one sleep.

use crate::model::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use crate::sys::clock;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

/// The length of one sleep.
const SLEEP: Nanos = 200 * MICROSECOND;
/// How much longer than requested the kernel may let a sleep last.
const OVERSLEEP: Nanos = 150 * MICROSECOND;

/// After a period with many events, batching continues for this long. A slow engine's steps arrive in bursts, so
/// the next period may be empty and the one after it full.
const BETWEEN_BURSTS: Nanos = 200 * MILLISECOND;

/// The mean gap between a stream's tokens must be at least this long, so that a sleep is far shorter than a
/// gap.
const SHORTEST_GAP: Nanos = 4 * MILLISECOND;
/// Batching pauses if more than one event in this many had no timestamp of its own.
const EVENTS_PER_INEXACT: u64 = 100;
/// How long batching then pauses.
const PAUSE: Nanos = SECOND;

/// A worker's token events since its last tick.
#[derive(Default)]
pub struct Traffic {
    pub events: Cell<u64>,
    /// The events that shared a read or had no kernel timestamp.
    pub inexact: Cell<u64>,
}

/// The token events that `streams` streams received in one period of time.
#[derive(Clone, Copy)]
pub struct Period {
    pub length: Nanos,
    pub events: u64,
    pub inexact: u64,
    pub streams: u64,
}

/// A worker's read batching state. Points in time use the monotonic clock. The fields are atomic only because
/// the runtime requires its hook to be thread-safe.
#[derive(Default)]
pub struct ReadBatching {
    is_allowed: AtomicBool,
    total: AtomicU64,
    useful_until: AtomicU64,
    paused_until: AtomicU64,
    /// When the next send is due, or 0 if none is waiting.
    due: AtomicU64,
}

impl ReadBatching {
    /// Decides from the last period whether to batch reads in the next period.
    pub fn review(&self, now: Nanos, period: Period) {
        if period.inexact * EVENTS_PER_INEXACT > period.events {
            self.paused_until.store(now + PAUSE, Relaxed);
        }
        let streams_are_fast = period.events * SHORTEST_GAP > period.streams * period.length;
        // With fewer than one event per sleep, a sleep would add a wake-up and save none.
        if period.events * SLEEP >= period.length {
            self.useful_until.store(now + BETWEEN_BURSTS, Relaxed);
        }
        let saves_wake_ups = now < self.useful_until.load(Relaxed);
        let is_paused = now < self.paused_until.load(Relaxed);
        self.is_allowed.store(saves_wake_ups && !streams_are_fast && !is_paused, Relaxed);
    }

    /// The total time spent sleeping.
    pub fn total(&self) -> Nanos {
        self.total.load(Relaxed)
    }

    pub fn wake_by(&self, due: Option<Nanos>) {
        self.due.store(due.unwrap_or(0), Relaxed);
    }

    /// Sleeps once, if batching is allowed and no send is nearly due. Called when the worker has nothing left
    /// to do.
    pub fn take(&self) {
        if !self.is_allowed.load(Relaxed) {
            return;
        }
        let now = clock::now();
        if self.has_time(now) {
            std::thread::sleep(Duration::from_nanos(SLEEP));
            self.total.fetch_add(clock::now() - now, Relaxed);
        }
    }

    fn has_time(&self, now: Nanos) -> bool {
        let due = self.due.load(Relaxed);
        due == 0 || due > now + SLEEP + OVERSLEEP
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Period =
        Period { length: 20 * MILLISECOND, events: 512, inexact: 0, streams: 256 };

    #[test]
    fn only_many_slow_streams_with_exact_timestamps_are_read_in_batches() {
        let batches_reads = |period| {
            let read_batching = ReadBatching::default();
            read_batching.review(SECOND, period);
            read_batching.take();
            read_batching.total() >= SLEEP
        };
        assert!(batches_reads(PERIOD));
        assert!(!batches_reads(Period { events: 64, streams: 32, ..PERIOD }));
        assert!(!batches_reads(Period { streams: 32, ..PERIOD }));
        assert!(!batches_reads(Period { inexact: 9, ..PERIOD }));
    }

    #[test]
    fn batching_continues_between_the_steps_of_a_slow_engine() {
        let read_batching = ReadBatching::default();
        let batches_reads_at = |(ms, events)| {
            read_batching.review(ms * MILLISECOND, Period { events, ..PERIOD });
            read_batching.is_allowed.load(Relaxed)
        };
        assert_eq!(
            [(20, 0), (40, 256), (60, 0), (300, 0)].map(batches_reads_at),
            [false, true, true, false]
        );
    }

    #[test]
    fn a_send_that_is_nearly_due_or_recent_trouble_keeps_it_awake() {
        let read_batching = ReadBatching::default();
        read_batching.wake_by(Some(SECOND + MILLISECOND));
        assert!(read_batching.has_time(SECOND));
        assert!(!read_batching.has_time(SECOND + 700 * MICROSECOND));
        let batches_reads_at = |(now, inexact)| {
            read_batching.review(now, Period { inexact, ..PERIOD });
            read_batching.is_allowed.load(Relaxed)
        };
        let later = [(2 * SECOND, 99), (2 * SECOND + PERIOD.length, 0), (3 * SECOND, 0)];
        assert_eq!(later.map(batches_reads_at), [false, false, true]);
    }
}
