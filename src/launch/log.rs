//! Reads a server's log to find out why the server died.

use crate::kinds;
use crate::model::text::shorten;
use itertools::Itertools;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

/// A server logs its memory sizes within the first `HEAD_BYTES`, and why it died within the last
/// `TAIL_BYTES`.
const HEAD_BYTES: u64 = 1 << 20;
const TAIL_BYTES: i64 = 64 << 10;
/// How much of a log is quoted in a message.
const QUOTED_LINES: usize = 3;
const QUOTED_CHARACTERS: usize = 300;
const ERROR_WORDS: [&str; 5] = ["error", "exception", "fatal", "panic", "failed"];

pub fn head(path: &Path) -> String {
    read_from(path, SeekFrom::Start(0))
}

pub fn tail(path: &Path) -> String {
    read_from(path, SeekFrom::End(-TAIL_BYTES))
}

/// A log that cannot be read is treated as empty.
fn read_from(path: &Path, start: SeekFrom) -> String {
    let mut bytes = Vec::new();
    if let Ok(mut file) = File::open(path) {
        // The seek fails if the file is too short, and then the whole file is read.
        let _ = file.seek(start);
        let _ = file.take(HEAD_BYTES).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into()
}

pub fn says_out_of_memory(text: &str) -> bool {
    // vLLM also advises on what to do "if you are running out of memory".
    let is_advice = |line: &str| line.contains("if you are running out");
    let has_sign = |line: &str| kinds::out_of_memory_messages().any(|words| line.contains(words));
    text.to_lowercase().lines().any(|line| has_sign(line) && !is_advice(line))
}

/// Whether a line reports an error. The frames of a Python traceback name errors, but are not errors.
fn reports_error(line: &str) -> bool {
    let lower = line.to_lowercase();
    ERROR_WORDS.iter().any(|word| lower.contains(word)) && !line.contains("File \"")
}

/// The lines to quote: the last out-of-memory lines, or else the last error lines, or else the last lines.
pub fn relevant_lines(tail: &str) -> String {
    let lines = || tail.lines().map(str::trim).filter(|line| !line.is_empty());
    let is_relevant = if lines().any(says_out_of_memory) {
        says_out_of_memory
    } else if lines().any(reports_error) {
        reports_error
    } else {
        |_: &str| true
    };
    let last = lines().filter(|line| is_relevant(line)).tail(QUOTED_LINES);
    last.map(|line| shorten(line, QUOTED_CHARACTERS)).dedup().join(" | ")
}
