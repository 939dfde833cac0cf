//! The monotonic clock that every time in the crate is on, and its relation to the wall clock.

use crate::model::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use rustix::time::{ClockId, clock_gettime};
use std::cell::Cell;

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
    const REFRESH: Nanos = 100 * MILLISECOND;
    const NOISE: Nanos = 5 * MICROSECOND;
    thread_local!(static OFFSET: Cell<(Nanos, Nanos)> = const { Cell::new((0, 0)) });
    let (mut offset, valid_until) = OFFSET.get();
    if now >= valid_until {
        let fresh = wall_offset();
        if fresh.abs_diff(offset) > NOISE {
            offset = fresh;
        }
        OFFSET.set((offset, now + REFRESH));
    }
    wall.wrapping_sub(offset)
}

/// The wall clock minus the monotonic one, from the tightest of a few bracketed readings.
fn wall_offset() -> Nanos {
    let reading = |_| {
        let (before, wall, after) = (now(), read(ClockId::Realtime), now());
        (after - before, wall.wrapping_sub(before.midpoint(after)))
    };
    (0..3).map(reading).min().map_or(0, |(_, offset)| offset)
}
