//! The monotonic clock that all times in the crate use, and its relation to the wall clock.

use crate::model::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use rustix::time::{ClockId, clock_gettime};
use std::cell::Cell;

/// The offset between the clocks is read again after this long, in case the wall clock was stepped.
const REFRESH: Nanos = 100 * MILLISECOND;
/// A change in the offset of up to this much is measurement error, and is ignored.
const NOISE: Nanos = 5 * MICROSECOND;
/// The offset is read this many times, in case the thread is preempted during one reading.
const READINGS: usize = 3;

/// The wall clock minus the monotonic clock.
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

/// Converts a wall-clock time, such as a kernel receive timestamp, to the monotonic clock.
///
/// The clocks are slewed together, so their offset changes only when the wall clock is stepped. The offset is
/// cached instead of read for every timestamp, because a preemption between the two clock readings would move
/// that timestamp by a whole time slice.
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

/// The wall clock minus the monotonic clock. Each reading of the wall clock lies between two monotonic
/// readings, and the closest pair is used.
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
