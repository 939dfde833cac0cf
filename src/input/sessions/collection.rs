//! The sessions that have been read from a trace so far, and the helpers that the readers of all formats
//! share.

use crate::input::file::File;
use crate::input::object::{Object, number, whole_number};
use crate::input::spool::SpoolWriter;
use crate::model::length::MAX_TOKENS;
use crate::model::session_plan::SessionPlan;
use crate::model::time::{Nanos, SECOND};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::ops::Range;
use xxhash_rust::xxh3::Xxh3;

/// One year. No time in a session is this long, so such a value is probably not in seconds.
const LONGEST_SECONDS: f64 = 365.0 * 86_400.0;

/// Reads the rows of one file.
pub trait Reader {
    fn add(&mut self, file: &File, line: u64, row: Object, sessions: &mut Collection)
    -> Result<()>;

    fn finish(&mut self, sessions: &mut Collection) -> Result<()>;
}

/// One session that was read from a trace.
pub struct Recorded {
    /// The session's id in the trace.
    pub name: String,
    pub session_plan: SessionPlan,
    /// The byte range of the session's transcript in the temporary file. None if the trace has no text.
    pub(super) text: Option<Range<u64>>,
}

/// A conversation's text, in the chat format.
#[derive(Default, Serialize, Deserialize)]
pub struct Transcript {
    pub tools: Value,
    /// The messages that each request adds to the previous request: the recorded reply, and the messages
    /// after it.
    pub turns: Vec<Vec<Value>>,
    /// The output token limits, by request index. A request without a limit has no entry.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub limits: BTreeMap<usize, u32>,
}

#[derive(Default)]
pub struct Collection {
    pub all: Vec<Recorded>,
    pub hash: Xxh3,
    pub transcripts: Option<SpoolWriter>,
}

impl Collection {
    /// Adds a session, unless it has no calls.
    pub fn add(
        &mut self,
        name: String,
        session_plan: SessionPlan,
        text: Option<&Transcript>,
    ) -> Result<()> {
        if session_plan.calls.is_empty() {
            return Ok(());
        }
        // Results folders hold this hash, and `--resume` compares it. So this text must not change, and neither
        // must the `Debug` text of a call or a step.
        let SessionPlan { calls, chains } = &session_plan;
        self.hash.update(format!("Outline {{ calls: {calls:?}, chains: {chains:?} }}").as_bytes());
        let text = text.map(|text| self.keep(text)).transpose()?;
        self.all.push(Recorded { name, session_plan, text });
        Ok(())
    }

    fn keep(&mut self, text: &Transcript) -> Result<Range<u64>> {
        let bytes = serde_json::to_vec(text)?;
        self.hash.update(&bytes);
        match &mut self.transcripts {
            Some(spool) => spool.append(&bytes),
            none => none.insert(SpoolWriter::new()?).append(&bytes),
        }
    }
}

pub fn tokens(row: &Object, name: &str) -> Result<u32, String> {
    match whole_number(row.value(name)) {
        Some(tokens) if tokens <= MAX_TOKENS.into() => Ok(tokens as u32),
        _ => Err(format!("{name} must be a whole number of tokens, up to {MAX_TOKENS}")),
    }
}

/// Parses an optional field with `read`. If parsing fails, the error says that the field must be `expected`.
pub fn optional<T>(
    row: &Object,
    name: &str,
    expected: &str,
    read: impl Fn(&Value) -> Option<T>,
) -> Result<Option<T>, String> {
    match row.value(name) {
        Value::Null => Ok(None),
        value => read(value).map(Some).ok_or_else(|| format!("{name} must be {expected}")),
    }
}

/// Reads a field that is in seconds. None if the row does not have the field.
pub fn time(row: &Object, name: &str) -> Result<Option<Nanos>, String> {
    // Clock skew can make a time slightly negative. Such a time counts as 0.
    let nanos = |seconds: f64| {
        (seconds < LONGEST_SECONDS).then(|| (seconds.max(0.0) * SECOND as f64).round() as Nanos)
    };
    optional(row, name, "a number of seconds, of less than a year", |value| nanos(number(value)?))
}
