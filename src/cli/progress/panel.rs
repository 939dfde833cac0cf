//! The live lines that show the running cell.

use super::sparkline::sparkline;
use crate::model::cell::Cell;
use crate::model::results::distribution::{mean, ratio};
use crate::model::sample::{Quantity, Sample};
use crate::model::text::{count, number, percent, times};
use crate::model::time::{self, Nanos, SECOND};
use crate::progress::Snapshot;
use crate::report::text::ABSENT;
use console::style;
use std::collections::VecDeque;

/// Each live figure is averaged over this time.
const WINDOW: Nanos = 2 * SECOND;
/// The most blocks in a sparkline. Each redraw adds one block. A narrow terminal shows fewer blocks.
const LONGEST_SPARKLINE: usize = 60;
const NAME_WIDTH: usize = 10;
const VALUE_WIDTH: usize = 9;

pub struct Panel {
    /// The text after the number of successful requests, such as `/100`.
    goal: String,
    latency_name: &'static str,
    /// The totals at each redraw within the last `WINDOW`.
    totals: VecDeque<Totals>,
    history: VecDeque<SparklinePoint>,
}

/// Running totals from the cell's start, copied from `Live`.
#[derive(Clone, Copy, Default)]
struct Totals {
    elapsed: Nanos,
    tokens: f64,
    answered: u64,
    waited_us: u64,
}

#[derive(Clone, Copy)]
struct SparklinePoint {
    tokens_per_s: Option<f64>,
    latency_ms: Option<f64>,
    in_flight: Option<f64>,
}

impl Panel {
    pub fn new(cell: &Cell) -> Self {
        // With session slots, `--requests` counts sessions and not requests.
        let requests = cell.load.requests.filter(|_| cell.load.session_slots().is_none());
        Self {
            goal: requests.map(|requests| format!("/{}", count(requests))).unwrap_or_default(),
            latency_name: if cell.work.stream { "TTFT" } else { "E2E" },
            totals: [Totals::default()].into(),
            history: VecDeque::new(),
        }
    }

    pub fn drawn_at(&self) -> Nanos {
        self.totals.back().map_or(0, |latest| latest.elapsed)
    }

    /// Adds the snapshot to the history, and returns the panel's lines for a terminal of this width.
    pub fn redraw(&mut self, snapshot: &Snapshot, width: usize) -> Vec<String> {
        self.add(snapshot);
        let sparkline_width = width.saturating_sub(NAME_WIDTH + VALUE_WIDTH + 3);
        let line =
            |name: &str, value: fn(&SparklinePoint) -> Option<f64>, words: fn(f64) -> String| {
                let values = self
                    .history
                    .iter()
                    .skip(self.history.len().saturating_sub(sparkline_width))
                    .map(value);
                let latest = self.history.back().and_then(value).map_or(ABSENT.to_owned(), words);
                format!(
                    "{name:NAME_WIDTH$}{latest:>VALUE_WIDTH$}  {}",
                    style(sparkline(values)).for_stderr().cyan()
                )
            };
        let mut lines = vec![
            line("tokens/s", |it| it.tokens_per_s, number),
            line(self.latency_name, |it| it.latency_ms, |ms| times(&[ms])),
            line("in flight", |it| it.in_flight, |requests| count(requests as u64)),
            self.counts(snapshot),
        ];
        lines.extend(server_line(snapshot.readings));
        lines
    }

    fn add(&mut self, Snapshot { live, .. }: &Snapshot) {
        let now = Totals {
            elapsed: live.elapsed,
            tokens: live.tokens(),
            answered: live.answered,
            waited_us: live.waited_us,
        };
        while self.totals.get(1).is_some_and(|next| next.elapsed + WINDOW <= now.elapsed) {
            self.totals.pop_front();
        }
        let before = self.totals[0];
        self.totals.push_back(now);
        let latency_ms = ratio(
            time::ms_of_micros(now.waited_us - before.waited_us),
            (now.answered - before.answered) as f64,
        );
        self.history.push_back(SparklinePoint {
            tokens_per_s: ratio(
                (now.tokens - before.tokens).max(0.0),
                time::seconds(now.elapsed - before.elapsed),
            ),
            // Long requests end rarely, so keep the last latency until there is a new one.
            latency_ms: latency_ms.or(self.history.back().and_then(|last| last.latency_ms)),
            in_flight: Some(live.in_flight as f64),
        });
        if self.history.len() > LONGEST_SPARKLINE {
            self.history.pop_front();
        }
    }

    fn counts(&self, Snapshot { live, margin_of_error, .. }: &Snapshot) -> String {
        if live.ok + live.failed == 0 {
            return format!("warming up · {} requests done", count(live.warmups));
        }
        let failed = style(format!("{} failed", count(live.failed))).for_stderr();
        let failed = if live.failed > 0 { failed.red().bold() } else { failed };
        let known = margin_of_error
            .filter(|&share| share < 1.0)
            .map(|share| format!(" · ±{:.1}% so far", share * 100.0));
        format!("{}{} ok · {failed}{}", count(live.ok), self.goal, known.unwrap_or_default())
    }
}

/// The line with the server's own metrics. None if no metrics are available.
fn server_line(Sample { engine, gpus, .. }: &Sample) -> Option<String> {
    let of_engine = |quantity| engine.as_ref()?.get(quantity);
    let watts = gpus.iter().filter_map(|gpu| gpu.power_w).reduce(|sum, more| sum + more);
    let parts = [
        of_engine(Quantity::RUNNING).map(|requests| format!("{requests} running")),
        of_engine(Quantity::WAITING).map(|requests| format!("{requests} queued")),
        of_engine(Quantity::KV_USAGE).map(|share| format!("KV {}", percent(share))),
        mean(gpus.iter().filter_map(|gpu| gpu.utilization)).map(|it| format!("GPU {it:.0}%")),
        watts.map(|watts| format!("{watts:.0} W")),
    ];
    let parts: Vec<String> = parts.into_iter().flatten().collect();
    (!parts.is_empty()).then(|| format!("server: {}", parts.join(" · ")))
}
