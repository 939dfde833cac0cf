//! The limits on a whole cell: `--watchdog` and `--cell-timeout`.

use super::live::Live;
use super::setup::Setup;
use crate::model::failure::{Failure, FailureKind};
use crate::model::span::Span;
use crate::model::time::{self, MILLISECOND, Nanos};
use std::collections::VecDeque;

/// Throughput has collapsed if it falls below this share of its best value.
const COLLAPSE: f64 = 0.2;

/// A collapse also requires at least this share of the requests in flight that produced the best throughput.
const AS_BUSY: f64 = 0.9;

/// The limits are checked every few tens of milliseconds. A longer interval than this means that the client
/// itself did not run.
const PAUSE: Nanos = 200 * MILLISECOND;

/// A pause disturbs the watchdog only if it is longer than the window divided by this number.
const PARTS_OF_WINDOW: u64 = 4;

pub struct CellLimits {
    watchdog: Option<Watchdog>,
    timeout: Option<Span>,
    /// The time that does not count towards `timeout`: the cell's `--duration`, and the client's pauses.
    allowance: Nanos,
    latest_check: Nanos,
}

impl CellLimits {
    pub fn new(setup: &Setup) -> Self {
        Self {
            watchdog: setup.cell.watchdog.map(|window| Watchdog::new(window.0)),
            timeout: setup.client.cell_timeout,
            allowance: setup.cell.load.duration.unwrap_or_default().0,
            latest_check: 0,
        }
    }

    /// The failure of a cell that is over a limit.
    pub fn check(&mut self, live: &Live) -> Option<Failure> {
        let now = live.elapsed;
        let since_check = now - self.latest_check;
        self.latest_check = now;
        if since_check > PAUSE {
            self.allowance += since_check;
        }
        if let Some(watchdog) = &mut self.watchdog
            && let Some(message) = watchdog.observe(now, live.tokens(), live.in_flight)
        {
            return Some(Failure::new(FailureKind::Collapse, message));
        }
        let timeout = self.timeout?;
        if now.saturating_sub(self.allowance) <= timeout.0 {
            return None;
        }
        let message = format!("the cell was not done within {timeout} (--cell-timeout)");
        Some(Failure::new(FailureKind::Timeout, message))
    }
}

/// The cell's state at the time `at`. `tokens` is the total that has been received so far.
#[derive(Clone, Copy, Default)]
struct Sample {
    at: Nanos,
    tokens: f64,
    in_flight: f64,
    /// The number of requests in flight, integrated over the time so far.
    request_seconds: f64,
}

struct Watchdog {
    window: Nanos,
    latest: Sample,
    /// The samples of the last window.
    history: VecDeque<Sample>,
    /// Samples before this time are ignored, because the client is catching up after a pause.
    trusted_from: Nanos,
    /// The best tokens per second over one window. `best_in_flight` is the mean number of requests in flight
    /// during that window.
    best_rate: f64,
    best_in_flight: f64,
}

impl Watchdog {
    fn new(window: Nanos) -> Self {
        Self {
            window,
            latest: Sample::default(),
            history: VecDeque::new(),
            trusted_from: 0,
            best_rate: 0.0,
            best_in_flight: 0.0,
        }
    }

    /// Adds a sample. Returns a message if throughput has collapsed.
    fn observe(&mut self, now: Nanos, tokens: f64, in_flight: u64) -> Option<String> {
        let first = self.add(now, tokens, in_flight as f64)?;
        let seconds = time::seconds(now - first.at);
        let rate = (tokens - first.tokens) / seconds;
        if rate > self.best_rate {
            self.best_rate = rate;
            self.best_in_flight = (self.latest.request_seconds - first.request_seconds) / seconds;
        }
        if rate >= COLLAPSE * self.best_rate {
            return None;
        }
        // Throughput also falls when requests drain or users think, and that is not a fault.
        let busy = (AS_BUSY * self.best_in_flight).max(1.0);
        let was_busy_throughout = self.history.iter().all(|sample| sample.in_flight >= busy);
        if !was_busy_throughout {
            return None;
        }
        let best = self.best_rate;
        Some(format!("throughput collapsed from {best:.0} to {rate:.0} tokens/s (--watchdog)"))
    }

    /// Adds a sample. Returns the sample from one window ago, if there is a trusted sample that old.
    fn add(&mut self, now: Nanos, tokens: f64, in_flight: f64) -> Option<Sample> {
        let step = now - self.latest.at;
        let request_seconds = self.latest.request_seconds + in_flight * time::seconds(step);
        self.latest = Sample { at: now, tokens, in_flight, request_seconds };
        // A client pause looks like a collapse. The tokens that queued during the pause then look like a rate
        // that the server can never match. A pause that is much shorter than the window has neither effect.
        if step > PAUSE.max(self.window / PARTS_OF_WINDOW) {
            self.history.clear();
            self.trusted_from = now + self.window;
        }
        if now < self.trusted_from {
            return None;
        }
        self.history.push_back(self.latest);
        while self.history.get(1).is_some_and(|sample| sample.at + self.window <= now) {
            self.history.pop_front();
        }
        self.history.front().copied().filter(|sample| sample.at + self.window <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::SECOND;

    /// The second at which a watchdog with a 10 s window triggers. `state` returns the tokens generated in
    /// each second and the requests in flight, or None while the client is paused.
    fn triggers_at(state: impl Fn(u64) -> Option<(u64, u64)>) -> Option<u64> {
        let mut watchdog = Watchdog::new(10 * SECOND);
        let mut tokens = 0;
        for second in 1..400 {
            let Some((made, in_flight)) = state(second) else { continue };
            tokens += made;
            if watchdog.observe(second * SECOND, tokens as f64, in_flight).is_some() {
                return Some(second);
            }
        }
        None
    }

    #[test]
    fn a_collapse_ends_the_cell_but_a_dip_or_a_drain_does_not() {
        let after_20_s =
            |later| triggers_at(|second| Some(if second > 20 { later } else { (100, 8) }));
        assert_eq!([(5, 8), (50, 8), (5, 1)].map(after_20_s), [Some(29), None, None]);
    }

    #[test]
    fn think_time_is_no_collapse_but_a_hang_among_thinking_users_is() {
        let conversation = |second: u64| match second % 40 {
            0..6 => (0, 4),
            6..10 => (400, 4),
            _ => (0, 0),
        };
        assert_eq!(triggers_at(|second| Some(conversation(second))), None);
        let hangs = |second| Some(if second < 80 { conversation(second) } else { (0, 4) });
        assert_eq!(triggers_at(hangs), Some(90));
    }

    #[test]
    fn neither_a_client_pause_nor_the_rate_after_its_backlog_is_a_collapse() {
        let paused = |second, rate_afterwards| match second {
            20..220 => None,
            220 => Some((0, 8)),
            221 => Some((20_000, 8)),
            ..300 => Some((100, 8)),
            _ => Some((rate_afterwards, 8)),
        };
        assert_eq!(triggers_at(|second| paused(second, 100)), None);
        assert_eq!(triggers_at(|second| paused(second, 0)), Some(308));
    }
}
