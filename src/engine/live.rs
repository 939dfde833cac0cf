//! Running figures of a cell, for the live panel and for stopping early. Results never use them.

use crate::model::failure::Failure;
use crate::model::record::{Phase, Record, Status};
use crate::model::time::Nanos;

/// The decision to stop early looks at this many of the latest requests.
const RECENT: u32 = u64::BITS;
/// At least this many recent requests must have failed. Otherwise the first failure could stop a cell.
const MIN_FAILURES: u32 = 16;

pub struct Live {
    /// The cell's start, on the monotonic clock.
    pub origin: Nanos,
    pub elapsed: Nanos,
    pub in_flight: u64,
    pub warmups: u64,
    pub ok: u64,
    pub failed: u64,
    /// The number of successful requests, including warm-up. `waited_us` is the sum of their TTFTs, or of
    /// their whole latencies if they have no TTFT.
    pub answered: u64,
    pub waited_us: u64,
    /// The number of token events so far, including the events of requests in flight.
    pub(super) events: u64,
    /// The tokens and events of successful requests. Their ratio converts `events` to an estimate of tokens.
    finished_tokens: u64,
    finished_events: u64,
    /// One bit for each of the latest requests. A bit is set if its request failed.
    recent_failures: u64,
    /// How many bits of `recent_failures` are in use.
    recent: u32,
    latest_failure: Option<Failure>,
}

impl Live {
    pub fn new(origin: Nanos) -> Self {
        Self {
            origin,
            elapsed: 0,
            in_flight: 0,
            warmups: 0,
            ok: 0,
            failed: 0,
            answered: 0,
            waited_us: 0,
            events: 0,
            finished_tokens: 0,
            finished_events: 0,
            recent_failures: 0,
            recent: 0,
            latest_failure: None,
        }
    }

    pub fn add(&mut self, record: &Record) {
        self.recent_failures =
            self.recent_failures << 1 | u64::from(record.status == Status::Failed);
        self.recent = RECENT.min(self.recent + 1);
        if let Some(failure) = &record.error {
            self.latest_failure = Some(failure.clone());
        }
        if record.status == Status::Ok {
            self.finished_tokens += u64::from(record.counted_tokens());
            self.answered += 1;
            self.waited_us += record.ttft_us().or(record.e2e_us()).unwrap_or(0);
            self.finished_events += record.events_us.len() as u64;
        }
        match (record.phase, record.status) {
            (Phase::Warmup, _) => self.warmups += 1,
            (_, Status::Failed) => self.failed += 1,
            (_, Status::Ok) => self.ok += 1,
            _ => {}
        }
    }

    /// Output tokens so far, roughly.
    pub fn tokens(&self) -> f64 {
        match (self.finished_tokens, self.finished_events) {
            (0, _) => self.events as f64,
            (tokens, 0) => tokens as f64,
            (tokens, events) => self.events as f64 * tokens as f64 / events as f64,
        }
    }

    /// The latest failure, if two thirds of the recent requests have failed.
    pub fn mostly_failing(&self) -> Option<&Failure> {
        let failures = self.recent_failures.count_ones();
        if failures < MIN_FAILURES || failures * 3 < self.recent * 2 {
            return None;
        }
        self.latest_failure.as_ref()
    }
}
