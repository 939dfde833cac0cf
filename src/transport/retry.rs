//! When to retry a request, and how long to wait first. Nothing here reads a clock.

use crate::model::time::{MILLISECOND, Nanos, SECOND};
use jiff::Timestamp;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::Duration;

/// Tracks whether an HTTP/2 server is making progress, across all of the client's threads.
#[derive(Default)]
pub struct Headway {
    latest_reply: AtomicU64,
    open_replies: AtomicUsize,
}

/// Counts as a reply in progress until it is dropped.
pub struct OpenReply<'a>(&'a Headway);

impl Headway {
    /// A server is stuck, and not just full, if it has no reply in progress and has started none for this
    /// long.
    const STUCK_AFTER: Nanos = 5 * SECOND;
    /// A stream always gets this many attempts, because after an idle period there is no recent reply to
    /// judge by.
    const MIN_TRIES: u32 = 8;
    /// This many retries have no pause, because a refusal from a closing connection says nothing about the
    /// next connection.
    const IMMEDIATE_TRIES: u32 = 3;
    const LONGEST_PAUSE: Nanos = 20 * MILLISECOND;

    pub fn reply_begins(&self, now: Nanos) -> OpenReply<'_> {
        self.latest_reply.fetch_max(now, Relaxed);
        self.open_replies.fetch_add(1, Relaxed);
        OpenReply(self)
    }

    /// How long to wait after this many refusals of a stream. None if the stream should fail.
    pub fn pause_after(&self, refusals: u32, now: Nanos) -> Option<Duration> {
        let quiet_for = now.saturating_sub(self.latest_reply.load(Relaxed));
        let is_stuck = self.open_replies.load(Relaxed) == 0 && quiet_for > Self::STUCK_AFTER;
        if is_stuck && refusals >= Self::MIN_TRIES {
            return None;
        }
        let pause = Nanos::from(refusals.saturating_sub(Self::IMMEDIATE_TRIES)) * MILLISECOND;
        Some(Duration::from_nanos(pause.min(Self::LONGEST_PAUSE)))
    }
}

impl Drop for OpenReply<'_> {
    fn drop(&mut self) {
        self.0.open_replies.fetch_sub(1, Relaxed);
    }
}

/// An error that may be temporary, in a request that is not part of the load.
#[derive(Clone, Copy)]
pub enum Setback {
    /// The server asks the client to retry later, and may say how long to wait.
    Busy(Option<Duration>),
    /// A server error, or a connection that broke before any reply.
    Error,
}

impl Setback {
    const FIRST_PAUSE: Duration = Duration::from_millis(250);
    const TRIES_WHILE_BUSY: u32 = 6;
    /// This number is small because most errors are permanent, and the user is waiting for the result.
    const TRIES_AFTER_ERROR: u32 = 3;

    /// None for a status that a retry would not change.
    pub fn of_status(status: u16, retry_after: Option<Duration>) -> Option<Self> {
        match status {
            429 => Some(Self::Busy(retry_after)),
            // These two statuses mean that the server lacks a feature.
            501 | 505 => None,
            408 | 500..=599 if retry_after.is_some() => Some(Self::Busy(retry_after)),
            408 | 500..=599 => Some(Self::Error),
            _ => None,
        }
    }

    /// How long to wait after this many attempts. None if no attempts are left.
    pub fn pause_after(self, tries: u32) -> Option<Duration> {
        let (most_tries, requested) = match self {
            Self::Busy(requested) => (Self::TRIES_WHILE_BUSY, requested),
            Self::Error => (Self::TRIES_AFTER_ERROR, None),
        };
        if tries >= most_tries {
            return None;
        }
        Some(requested.unwrap_or(Self::FIRST_PAUSE * (1 << (tries - 1))))
    }
}

/// The wait that a `Retry-After` header asks for, in seconds or as a date (RFC 9110, 10.2.3).
pub fn parse_retry_after(header: &str, now: Timestamp) -> Option<Duration> {
    if let Ok(seconds) = header.trim().parse() {
        return Duration::try_from_secs_f64(seconds).ok();
    }
    let date = jiff::fmt::rfc2822::DateTimeParser::new().parse_timestamp(header).ok()?;
    now.duration_until(date).try_into().ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_refused_stream_fails_only_once_the_server_is_stuck() {
        let headway = Headway::default();
        let reply = headway.reply_begins(SECOND);
        assert!(headway.pause_after(1000, 60 * SECOND).is_some());
        drop(reply);
        assert!(headway.pause_after(1000, 2 * SECOND).is_some());
        assert_eq!(headway.pause_after(1, 60 * SECOND), Some(Duration::ZERO));
        assert_eq!(headway.pause_after(1000, 60 * SECOND), None);
    }

    #[test]
    fn retry_after_is_seconds_or_a_date() {
        let now = "2026-03-01T12:00:00Z".parse().unwrap();
        for (header, seconds) in [
            ("2", Some(2.0)),
            ("0.5", Some(0.5)),
            ("Sun, 01 Mar 2026 12:00:30 GMT", Some(30.0)),
            ("Sun, 01 Mar 2026 11:00:00 GMT", None),
            ("-1", None),
            ("1e999", None),
            ("soon", None),
        ] {
            assert_eq!(
                parse_retry_after(header, now).map(|wait| wait.as_secs_f64()),
                seconds,
                "{header}"
            );
        }
    }
}
