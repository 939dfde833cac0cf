//! The monotonic clock that every time in the crate is on, and its relation to the wall clock.

use crate::model::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use rustix::time::{ClockId, clock_gettime};
use std::cell::Cell;

/// The offset between the clocks is read again after this long, in case the wall clock was stepped.
const REFRESH: Nanos = 100 * MILLISECOND;
/// A smaller change than this is the error of reading it, and is not taken up.
const NOISE: Nanos = 5 * MICROSECOND;
/// It is read this many times over, in case the thread is preempted during one.
const READINGS: usize = 3;

/// The wall clock minus the monotonic one.
#[derive(Clone, Copy)]
struct KnownOffset {
    offset: Nanos,
    valid_until: Nanos,
}

thread_local! {
    static KNOWN: Cell<KnownOffset> = const { Cell::new(KnownOffset { offset: 0, valid_until: 0 }) };
}

fn read(clock: ClockId) -> Nanos {
    let time = clock_gettime(clock);
    time.tv_sec as u64 * SECOND + time.tv_nsec as u64
}

pub fn now() -> Nanos {
    read(ClockId::Monotonic)
}

/// CPU time used so far by the calling thread.
pub fn thread_cpu() -> Nanos {
    read(ClockId::ThreadCPUTime)
}

/// Converts a wall-clock time, such as a kernel receive stamp, to the monotonic clock.
///
/// The clocks are slewed together, so their offset changes only when the wall clock is stepped.
/// It is cached rather than read with every stamp, because being preempted between the two
/// readings would move that stamp by a whole time slice.
pub fn from_wall(wall: Nanos, now: Nanos) -> Nanos {
    let KnownOffset { mut offset, valid_until } = KNOWN.get();
    if now >= valid_until {
        let fresh = wall_offset();
        if fresh.abs_diff(offset) > NOISE {
            offset = fresh;
        }
        KNOWN.set(KnownOffset { offset, valid_until: now + REFRESH });
    }
    wall.wrapping_sub(offset)
}

/// The wall clock minus the monotonic one, from the tightest of a few bracketed readings.
fn wall_offset() -> Nanos {
    let reading = |_| {
        let before = now();
        let wall = read(ClockId::Realtime);
        let after = now();
        let width = after - before;
        let offset = wall.wrapping_sub(before.midpoint(after));
        (width, offset)
    };
    (0..READINGS).map(reading).min().map_or(0, |(_, offset)| offset)
}
