//! Writes to a stream that may block, such as a terminal after Ctrl-S or a pipe that nobody reads. A separate
//! thread does the writing, so that no other thread has to wait.

use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

/// Lines beyond this many bytes are dropped while the stream is blocked.
const MAX_WAITING: usize = 1 << 20;

pub struct Outbox {
    mailbox: Arc<Mailbox>,
}

/// What the outbox shares with its writing thread.
#[derive(Default)]
struct Mailbox {
    pending: Mutex<Pending>,
    changed: Condvar,
}

/// The text that the writing thread has yet to write, and the state of that thread.
#[derive(Default)]
struct Pending {
    lines: String,
    /// The text below the lines. Only the latest panel is drawn.
    panel: Option<String>,
    /// When the write in progress began.
    writing_since: Option<Instant>,
    is_closed: bool,
}

impl Pending {
    fn has_text(&self) -> bool {
        !self.lines.is_empty() || self.panel.is_some()
    }
}

impl Mailbox {
    fn pending(&self) -> MutexGuard<'_, Pending> {
        self.pending.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn change(&self, change: impl FnOnce(&mut Pending)) {
        change(&mut self.pending());
        self.changed.notify_all();
    }

    /// Waits for text to write. Returns None when the outbox is closed.
    fn next_text(&self) -> Option<(String, Option<String>)> {
        let is_idle = |pending: &mut Pending| !pending.has_text() && !pending.is_closed;
        let mut pending = self.changed.wait_while(self.pending(), is_idle).ok()?;
        if pending.is_closed {
            return None;
        }
        pending.writing_since = Some(Instant::now());
        Some((std::mem::take(&mut pending.lines), pending.panel.take()))
    }
}

impl Outbox {
    /// `write` receives the new lines, and the new panel if there is one.
    pub fn new(mut write: impl FnMut(&str, Option<String>) + Send + 'static) -> Self {
        let mailbox = Arc::<Mailbox>::default();
        let outbox = Self { mailbox: mailbox.clone() };
        std::thread::spawn(move || {
            while let Some((lines, panel)) = mailbox.next_text() {
                write(&lines, panel);
                mailbox.change(|pending| pending.writing_since = None);
            }
        });
        outbox
    }

    /// Sends text that stays on the screen.
    pub fn lines(&self, text: &str) {
        self.mailbox.change(|pending| {
            if pending.lines.len() < MAX_WAITING {
                pending.lines.push_str(text);
            }
        });
    }

    /// Sends text that the next redraw overwrites.
    pub fn redraw(&self, panel: String) {
        self.mailbox.change(|pending| pending.panel = Some(panel));
    }

    /// Waits until all text is written, or until one write has been blocked for `patience`.
    pub fn flush(&self, patience: Duration) {
        let mut pending = self.mailbox.pending();
        while pending.has_text() || pending.writing_since.is_some() {
            let blocked = pending.writing_since.map_or(Duration::ZERO, |since| since.elapsed());
            let Some(left) = patience.checked_sub(blocked) else { return };
            let woken = self.mailbox.changed.wait_timeout(pending, left);
            (pending, _) = woken.unwrap_or_else(PoisonError::into_inner);
        }
    }
}

impl Drop for Outbox {
    fn drop(&mut self) {
        self.mailbox.change(|pending| pending.is_closed = true);
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::io::{Read, Write};

    #[test]
    fn a_blocked_stream_loses_redraws_and_keeps_lines_in_order() {
        let (mut reader, mut writer) = std::io::pipe().unwrap();
        let outbox = Outbox::new(move |lines, panel| {
            write!(writer, "{lines}{}", panel.unwrap_or_default()).unwrap()
        });
        let more_than_a_pipe_holds = ".".repeat(MAX_WAITING);
        outbox.lines(&more_than_a_pipe_holds);
        outbox.flush(Duration::from_millis(10));
        outbox.redraw("lost".to_owned());
        outbox.lines("one ");
        outbox.lines("two ");
        outbox.redraw("lost".to_owned());
        outbox.redraw("three".to_owned());
        let reading = std::thread::spawn(move || {
            let mut text = String::new();
            reader.read_to_string(&mut text).unwrap();
            text
        });
        outbox.flush(Duration::MAX);
        drop(outbox);
        assert_eq!(reading.join().unwrap().trim_start_matches('.'), "one two three");
    }
}
