//! Units of time. This module reads no clock, because only the code that measures does that.

/// An instant on the monotonic clock, or a length of time, in nanoseconds.
pub type Nanos = u64;

pub const MICROSECOND: Nanos = 1_000;
pub const MILLISECOND: Nanos = 1_000_000;
pub const SECOND: Nanos = 1_000_000_000;

/// Rounds to the nearest microsecond.
pub fn micros(time: Nanos) -> u64 {
    (time + MICROSECOND / 2) / MICROSECOND
}

pub fn seconds(time: Nanos) -> f64 {
    time as f64 / SECOND as f64
}

pub fn ms_of_micros(microseconds: u64) -> f64 {
    microseconds as f64 / 1e3
}

pub fn seconds_of_micros(microseconds: u64) -> f64 {
    ms_of_micros(microseconds) / 1e3
}

/// Formats a time in RFC 3339, in UTC, to the microsecond.
pub fn timestamp(time: jiff::Timestamp) -> String {
    format!("{time:.6}")
}

/// The date at the start of a timestamp.
pub fn day(timestamp: &str) -> Option<&str> {
    timestamp.get(.."2026-01-02".len())
}
