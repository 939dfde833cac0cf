//! TraceLab's format: a row for each call, with its lengths, what the vendor had cached, and events.

use super::{Collection, Format, tokens};
use crate::input::object::label;
use crate::input::rows::Rows;
use crate::input::text::File;
use crate::model::outline::{Outline, Shares};
use crate::model::time::Nanos;
use anyhow::Result;
use indexmap::IndexMap;
use jiff::Timestamp;
use serde_json::Value;

pub const FORMAT: Format =
    Format { name: "TraceLab's", marks: &["sessionid", "roundindex", "inputtokenstotal"], read };

/// A call is sent at about the last of these events, and ends at the last of any other.
const INPUT_EVENTS: [&str; 2] = ["user_message", "tool_result"];

struct Round {
    index: u64,
    input: u32,
    cached: u32,
    output: u32,
    start: Option<Timestamp>,
    end: Option<Timestamp>,
}

fn read(file: &File, rows: Rows, sessions: &mut Collection) -> Result<()> {
    // A session's rows need not be together, or in order.
    let mut by_session: IndexMap<String, Vec<Round>> = IndexMap::new();
    for row in rows {
        let (line, row) = row?;
        let round = Round::new(&row).map_err(|problem| file.error_at(line, problem))?;
        by_session.entry(label(&row["session_id"])).or_default().push(round);
    }
    for (name, mut rounds) in by_session {
        rounds.sort_by_key(|round| round.index);
        sessions.add(name, outline(&rounds), None)?;
    }
    Ok(())
}

impl Round {
    fn new(row: &Value) -> Result<Self, String> {
        if row["session_id"].is_null() {
            return Err("it has no session_id; mend or remove it".into());
        }
        let mut round = Self {
            index: row["round_index"].as_u64().ok_or("round_index must be a whole number")?,
            input: tokens(row, "input_tokens_total")?,
            cached: tokens(row, "prefix_tokens")?,
            output: tokens(row, "output_tokens")?,
            start: None,
            end: None,
        };
        for event in row["timing_events"].as_array().into_iter().flatten() {
            let Some(stamp) = event["timestamp"].as_str() else { continue };
            let at = stamp.parse().map_err(|_| {
                format!("{stamp} is not a time such as 2026-06-01T05:40:31.696Z; mend it")
            })?;
            let is_input = INPUT_EVENTS.iter().any(|&kind| event["event_type"] == kind);
            let latest = if is_input { &mut round.start } else { &mut round.end };
            *latest = (*latest).max(Some(at));
        }
        Ok(round)
    }
}

/// A prompt shares with the one before it as much as the vendor found cached. What a first prompt
/// found was left by sessions that the trace does not name, so it shares nothing.
fn outline(rounds: &[Round]) -> Outline {
    let mut outline = Outline::of_one_agent();
    for (number, round) in rounds.iter().enumerate() {
        let mut pause = 0;
        let mut shares = Shares::Nothing;
        if let Some(call) = number.checked_sub(1) {
            let before = &rounds[call];
            if let Some((end, start)) = before.end.zip(round.start) {
                pause = Nanos::try_from(end.duration_until(start).as_nanos()).unwrap_or(0);
            }
            if let tokens @ 1.. = round.cached.min(before.input).min(round.input) {
                shares = Shares::Start { call, tokens };
            }
        }
        outline.push(pause, Some(round.input), Some(round.output), shares);
    }
    outline
}
