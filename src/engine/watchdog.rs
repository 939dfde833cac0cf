//! Noticing that a cell's throughput has collapsed.

use crate::sys::clock::{self, Nanos};
use std::collections::VecDeque;

/// Throughput has collapsed below this share of its best.
const COLLAPSE: f64 = 0.2;

pub struct Watchdog {
    window: Nanos,
    /// Times and token totals, reaching back one window.
    history: VecDeque<(Nanos, f64)>,
    /// The best rate over a window, and the requests in flight then.
    best: (f64, u64),
}

impl Watchdog {
    pub fn new(window: Nanos) -> Self {
        Self { window, history: VecDeque::new(), best: (0.0, 0) }
    }

    /// Says what happened, if throughput has collapsed.
    pub fn observe(&mut self, now: Nanos, tokens: f64, in_flight: u64) -> Option<String> {
        self.history.push_back((now, tokens));
        while self.history.get(1).is_some_and(|&(at, _)| at + self.window <= now) {
            self.history.pop_front();
        }
        let (since, before) =
            self.history.front().copied().filter(|&(at, _)| at + self.window <= now)?;
        let rate = (tokens - before) / clock::seconds(now - since);
        if rate > self.best.0 {
            self.best = (rate, in_flight);
        }
        // When requests drain away, so does throughput, and nothing is wrong.
        let (best, busy) = self.best;
        (rate < COLLAPSE * best && in_flight > 0 && in_flight * 10 >= busy * 9).then(|| {
            format!("throughput collapsed from {best:.0} to {rate:.0} tokens/s (--watchdog)")
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::sys::clock::SECOND;

    /// The second at which it barks, if 100 tokens/s from 8 streams change to these at 20 s.
    fn barks_at(rate: u64, in_flight: u64) -> Option<u64> {
        let mut watchdog = Watchdog::new(10 * SECOND);
        (0..60u64).find(|&second| {
            let tokens = 100 * second.min(20) + rate * second.saturating_sub(20);
            watchdog
                .observe(second * SECOND, tokens as f64, if second > 20 { in_flight } else { 8 })
                .is_some()
        })
    }

    #[test]
    fn a_collapse_ends_the_cell_but_a_dip_or_a_drain_does_not() {
        assert_eq!([barks_at(5, 8), barks_at(50, 8), barks_at(5, 1)], [Some(29), None, None]);
    }
}
