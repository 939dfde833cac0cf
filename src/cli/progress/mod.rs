//! Progress on standard error: a live line on a terminal, and elsewhere a line per cell.

mod outbox;

use crate::engine::live::Live;
use crate::model::cell::Cell;
use crate::model::text::{number, rough_time, times};
use crate::model::time::{self, MILLISECOND, Nanos, SECOND};
use crate::progress::Progress;
use crate::report::text::{paragraph, plain};
use crate::sys::clock;
use outbox::Outbox;
use std::collections::VecDeque;
use std::io::{IsTerminal, stderr, stdout};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::Duration;
use unicode_width::UnicodeWidthChar;

const REDRAW_EVERY: Nanos = 250 * MILLISECOND;
/// The live rate is over this long.
const RATE_WINDOW: Nanos = 3 * SECOND;

/// A notice is waited for, so that it comes before what follows on standard output. A write that
/// takes longer than this is blocked, and is not waited for again.
const NOTICE_PATIENCE: Duration = Duration::from_millis(100);
/// The same when the work is over, after which unwritten text may be lost.
const FINAL_PATIENCE: Duration = Duration::from_secs(2);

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
    cell: String,
    goal: String,
    /// The number of the first cell, and when it began.
    first: Option<(usize, Nanos)>,
    /// Times and token totals of recent redraws.
    history: VecDeque<(Nanos, f64)>,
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
            cell: String::new(),
            goal: String::new(),
            first: None,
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

    fn cell_begins(&self, cell: &Cell, done: usize, of: Option<usize>) {
        self.screen().cell_begins(cell, done, of);
    }

    fn tick(&self, live: &Live) {
        self.screen().tick(live);
    }
}

impl Screen {
    fn clear(&mut self) {
        if self.is_terminal && !std::mem::take(&mut self.shown).is_empty() {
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
            let columns =
                rustix::termios::tcgetwinsize(stderr()).map_or(0, |size| usize::from(size.ws_col));
            let mut room = if columns == 0 { 79 } else { columns - 1 };
            let fits = |character: &char| {
                room.checked_sub(character.width().unwrap_or(0)).map(|left| room = left).is_some()
            };
            let line: String = text.chars().take_while(fits).collect();
            self.outbox.redraw(format!("\r{line}\x1b[K"));
        } else if text != self.shown {
            self.outbox.lines(&format!("{text}\n"));
        }
        self.shown = text;
    }

    fn cell_begins(&mut self, cell: &Cell, done: usize, of: Option<usize>) {
        let (first_done, since) = *self.first.get_or_insert((done, clock::now()));
        // From the cells of this process so far, once there are enough to go by.
        let left = of.filter(|_| done >= first_done + 3).map(|of| {
            time::seconds(clock::now() - since) / (done - first_done) as f64
                * of.saturating_sub(done) as f64
        });
        let (of, left) = (
            of.map(|of| format!("/{of}")),
            left.map(|left| format!(", {} left", rough_time(left))),
        );
        let name: Vec<String> =
            cell.labels.values().cloned().chain([cell.load.describe()]).collect();
        self.cell = format!(
            "[{}{}{}] {}",
            done + 1,
            of.unwrap_or_default(),
            left.unwrap_or_default(),
            name.join(" ")
        );
        self.goal = cell.load.requests.map(|requests| format!("/{requests}")).unwrap_or_default();
        self.history = [(0, 0.0)].into();
        self.status(&self.cell.clone());
    }

    fn tick(&mut self, live: &Live) {
        if !self.is_terminal
            || self.history.back().is_some_and(|&(drawn, _)| live.elapsed < drawn + REDRAW_EVERY)
        {
            return;
        }
        self.history.retain(|&(at, _)| at + RATE_WINDOW >= live.elapsed);
        let (since, before) = self.history.front().copied().unwrap_or_default();
        self.history.push_back((live.elapsed, live.tokens()));
        let rate = (live.tokens() - before).max(0.0) / time::seconds(live.elapsed - since);
        let mut parts = vec![self.cell.clone(), rough_time(time::seconds(live.elapsed))];
        parts.push(match (live.ok, live.failed) {
            (0, 0) => "starting".to_owned(),
            (ok, 0) => format!("{ok}{} ok", self.goal),
            (ok, failed) => format!("{ok}{} ok, {failed} failed", self.goal),
        });
        parts.push(format!("{} in flight · {} tok/s", live.in_flight, number(rate)));
        if !live.ttft_us.is_empty() {
            parts.push(format!(
                "TTFT {}",
                times(&[live.ttft_us.value_at_quantile(0.5) as f64 / 1e3])
            ));
        }
        self.status(&parts.join(" · "));
    }
}
