//! The monotonic clock that every time in the crate is on, and its relation to the wall clock.

use rustix::time::{ClockId, clock_gettime};
use std::cell::Cell;

/// An instant on the monotonic clock, or a length of time, in nanoseconds.
pub type Nanos = u64;

pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;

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

/// Rounds to the nearest microsecond.
pub fn micros(time: Nanos) -> u64 {
    (time + MICROSECOND / 2) / MICROSECOND
}

pub fn seconds(time: Nanos) -> f64 {
    time as f64 / SECOND as f64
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
