//! The sessions of a trace while it is read, and what the readers of all its formats share.

use crate::input::file::File;
use crate::input::object::{Object, number, whole_number};
use crate::input::spool::SpoolWriter;
use crate::model::length::MOST_TOKENS;
use crate::model::session_plan::SessionPlan;
use crate::model::time::{Nanos, SECOND};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::collections::BTreeMap;
use std::ops::Range;
use xxhash_rust::xxh3::Xxh3;

/// No time in a session is this many seconds, so one that is must be in another unit.
const LONGEST_SECONDS: f64 = 365.0 * 86_400.0;

/// Reads the rows of one file.
pub trait Reader {
    fn add(&mut self, file: &File, line: u64, row: Object, sessions: &mut Collection)
    -> Result<()>;

    fn finish(&mut self, sessions: &mut Collection) -> Result<()>;
}

pub struct Recorded {
    /// The trace's own id for it.
    pub name: String,
    pub session_plan: SessionPlan,
    /// Where its transcript is among the others, if it has one.
    pub(super) text: Option<Range<u64>>,
}

/// A conversation's text, in chat's format.
#[derive(Default, Serialize, Deserialize)]
pub struct Transcript {
    pub tools: Value,
    /// What each request adds to the one before: the recorded reply, and what followed it.
    pub turns: Vec<Vec<Value>>,
    /// The limits on the replies, for the requests that have one, by their numbers.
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
    /// A session with no calls is left out.
    pub fn add(
        &mut self,
        name: String,
        session_plan: SessionPlan,
        text: Option<&Transcript>,
    ) -> Result<()> {
        if session_plan.calls.is_empty() {
            return Ok(());
        }
        self.hash.update(format!("{session_plan:?}").as_bytes());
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
        Some(tokens) if tokens <= MOST_TOKENS.into() => Ok(tokens as u32),
        _ => Err(format!("{name} must be a whole number of tokens, up to {MOST_TOKENS}")),
    }
}

/// A field that the row may lack, as `read` understands it. `expected` is for the error if that fails.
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

/// A field in seconds, if the row has it.
pub fn time(row: &Object, name: &str) -> Result<Option<Nanos>, String> {
    // Clocks that disagree leave times a little below 0.
    let nanos = |seconds: f64| {
        (seconds < LONGEST_SECONDS).then(|| (seconds.max(0.0) * SECOND as f64).round() as Nanos)
    };
    optional(row, name, "a number of seconds, of less than a year", |value| nanos(number(value)?))
}
