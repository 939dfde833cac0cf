//! The output during a run.

use crate::support::{Place, Process};
use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{Action, Winsize, tcflow, tcsetwinsize};
use std::fs::File;
use std::io::Read;

const SWEEP: &str = "run --sim -c 1,4 -d 1500ms --output-tokens 8 -o out";

struct Terminal {
    screen: File,
    path: String,
    /// The program's end of the pseudo-terminal. While this file is open, `screen` does not reach end
    /// of file.
    line: File,
}

impl Terminal {
    fn of_width(columns: u16) -> Self {
        let screen =
            openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC).unwrap();
        grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
        tcsetwinsize(&screen, Winsize { ws_row: 24, ws_col: columns, ws_xpixel: 0, ws_ypixel: 0 })
            .unwrap();
        let path = ptsname(&screen, Vec::new()).unwrap().into_string().unwrap();
        Self { screen: screen.into(), line: File::options().write(true).open(&path).unwrap(), path }
    }

    /// Starts a sweep on this terminal. `streams` is a shell redirection without its file name.
    fn start(&self, place: &Place, variables: &str, streams: &str) -> Process {
        let shell =
            format!("unset NO_COLOR; export TERM=xterm {variables}; exec {streams}{}", self.path);
        place.spawn_after(&shell, SWEEP)
    }

    fn shown(self, variables: &str) -> String {
        let place = Place::new();
        let run = self.start(&place, variables, &format!(">{} 2>", self.path));
        let Self { mut screen, line, .. } = self;
        let reader = std::thread::spawn(move || {
            let mut bytes = Vec::new();
            // The read ends with an error when no process has the other end open.
            let _ = screen.read_to_end(&mut bytes);
            String::from_utf8(bytes).unwrap()
        });
        run.wait().exits(0);
        drop(line);
        reader.join().unwrap()
    }
}

#[test]
#[ignore = "needs real time"]
fn a_terminal_shows_each_row_when_its_cell_ends_with_a_panel_below() {
    let shown = Terminal::of_width(120).shown("");
    let (first_row, second_cell) =
        (shown.find("ok/failed").unwrap(), shown.rfind("[2/2]").unwrap());
    assert!(first_row < second_cell, "{shown}");
    for words in
        ["tokens/s", "in flight", "queued", "0 failed", " left", "▆", "\x1b[36m", "Result: "]
    {
        assert!(shown.contains(words), "no {words:?} in {shown}");
    }
    assert!(!shown.contains("\x1b[?1049h"), "it took the whole screen");
}

#[test]
#[ignore = "needs real time"]
fn a_narrow_terminal_keeps_the_main_columns_and_respects_no_color() {
    let shown = Terminal::of_width(50).shown("NO_COLOR=1");
    let results = &shown[shown.find("Simulated vLLM").unwrap()..];
    assert!(!shown.contains("\x1b[36m") && !results.contains('\x1b'), "{shown}");
    assert!(results.lines().all(|line| line.trim_end().chars().count() <= 50), "{results}");
    assert!(
        ["concurrency", "ok/failed", "tokens/s"].iter().all(|it| results.contains(it)),
        "{results}"
    );
}

#[test]
#[ignore = "needs real time"]
fn a_stopped_terminal_does_not_block_the_run() {
    let (terminal, place) = (Terminal::of_width(80), Place::new());
    tcflow(&terminal.line, Action::OOff).unwrap();
    terminal.start(&place, "", "2>").wait().exits(0).says("Report: out/report.html");
}

#[test]
#[ignore = "needs real time"]
fn a_log_has_a_plain_line_for_each_cell() {
    let output = Place::new().inferload(SWEEP);
    assert_eq!(output.stderr.matches(": ok/failed ").count(), 2, "{}", output.stderr);
    assert!(!output.stderr.contains(['\x1b', '\r']) && !output.stdout.contains('\x1b'));
}
