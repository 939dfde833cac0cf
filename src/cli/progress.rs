//! Progress on standard error: a live line on a terminal, and elsewhere a line per cell.

use crate::campaign::Progress;
use crate::engine::live::Live;
use crate::plan::cell::Cell;
use crate::report::text::{number, paragraph, plain, rough_time, times};
use crate::sys::clock::{self, MILLISECOND, Nanos, SECOND};
use std::collections::VecDeque;
use std::io::{IsTerminal, Write, stderr};
use unicode_width::UnicodeWidthChar;

const REDRAW_EVERY: Nanos = 250 * MILLISECOND;
/// The live rate is over this long.
const RATE_WINDOW: Nanos = 3 * SECOND;

pub struct Display(std::sync::Mutex<Screen>);

#[derive(Default)]
struct Screen {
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

/// A closed standard error is no reason to end a measurement.
fn write(text: &str) {
    let _ = stderr().write_all(text.as_bytes());
}

impl Display {
    pub fn new() -> Self {
        let is_terminal =
            stderr().is_terminal() && std::env::var_os("TERM").is_none_or(|term| term != "dumb");
        Self(Screen { is_terminal, ..Screen::default() }.into())
    }

    fn screen(&self) -> std::sync::MutexGuard<'_, Screen> {
        self.0.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
    }

    pub fn clear(&self) {
        self.screen().clear();
    }
}

impl Progress for Display {
    fn status(&self, text: &str) {
        self.screen().status(text);
    }

    fn notice(&self, text: &str) {
        self.clear();
        write(&paragraph(text));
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
            write("\r\x1b[K");
        }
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
            write(&format!("\r{}\x1b[K", text.chars().take_while(fits).collect::<String>()));
        } else if text != self.shown {
            write(&format!("{text}\n"));
        }
        self.shown = text;
    }

    fn cell_begins(&mut self, cell: &Cell, done: usize, of: Option<usize>) {
        let (first_done, since) = *self.first.get_or_insert((done, clock::now()));
        // From the cells of this process so far, once there are enough to go by.
        let left = of.filter(|_| done >= first_done + 3).map(|of| {
            clock::seconds(clock::now() - since) / (done - first_done) as f64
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
        let rate = (live.tokens() - before).max(0.0) / clock::seconds(live.elapsed - since);
        let mut parts = vec![self.cell.clone(), rough_time(clock::seconds(live.elapsed))];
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
