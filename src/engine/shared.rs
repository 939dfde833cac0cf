//! The state that a cell's threads share. Workers access it once per request or once per tick, and never for
//! a token.

use super::feed::Feed;
use super::slots::Slots;
use crate::model::record::Phase;
use crate::model::span::Span;
use crate::model::time::Nanos;
use crate::schedule::{Evidence, Schedule, Ticket};
use crate::sys::clock;
use crate::workload::session::{Purpose, Session};
use std::sync::OnceLock;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use tokio::sync::Mutex;

/// A time, relative to the cell's start, that can only be moved earlier.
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

/// The schedule and the request bodies. They advance together, under one lock.
pub struct Supply {
    pub schedule: Schedule,
    pub warmup: Feed,
    pub measure: Feed,
}

pub struct Shared {
    pub supply: Mutex<Supply>,
    pub slots: Slots,
    /// The cell's start, on the monotonic clock. It is set when every worker has opened its connections.
    pub start: OnceLock<Nanos>,
    /// No new request starts after this time.
    pub stop: Deadline,
    /// Requests in flight are cut off at this time.
    pub cut_off: Deadline,
    /// The latency of the first successful request.
    pub first_latency: OnceLock<Nanos>,
    /// The number of jobs whose first request has received a token, or has ended without a token.
    pub jobs_begun: AtomicU64,
    pub jobs_ended: AtomicU64,
    pub in_flight: AtomicU64,
    pub peak_in_flight: AtomicU64,
    /// Token events so far, for the live display.
    pub events: AtomicU64,
}

impl Shared {
    pub fn new(supply: Supply, slots: Slots) -> Self {
        Self {
            supply: Mutex::new(supply),
            slots,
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

    /// Waits for the cell to start, and returns the start time.
    pub fn origin(&self) -> Nanos {
        *self.start.wait()
    }

    /// Time since the cell's start.
    pub fn elapsed(&self) -> Nanos {
        clock::now().saturating_sub(self.origin())
    }

    /// Stops sending. If there is a `drain`, requests that are still in flight after it are cut off.
    pub fn stop_sending(&self, drain: Option<Span>) {
        let now = self.elapsed();
        self.stop.advance(Some(now));
        self.cut_off.advance(drain.map(|drain| now + drain.0));
        self.slots.release();
    }

    /// Ends the cell now.
    pub fn abort(&self) {
        self.stop_sending(Some(Span(0)));
    }

    /// The next session, or None if the cell has started its last session. The session has no ticket if each
    /// of its requests takes its own ticket.
    pub async fn take(&self) -> Option<(Option<Ticket>, Session)> {
        let mut supply = self.supply.lock().await;
        let ticket = if supply.schedule.is_of_requests() {
            (self.elapsed() < self.stop.get()).then_some(None)?
        } else {
            Some(self.next_ticket(&mut supply.schedule)?)
        };
        let is_warmup = ticket.is_some_and(|ticket| ticket.phase == Phase::Warmup);
        let feed = if is_warmup { &mut supply.warmup } else { &mut supply.measure };
        let Some(session) = feed.next().await else {
            self.slots.note_out_of_sessions();
            return None;
        };
        Some((ticket, session))
    }

    /// Takes the ticket for one request of a session that has no ticket. None if the cell sends no more
    /// requests.
    pub async fn take_for_request(&self, purpose: Purpose) -> Option<Ticket> {
        let schedule = &mut self.supply.lock().await.schedule;
        match purpose {
            Purpose::Turn => self.next_ticket(schedule),
            Purpose::Priming | Purpose::Resuming => Some(schedule.next_of_opening()),
        }
    }

    fn next_ticket(&self, schedule: &mut Schedule) -> Option<Ticket> {
        let now = self.elapsed();
        if now >= self.stop.get() {
            return None;
        }
        schedule.note(Evidence {
            first_latency: self.first_latency.get().copied(),
            begun: self.jobs_begun.load(Relaxed),
            ended: self.jobs_ended.load(Relaxed),
        });
        let ticket = schedule.next(now);
        self.stop.advance(schedule.deadline());
        self.cut_off.advance(schedule.cut_off());
        ticket
    }
}
