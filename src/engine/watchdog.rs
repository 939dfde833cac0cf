//! The limits on a whole cell: `--watchdog` and `--cell-timeout`.

use super::live::Live;
use super::setup::Setup;
use crate::model::failure::{Failure, FailureKind};
use crate::model::span::Span;
use crate::model::time::{self, MILLISECOND, Nanos};
use std::collections::VecDeque;

/// Throughput has collapsed below this share of its best.
const COLLAPSE: f64 = 0.2;

/// ...while at least this share of the requests that gave the best were in flight.
const AS_BUSY: f64 = 0.9;

/// The limits are checked every few hundredths of a second. After longer than this, the client
/// itself did not run.
const PAUSE: Nanos = 200 * MILLISECOND;

/// A pause disturbs the watchdog only if it is longer than one of this many parts of its window.
const PARTS_OF_WINDOW: u64 = 4;

pub struct CellLimits {
    watchdog: Option<Watchdog>,
    timeout: Option<Span>,
    /// The time that `timeout` is on top of: the cell's `--duration`, and the client's pauses.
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

#[derive(Clone, Copy, Default)]
struct Checkup {
    at: Nanos,
    tokens: f64,
    in_flight: f64,
    /// Requests in flight, summed over the time so far.
    request_seconds: f64,
}

struct Watchdog {
    window: Nanos,
    latest: Checkup,
    /// Reaching back one window.
    history: VecDeque<Checkup>,
    /// Checkups before this time are of a client catching up.
    trusted_from: Nanos,
    /// The best rate over a window, and the mean of the requests in flight during it.
    best_rate: f64,
    best_in_flight: f64,
}

impl Watchdog {
    fn new(window: Nanos) -> Self {
        Self {
            window,
            latest: Checkup::default(),
            history: VecDeque::new(),
            trusted_from: 0,
            best_rate: 0.0,
            best_in_flight: 0.0,
        }
    }

    /// Says what happened, if throughput has collapsed.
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
        // When requests drain away or users think, throughput falls too, and nothing is wrong.
        let busy = (AS_BUSY * self.best_in_flight).max(1.0);
        let was_busy_throughout = self.history.iter().all(|checkup| checkup.in_flight >= busy);
        if !was_busy_throughout {
            return None;
        }
        let best = self.best_rate;
        Some(format!("throughput collapsed from {best:.0} to {rate:.0} tokens/s (--watchdog)"))
    }

    /// Returns the checkup of a window ago, if there is one to trust.
    fn add(&mut self, now: Nanos, tokens: f64, in_flight: f64) -> Option<Checkup> {
        let step = now - self.latest.at;
        let request_seconds = self.latest.request_seconds + in_flight * time::seconds(step);
        self.latest = Checkup { at: now, tokens, in_flight, request_seconds };
        // A pause of the client's looks like a collapse, and the tokens that waited for it like a
        // rate that the server can never match. A much shorter one than the window does neither.
        if step > PAUSE.max(self.window / PARTS_OF_WINDOW) {
            self.history.clear();
            self.trusted_from = now + self.window;
        }
        if now < self.trusted_from {
            return None;
        }
        self.history.push_back(self.latest);
        while self.history.get(1).is_some_and(|checkup| checkup.at + self.window <= now) {
            self.history.pop_front();
        }
        self.history.front().copied().filter(|checkup| checkup.at + self.window <= now)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::time::SECOND;

    /// The second at which a watchdog of 10 s barks. `state` gives the tokens made in each second
    /// and the requests in flight, or None while the client is paused.
    fn barks_at(state: impl Fn(u64) -> Option<(u64, u64)>) -> Option<u64> {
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
            |later| barks_at(|second| Some(if second > 20 { later } else { (100, 8) }));
        assert_eq!([(5, 8), (50, 8), (5, 1)].map(after_20_s), [Some(29), None, None]);
    }

    #[test]
    fn think_time_is_no_collapse_but_a_hang_among_thinking_users_is() {
        let conversation = |second: u64| match second % 40 {
            0..6 => (0, 4),
            6..10 => (400, 4),
            _ => (0, 0),
        };
        assert_eq!(barks_at(|second| Some(conversation(second))), None);
        let hangs = |second| Some(if second < 80 { conversation(second) } else { (0, 4) });
        assert_eq!(barks_at(hangs), Some(90));
    }

    #[test]
    fn a_pause_of_the_clients_is_no_collapse_and_nor_is_what_follows_its_backlog() {
        let paused = |second, rate_afterwards| match second {
            20..220 => None,
            220 => Some((0, 8)),
            221 => Some((20_000, 8)),
            ..300 => Some((100, 8)),
            _ => Some((rate_afterwards, 8)),
        };
        assert_eq!(barks_at(|second| paused(second, 100)), None);
        assert_eq!(barks_at(|second| paused(second, 0)), Some(308));
    }
}
