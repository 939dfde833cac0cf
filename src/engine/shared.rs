//! The little that a cell's threads share. Workers touch it once a request or once a tick, and
//! never for a token.

use super::feed::Feed;
use crate::model::record::Phase;
use crate::model::span::Span;
use crate::model::time::Nanos;
use crate::schedule::{Evidence, Schedule, Ticket};
use crate::sys::clock;
use crate::workload::script::Job;
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use tokio::sync::Mutex;

/// A time from the cell's start that can only be brought forward.
pub struct Deadline(AtomicU64);

impl Deadline {
    pub fn never() -> Self {
        Self(AtomicU64::new(Nanos::MAX))
    }

    pub fn get(&self) -> Nanos {
        self.0.load(Relaxed)
    }

    pub fn advance(&self, to: Option<Nanos>) {
        self.0.fetch_min(to.unwrap_or(Nanos::MAX), Relaxed);
    }
}

/// The schedule and the bodies move in step, under one lock.
pub struct Supply {
    pub schedule: Schedule,
    pub warmup: Feed,
    pub measure: Feed,
}

pub struct Shared {
    pub supply: Mutex<Supply>,
    /// On the monotonic clock. It is set once every worker has its connections.
    pub start: OnceLock<Nanos>,
    /// No request is taken from then on.
    pub stop: Deadline,
    /// Requests in flight end then.
    pub cut_off: Deadline,
    /// How long the first request to succeed took.
    pub first_latency: OnceLock<Nanos>,
    /// The jobs whose first request has had a token, or has ended without.
    pub jobs_begun: AtomicU64,
    pub jobs_ended: AtomicU64,
    pub in_flight: AtomicU64,
    pub peak_in_flight: AtomicU64,
    /// Token events so far, for the live display.
    pub events: AtomicU64,
}

impl Shared {
    pub fn new(supply: Supply) -> Self {
        Self {
            supply: Mutex::new(supply),
            start: OnceLock::new(),
            stop: Deadline::never(),
            cut_off: Deadline::never(),
            first_latency: OnceLock::new(),
            jobs_begun: AtomicU64::new(0),
            jobs_ended: AtomicU64::new(0),
            in_flight: AtomicU64::new(0),
            peak_in_flight: AtomicU64::new(0),
            events: AtomicU64::new(0),
        }
    }

    /// Waits for the cell to start, and returns when it did.
    pub fn origin(&self) -> Nanos {
        *self.start.wait()
    }

    /// Time since the cell's start.
    pub fn elapsed(&self) -> Nanos {
        clock::now().saturating_sub(self.origin())
    }

    /// Sends no more, and cuts off what is still in flight after any `drain`.
    pub fn stop_sending(&self, drain: Option<Span>) {
        let now = self.elapsed();
        self.stop.advance(Some(now));
        self.cut_off.advance(drain.map(|drain| now + drain.0));
    }

    /// Ends the cell now.
    pub fn abort(&self) {
        self.stop_sending(Some(Span(0)));
    }

    /// The next request to send, or None when the cell has sent its last.
    pub async fn take(&self) -> Option<(Ticket, Job)> {
        let mut supply = self.supply.lock().await;
        let now = self.elapsed();
        if now >= self.stop.get() {
            return None;
        }
        supply.schedule.note(Evidence {
            first_latency: self.first_latency.get().copied(),
            begun: self.jobs_begun.load(Relaxed),
            ended: self.jobs_ended.load(Relaxed),
        });
        let ticket = supply.schedule.next(now);
        self.stop.advance(supply.schedule.deadline());
        self.cut_off.advance(supply.schedule.cut_off());
        let ticket = ticket?;
        let feed = match ticket.phase {
            Phase::Warmup => &mut supply.warmup,
            Phase::Measure => &mut supply.measure,
        };
        Some((ticket, feed.next().await?))
    }
}
