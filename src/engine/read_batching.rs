//! Batching a busy worker's wake-ups.
//!
//! Waking for each token costs more than reading it. The kernel stamps a token as it arrives, so a
//! worker loses nothing by sleeping a moment and then reading several, as long as each stream is
//! read before its next token. A worker naps only while it is short of CPU, and all the evidence says
//! that this holds.

use crate::model::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use crate::sys::clock;
use std::cell::Cell;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::time::Duration;

/// How long one nap is.
const LENGTH: Nanos = 200 * MICROSECOND;
/// How far the kernel may let a sleep run over.
const OVERSLEEP: Nanos = 150 * MICROSECOND;

/// A worker is busy from this share of a core, and until it falls below the next, as naps lower it.
const BUSY: f64 = 0.5;
const AT_EASE: f64 = 0.25;
/// That share is taken over this long, since a slow engine's steps come in bursts.
const GAUGED_OVER: Nanos = 200 * MILLISECOND;

/// Streams must be this slow, on average, so that a nap is far shorter than a gap.
const SHORTEST_GAP: Nanos = 4 * MILLISECOND;
/// If more than one event in this many had no stamp of its own...
const EVENTS_PER_INEXACT: u64 = 100;
/// ...no nap is taken for this long.
const PAUSE: Nanos = SECOND;

/// A worker's token events since it last looked.
#[derive(Default)]
pub struct Traffic {
    pub events: Cell<u64>,
    /// Those that shared a read, or had no kernel stamp.
    pub inexact: Cell<u64>,
}

/// What so many streams had in a stretch of time.
#[derive(Clone, Copy)]
pub struct Period {
    pub length: Nanos,
    pub events: u64,
    pub inexact: u64,
    pub streams: u64,
}

/// Tells whether a thread is short of CPU.
pub struct Gauge {
    /// The time from the cell's start at which it was last read, and the thread's CPU time then.
    read_at: Nanos,
    cpu: Nanos,
    is_busy: bool,
}

impl Gauge {
    pub fn new(cpu: Nanos) -> Self {
        Self { read_at: 0, cpu, is_busy: false }
    }

    pub fn is_busy(&mut self, now: Nanos, thread_cpu: impl Fn() -> Nanos) -> bool {
        if now >= self.read_at + GAUGED_OVER {
            let cpu = thread_cpu();
            let share = (cpu - self.cpu) as f64 / (now - self.read_at) as f64;
            let is_busy = share >= if self.is_busy { AT_EASE } else { BUSY };
            *self = Self { read_at: now, cpu, is_busy };
        }
        self.is_busy
    }
}

/// Times on the monotonic clock. They are atomic only because the runtime asks that of its hook.
#[derive(Default)]
pub struct ReadBatching {
    is_allowed: AtomicBool,
    total: AtomicU64,
    paused_until: AtomicU64,
    /// When the next send is due, or 0 if none is waiting.
    due: AtomicU64,
}

impl ReadBatching {
    /// Decides for the coming period, from the last one.
    pub fn review(&self, now: Nanos, period: Period, is_busy: bool) {
        if period.inexact * EVENTS_PER_INEXACT > period.events {
            self.paused_until.store(now + PAUSE, Relaxed);
        }
        let streams_are_fast = period.events * SHORTEST_GAP > period.streams * period.length;
        let is_paused = now < self.paused_until.load(Relaxed);
        self.is_allowed.store(is_busy && !streams_are_fast && !is_paused, Relaxed);
    }

    /// The time that all naps have taken.
    pub fn total(&self) -> Nanos {
        self.total.load(Relaxed)
    }

    pub fn wake_by(&self, due: Option<Nanos>) {
        self.due.store(due.unwrap_or(0), Relaxed);
    }

    /// Called when the worker has nothing left to do.
    pub fn take(&self) {
        if !self.is_allowed.load(Relaxed) {
            return;
        }
        let now = clock::now();
        if self.has_time(now) {
            std::thread::sleep(Duration::from_nanos(LENGTH));
            self.total.fetch_add(clock::now() - now, Relaxed);
        }
    }

    fn has_time(&self, now: Nanos) -> bool {
        let due = self.due.load(Relaxed);
        due == 0 || due > now + LENGTH + OVERSLEEP
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const PERIOD: Period =
        Period { length: 20 * MILLISECOND, events: 512, inexact: 0, streams: 256 };

    #[test]
    fn only_a_busy_worker_with_slow_streams_and_exact_stamps_naps() {
        let batches_reads = |period, is_busy| {
            let read_batching = ReadBatching::default();
            read_batching.review(SECOND, period, is_busy);
            read_batching.take();
            read_batching.total() >= LENGTH
        };
        assert!(batches_reads(PERIOD, true));
        assert!(!batches_reads(PERIOD, false));
        assert!(!batches_reads(Period { streams: 32, ..PERIOD }, true));
        assert!(!batches_reads(Period { inexact: 9, ..PERIOD }, true));
    }

    #[test]
    fn a_worker_is_busy_from_half_a_core_until_well_below_that() {
        let mut gauge = Gauge::new(0);
        let (mut now, mut cpu) = (0, 0);
        let found = [30, 45, 55, 35, 20, 35].map(|percent| {
            now += SECOND;
            cpu += SECOND * percent / 100;
            gauge.is_busy(now, || cpu)
        });
        assert_eq!(found, [false, false, true, true, false, false]);
    }

    #[test]
    fn a_send_that_is_nearly_due_or_recent_trouble_keeps_it_awake() {
        let read_batching = ReadBatching::default();
        read_batching.wake_by(Some(SECOND + MILLISECOND));
        assert!(read_batching.has_time(SECOND));
        assert!(!read_batching.has_time(SECOND + 700 * MICROSECOND));
        let batches_reads_at = |(now, inexact)| {
            read_batching.review(now, Period { inexact, ..PERIOD }, true);
            read_batching.is_allowed.load(Relaxed)
        };
        let later = [(2 * SECOND, 99), (2 * SECOND + PERIOD.length, 0), (3 * SECOND, 0)];
        assert_eq!(later.map(batches_reads_at), [false, false, true]);
    }
}
