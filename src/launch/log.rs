//! What a server's log says of its death.

use crate::kinds;
use crate::model::text::shorten;
use itertools::Itertools;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

/// A server has told its sizes within this many bytes, and why it died within the last so many.
const HEAD_BYTES: u64 = 1 << 20;
const TAIL_BYTES: i64 = 64 << 10;
/// How much of a log is quoted in a message.
const QUOTED_LINES: usize = 3;
const QUOTED_CHARACTERS: usize = 300;
const COMPLAINTS: [&str; 5] = ["error", "exception", "fatal", "panic", "failed"];

pub fn head(path: &Path) -> String {
    read_from(path, SeekFrom::Start(0))
}

pub fn tail(path: &Path) -> String {
    read_from(path, SeekFrom::End(-TAIL_BYTES))
}

/// A log that cannot be read is as good as empty.
fn read_from(path: &Path, start: SeekFrom) -> String {
    let mut bytes = Vec::new();
    if let Ok(mut file) = File::open(path) {
        // A file too short to be sought in is read whole.
        let _ = file.seek(start);
        let _ = file.take(HEAD_BYTES).read_to_end(&mut bytes);
    }
    String::from_utf8_lossy(&bytes).into()
}

pub fn says_out_of_memory(text: &str) -> bool {
    // vLLM also advises on what to do "if you are running out of memory".
    let is_advice = |line: &str| line.contains("if you are running out");
    let has_sign = |line: &str| kinds::signs_of_no_memory().any(|words| line.contains(words));
    text.to_lowercase().lines().any(|line| has_sign(line) && !is_advice(line))
}

/// The frames of a Python traceback name errors without being any.
fn complains(line: &str) -> bool {
    let lower = line.to_lowercase();
    COMPLAINTS.iter().any(|word| lower.contains(word)) && !line.contains("File \"")
}

/// The last lines about memory, or else the last complaints, or else the last lines.
pub fn telling_lines(tail: &str) -> String {
    let lines = || tail.lines().map(str::trim).filter(|line| !line.is_empty());
    let is_telling = if lines().any(says_out_of_memory) {
        says_out_of_memory
    } else if lines().any(complains) {
        complains
    } else {
        |_: &str| true
    };
    let last = lines().filter(|line| is_telling(line)).tail(QUOTED_LINES);
    last.map(|line| shorten(line, QUOTED_CHARACTERS)).dedup().join(" | ")
}
