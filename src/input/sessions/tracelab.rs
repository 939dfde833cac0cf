//! TraceLab's format: a row for each call, with its lengths, its events, and the number of tokens that the
//! vendor had cached.

use super::collection::{Collection, Reader, optional, tokens};
use crate::input::file::File;
use crate::input::object::{Object, decoded, label, number, whole_number};
use crate::input::time::{date, unix_unit};
use crate::model::session_plan::{SessionPlan, Shares};
use crate::model::time::Nanos;
use anyhow::Result;
use indexmap::IndexMap;
use serde_json::Value;
use std::collections::BTreeMap;

/// A call starts at about the time of the last of these events. It ends at the last event of any other type.
const INPUT_EVENTS: [&str; 2] = ["user_message", "tool_result"];

/// The rounds of each session, by project and session id, and then by round index. A session's rows do not
/// need to be adjacent or in order.
#[derive(Default)]
pub struct Rounds(IndexMap<[String; 2], BTreeMap<u64, Round>>);

/// One call to the model. `input`, `cached` and `output` are token counts.
struct Round {
    input: u32,
    cached: u32,
    output: u32,
    /// The start and the end of the call, as Unix times in nanoseconds. Each is None if no event gives that
    /// time.
    start: Option<i128>,
    end: Option<i128>,
}

impl Reader for Rounds {
    fn add(&mut self, file: &File, line: u64, row: Object, _: &mut Collection) -> Result<()> {
        self.add_round(&row).map_err(|problem| file.error_at(line, problem))
    }

    fn finish(&mut self, sessions: &mut Collection) -> Result<()> {
        for ([_, name], rounds) in std::mem::take(&mut self.0) {
            sessions.add(name, session_plan(&Vec::from_iter(rounds.into_values())), None)?;
        }
        Ok(())
    }
}

impl Rounds {
    fn add_round(&mut self, row: &Object) -> Result<(), String> {
        if row.value("session_id").is_null() {
            return Err("the row has no session_id; fix or remove it".into());
        }
        let index =
            whole_number(row.value("round_index")).ok_or("round_index must be a whole number")?;
        let session =
            self.0.entry(["project", "session_id"].map(|name| label(row.value(name)))).or_default();
        match session.insert(index, Round::new(row)?) {
            Some(_) => {
                Err(format!("the session already has a round {index}; remove the repeated row"))
            }
            None => Ok(()),
        }
    }
}

impl Round {
    fn new(row: &Object) -> Result<Self, String> {
        let mut round = Self {
            input: tokens(row, "input_tokens_total")?,
            cached: tokens(row, "prefix_tokens")?,
            output: tokens(row, "output_tokens")?,
            start: None,
            end: None,
        };
        let objects = |list: &Value| {
            decoded(list).as_array()?.iter().map(Object::of).collect::<Option<Vec<_>>>()
        };
        for event in
            optional(row, "timing_events", "a JSON list of events", objects)?.into_iter().flatten()
        {
            let at = optional(
                &event,
                "timestamp",
                "a Unix time, or a date such as 2026-06-01T05:40:31.696Z",
                instant,
            )?;
            let is_input = INPUT_EVENTS.iter().any(|&kind| event.value("event_type") == kind);
            let latest = if is_input { &mut round.start } else { &mut round.end };
            *latest = (*latest).max(at);
        }
        Ok(round)
    }
}

fn instant(value: &Value) -> Option<i128> {
    match number(value) {
        Some(number) => unix_unit(number)?.nanos(number),
        None => date(value.as_str()?),
    }
}

/// Builds a session plan in which each prompt shares its cached tokens with the previous prompt. The first
/// prompt shares nothing, because its cached tokens came from sessions that the trace does not identify.
fn session_plan(rounds: &[Round]) -> SessionPlan {
    let mut session_plan = SessionPlan::of_one_agent();
    for (number, round) in rounds.iter().enumerate() {
        let mut pause = 0;
        let mut shares = Shares::Nothing;
        if let Some(call) = number.checked_sub(1) {
            let previous = &rounds[call];
            if let Some((end, start)) = previous.end.zip(round.start) {
                pause = Nanos::try_from(start - end).unwrap_or(0);
            }
            if let tokens @ 1.. = round.cached.min(previous.input).min(round.input) {
                shares = Shares::Start { call, tokens };
            }
        }
        session_plan.push(pause, Some(round.input), Some(round.output), shares);
    }
    session_plan
}
