//! MLPerf's agentic format: a row for each message, with its text. Each row with a user message or with tool
//! results is a request.

use super::collection::{Collection, Reader, Transcript, optional, time};
use crate::input::file::File;
use crate::input::object::{Object, decoded, label, whole_number};
use crate::model::session_plan::{SessionPlan, Shares};
use anyhow::Result;
use serde_json::{Value, json};
use std::collections::HashSet;

#[derive(Default)]
pub struct Conversations {
    names: HashSet<String>,
    current: Option<Conversation>,
}

struct Conversation {
    name: String,
    session_plan: SessionPlan,
    transcript: Transcript,
    /// The messages since the last request.
    unsent: Vec<Value>,
    latest_turn: Option<u64>,
}

impl Reader for Conversations {
    fn add(
        &mut self,
        file: &File,
        line: u64,
        row: Object,
        sessions: &mut Collection,
    ) -> Result<()> {
        let name = row.get(&["conversationid"]).map(|id| label(&id.value));
        let name =
            name.ok_or_else(|| file.error_at(line, "the row has no conversation_id; fill it in"))?;
        if let Some(ended) = self.current.take_if(|conversation| conversation.name != name) {
            ended.add_to(sessions)?;
        }
        if self.current.is_none() && !self.names.insert(name.clone()) {
            return Err(file.error_at(
                line,
                "this conversation began earlier; sort by conversation_id, then by turn",
            ));
        }
        let conversation = self.current.get_or_insert_with(|| Conversation::new(name));
        conversation.add(&row).map_err(|problem| file.error_at(line, problem))
    }

    fn finish(&mut self, sessions: &mut Collection) -> Result<()> {
        self.current.take().map_or(Ok(()), |last| last.add_to(sessions))
    }
}

impl Conversation {
    fn new(name: String) -> Self {
        Self {
            name,
            session_plan: SessionPlan::of_one_agent(),
            transcript: Transcript::default(),
            unsent: Vec::new(),
            latest_turn: None,
        }
    }

    fn add_to(self, sessions: &mut Collection) -> Result<()> {
        sessions.add(self.name, self.session_plan, Some(&self.transcript))
    }

    fn add(&mut self, row: &Object) -> Result<(), String> {
        if let Some(turn) = optional(row, "turn", "a whole number", whole_number)?
            && self.latest_turn.replace(turn) >= Some(turn)
        {
            return Err(
                "the row's turn is not after the previous row's turn; sort the rows by turn".into(),
            );
        }
        let is_first = self.transcript.turns.is_empty();
        if is_first && self.unsent.is_empty() {
            self.transcript.tools = decoded(row.value("tools"));
            if let Some(system) = row.value("system").as_str() {
                self.unsent.push(json!({ "role": "system", "content": system }));
            }
        }
        match row.value("role").as_str() {
            Some("assistant") => {
                self.unsent.push(reply(row));
                return Ok(());
            }
            Some("user") if row.value("content").is_null() => {
                return Err("the row has no content".into());
            }
            Some("user") => {
                self.unsent.push(json!({ "role": "user", "content": row.value("content") }))
            }
            Some("tool") => self.unsent.extend(results(row)?),
            _ => return Err("the role must be user, assistant or tool".into()),
        }
        let shares = if is_first { Shares::Nothing } else { Shares::Previous };
        let limit =
            |value: &Value| whole_number(value)?.try_into().ok().filter(|&tokens| tokens > 0);
        let limit = optional(row, "max_new_tokens", "a whole number above 0", limit)?;
        self.transcript.limits.extend(limit.map(|tokens| (self.session_plan.calls.len(), tokens)));
        self.session_plan.push(time(row, "delay_seconds")?.unwrap_or(0), None, None, shares);
        self.transcript.turns.push(std::mem::take(&mut self.unsent));
        Ok(())
    }
}

/// The assistant message of a row. It always has `content`, because some chat templates fail on a message
/// without content, even if the message has tool calls.
fn reply(row: &Object) -> Value {
    let mut message = json!({ "role": "assistant", "content": "" });
    for name in ["content", "reasoning_content", "tool_calls"] {
        if !row.value(name).is_null() {
            message[name] = if name == "tool_calls" {
                decoded(row.value(name))
            } else {
                row.value(name).clone()
            };
        }
    }
    message
}

fn results(row: &Object) -> Result<Vec<Value>, String> {
    let results = decoded(row.value("tool_results"));
    let results = results.as_array().filter(|results| !results.is_empty());
    let results = results.ok_or("tool_results must be a list of {tool_call_id, content}")?;
    let message = |result: &Value| json!({ "role": "tool", "tool_call_id": result["tool_call_id"], "content": result["content"] });
    Ok(results.iter().map(message).collect())
}
