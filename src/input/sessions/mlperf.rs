//! MLPerf's agentic format: a row for each message, with its text. Each of the user's, and each of
//! tools' results, is a request.

use super::{Collection, Format, time};
use crate::input::object::label;
use crate::input::rows::Rows;
use crate::input::text::File;
use crate::model::outline::{Outline, Shares};
use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use std::collections::HashSet;

pub const FORMAT: Format = Format { name: "MLPerf's", marks: &["conversationid", "role"], read };

/// A conversation's text, in chat's format.
#[derive(Default, Serialize, Deserialize)]
pub struct Transcript {
    pub tools: Value,
    /// What each request adds to the one before: the recorded reply, and what followed it.
    pub turns: Vec<Vec<Value>>,
}

struct Conversation {
    name: String,
    outline: Outline,
    transcript: Transcript,
    /// The messages since the last request.
    unsent: Vec<Value>,
    latest_turn: Option<u64>,
}

fn read(file: &File, rows: Rows, sessions: &mut Collection) -> Result<()> {
    let mut names = HashSet::new();
    let mut current: Option<Conversation> = None;
    for row in rows {
        let (line, row) = row?;
        let name = row.get("conversation_id").map(label);
        let name = name.ok_or_else(|| file.error_at(line, "it has no conversation_id; mend it"))?;
        if let Some(ended) = current.take_if(|conversation| conversation.name != name) {
            ended.add_to(sessions)?;
        }
        if current.is_none() && !names.insert(name.clone()) {
            let problem = "this conversation began earlier; sort by conversation_id, then by turn";
            return Err(file.error_at(line, problem));
        }
        let conversation = current.get_or_insert_with(|| Conversation::new(name));
        conversation.add(&row).map_err(|problem| file.error_at(line, problem))?;
    }
    current.map_or(Ok(()), |last| last.add_to(sessions))
}

impl Conversation {
    fn new(name: String) -> Self {
        Self {
            name,
            outline: Outline::of_one_agent(),
            transcript: Transcript::default(),
            unsent: Vec::new(),
            latest_turn: None,
        }
    }

    fn add_to(self, sessions: &mut Collection) -> Result<()> {
        sessions.add(self.name, self.outline, Some(&self.transcript))
    }

    fn add(&mut self, row: &Value) -> Result<(), String> {
        if let Some(turn) = row["turn"].as_u64()
            && self.latest_turn.replace(turn) >= Some(turn)
        {
            return Err(
                "its turn is not after that of the row before; sort the rows by turn".into()
            );
        }
        let is_first = self.transcript.turns.is_empty();
        if is_first && self.unsent.is_empty() {
            self.transcript.tools = row["tools"].clone();
            if let Some(system) = row["system"].as_str() {
                self.unsent.push(json!({ "role": "system", "content": system }));
            }
        }
        match row["role"].as_str() {
            Some("assistant") => {
                self.unsent.push(reply(row));
                return Ok(());
            }
            Some("user") if row["content"].is_null() => return Err("it has no content".into()),
            Some("user") => self.unsent.push(json!({ "role": "user", "content": row["content"] })),
            Some("tool") => self.unsent.extend(results(row)?),
            _ => return Err("its role must be user, assistant or tool".into()),
        }
        let shares = if is_first { Shares::Nothing } else { Shares::Previous };
        self.outline.push(time(row, "delay_seconds")?.unwrap_or(0), None, None, shares);
        self.transcript.turns.push(std::mem::take(&mut self.unsent));
        Ok(())
    }
}

/// Some chat templates fail on a message with no content, even if it has calls.
fn reply(row: &Value) -> Value {
    let mut message = json!({ "role": "assistant", "content": "" });
    for name in ["content", "reasoning_content", "tool_calls"] {
        if !row[name].is_null() {
            message[name] = row[name].clone();
        }
    }
    message
}

fn results(row: &Value) -> Result<Vec<Value>, String> {
    let results = row["tool_results"].as_array().filter(|results| !results.is_empty());
    let results = results.ok_or("tool_results must be a list of {tool_call_id, content}")?;
    let message = |result: &Value| json!({ "role": "tool", "tool_call_id": result["tool_call_id"], "content": result["content"] });
    Ok(results.iter().map(message).collect())
}
