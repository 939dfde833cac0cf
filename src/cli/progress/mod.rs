//! Progress on standard error: a live line on a terminal, and elsewhere a line per cell.

mod outbox;

use crate::engine::live::Live;
use crate::model::cell::Cell;
use crate::model::text::{number, rough_time, times};
use crate::model::time::{self, MILLISECOND, Nanos, SECOND};
use crate::progress::{Progress, TimeLeft};
use crate::report::text::{paragraph, plain};
use itertools::Itertools;
use outbox::Outbox;
use rustix::termios::tcgetwinsize;
use std::collections::VecDeque;
use std::io::{IsTerminal, stderr, stdout};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use unicode_width::UnicodeWidthChar;

/// The least time between two drawings of the live line.
const REDRAW_EVERY: Nanos = 250 * MILLISECOND;
/// The live rate is over this long.
const RATE_WINDOW: Nanos = 3 * SECOND;

/// A notice is waited for, so that it comes before what follows on standard output. A write that
/// takes longer than this is blocked, and is not waited for again.
const NOTICE_PATIENCE: Duration = Duration::from_millis(100);
/// The same when the work is over, after which unwritten text may be lost.
const FINAL_PATIENCE: Duration = Duration::from_secs(2);

/// The width of a terminal that does not tell its own.
const DEFAULT_COLUMNS: usize = 80;

const ERASE_LINE: &str = "\r\x1b[K";

pub struct Display {
    screen: Mutex<Screen>,
    outbox: Arc<Outbox>,
}

struct Screen {
    outbox: Arc<Outbox>,
    is_terminal: bool,
    /// The live line, or where there is none the latest status.
    shown: String,
    /// The running cell's number and name.
    heading: String,
    /// Follows the count of requests that succeeded, as in `/100`.
    goal: String,
    forecast: Option<TimeLeft>,
    is_last: bool,
    /// The redraws within the rate's window.
    history: VecDeque<Redraw>,
}

#[derive(Clone, Copy, Default)]
struct Redraw {
    elapsed: Nanos,
    tokens: f64,
}

impl Display {
    pub fn new() -> Self {
        let is_terminal =
            stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        let outbox = Arc::new(Outbox::new(stderr()));
        let screen = Screen {
            outbox: outbox.clone(),
            is_terminal,
            shown: String::new(),
            heading: String::new(),
            goal: String::new(),
            forecast: None,
            is_last: false,
            history: VecDeque::new(),
        };
        Self { screen: screen.into(), outbox }
    }

    fn screen(&self) -> MutexGuard<'_, Screen> {
        self.screen.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes way for the results.
    pub fn clear(&self) {
        self.screen().clear();
        // The results would have to wait for the same terminal.
        let shares_terminal = stderr().is_terminal() && stdout().is_terminal();
        self.outbox.flush(if shares_terminal { Duration::MAX } else { FINAL_PATIENCE });
    }
}

impl Drop for Display {
    fn drop(&mut self) {
        self.clear();
    }
}

impl Progress for Display {
    fn status(&self, text: &str) {
        self.screen().status(text);
    }

    fn notice(&self, text: &str) {
        self.screen().notice(text);
        self.outbox.flush(NOTICE_PATIENCE);
    }

    fn cell_begins(&self, cell: &Cell, done: usize, of: Option<usize>, left: Option<TimeLeft>) {
        self.screen().cell_begins(cell, done, of, left);
    }

    fn tick(&self, live: &Live, seconds_left: Option<f64>) {
        self.screen().tick(live, seconds_left);
    }
}

impl Screen {
    fn clear(&mut self) {
        if self.is_terminal && !self.shown.is_empty() {
            self.shown.clear();
            self.outbox.lines(ERASE_LINE);
        }
    }

    fn notice(&mut self, text: &str) {
        self.clear();
        self.outbox.lines(&paragraph(text));
    }

    fn status(&mut self, text: &str) {
        let text = plain(text);
        if self.is_terminal {
            // A line that wrapped could not be redrawn in place.
            let line = cut_to_width(&text, terminal_columns() - 1);
            self.outbox.redraw(format!("\r{line}\x1b[K"));
        } else if text != self.shown {
            self.outbox.lines(&format!("{text}\n"));
        }
        self.shown = text;
    }

    fn cell_begins(&mut self, cell: &Cell, done: usize, of: Option<usize>, left: Option<TimeLeft>) {
        let position = match of {
            Some(of) => format!("{}/{of}", done + 1),
            None => (done + 1).to_string(),
        };
        let name = cell.labels.values().cloned().chain([cell.load.describe()]).join(" ");
        self.heading = format!("[{position}] {name}");
        self.forecast = left;
        self.is_last = of == Some(done + 1);
        // With lanes, that is a count of sessions.
        let requests = cell.load.requests.filter(|_| cell.lanes().is_none());
        self.goal = requests.map(|requests| format!("/{requests}")).unwrap_or_default();
        self.history = [Redraw::default()].into();
        self.status(&[self.heading.clone()].into_iter().chain(self.time_left(0, None)).join(" · "));
    }

    /// Of the whole run. What the running cell shows of itself counts before what was forecast for it.
    fn time_left(&self, elapsed: Nanos, of_cell: Option<f64>) -> Option<String> {
        let seconds = match self.forecast {
            Some(TimeLeft { this_cell, later_cells }) => {
                later_cells + of_cell.unwrap_or(this_cell - time::seconds(elapsed)).max(0.0)
            }
            None if self.is_last => of_cell?,
            None => return None,
        };
        Some(format!("about {} left", rough_time(seconds.ceil())))
    }

    fn tick(&mut self, live: &Live, seconds_left: Option<f64>) {
        let is_due =
            self.history.back().is_none_or(|last| live.elapsed >= last.elapsed + REDRAW_EVERY);
        if !self.is_terminal || !is_due {
            return;
        }
        self.history.retain(|redraw| redraw.elapsed + RATE_WINDOW >= live.elapsed);
        let oldest = self.history.front().copied().unwrap_or_default();
        self.history.push_back(Redraw { elapsed: live.elapsed, tokens: live.tokens() });
        let tokens = (live.tokens() - oldest.tokens).max(0.0);
        let rate = tokens / time::seconds(live.elapsed - oldest.elapsed);
        self.status(&self.live_line(live, rate, seconds_left));
    }

    fn live_line(&self, live: &Live, tokens_per_second: f64, seconds_left: Option<f64>) -> String {
        let counts = match (live.ok, live.failed) {
            (0, 0) => "starting".to_owned(),
            (ok, 0) => format!("{ok}{} ok", self.goal),
            (ok, failed) => format!("{ok}{} ok, {failed} failed", self.goal),
        };
        let mut parts = vec![
            self.heading.clone(),
            self.time_left(live.elapsed, seconds_left)
                .unwrap_or_else(|| rough_time(time::seconds(live.elapsed))),
            counts,
            format!("{} in flight", live.in_flight),
            format!("{} tok/s", number(tokens_per_second)),
        ];
        if !live.ttft_us.is_empty() {
            let median_ms = time::ms_of_micros(live.ttft_us.value_at_quantile(0.5));
            parts.push(format!("TTFT {}", times(&[median_ms])));
        }
        parts.join(" · ")
    }
}

fn terminal_columns() -> usize {
    match tcgetwinsize(stderr()) {
        Ok(size) if size.ws_col > 0 => size.ws_col.into(),
        _ => DEFAULT_COLUMNS,
    }
}

/// The start of the text that fits in this many columns.
fn cut_to_width(text: &str, columns: usize) -> &str {
    let mut width = 0;
    for (offset, character) in text.char_indices() {
        width += character.width().unwrap_or(0);
        if width > columns {
            return &text[..offset];
        }
    }
    text
}
