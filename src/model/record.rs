//! The record of one request: a line of `requests.jsonl`. Every figure is derived from these.

mod delivery;
mod timing;

use super::failure::Failure;
use super::load::Load;
use super::reply_text::ReplyText;
use super::validity::{Defect, Requirements};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// Finish reasons are saved in the server's own words.
const LIMIT_REASONS: [&str; 5] =
    ["length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Warmup,
    #[default]
    Measure,
    /// It kept the load up until the last measured request had ended. Its index goes on from theirs.
    Cooldown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Ok,
    Failed,
    /// Still running when the cell ended.
    CutOff,
    /// Due, but the cell ended before it could leave.
    Unsent,
    /// The client hung up on it, as `--cancel` asked.
    Cancelled,
}

impl Status {
    /// Whether a later turn can follow the request. A user who cancels a reply still asks the next question.
    pub fn lets_a_session_go_on(self) -> bool {
        matches!(self, Self::Ok | Self::Cancelled)
    }
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Record {
    pub id: String,
    pub index: u64,
    pub phase: Phase,
    pub status: Status,
    /// This and the next three count from the cell's start.
    pub planned_us: u64,
    /// When it was both due and allowed by the concurrency limit. Any later is the client's lag.
    pub ready_us: u64,
    pub sent_us: Option<u64>,
    pub ended_us: u64,
    /// Each token event, from `sent_us`.
    pub events_us: Vec<u64>,
    pub event_tokens: Option<Vec<u32>>,
    /// The first content outside reasoning, from `sent_us`.
    pub answer_us: Option<u64>,
    /// The content closed a think tag that the chat template must have opened.
    #[serde(skip_serializing_if = "is_default")]
    pub think_tag_unopened: bool,
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    /// The server gave no counts, so these are the asked input and the number of events.
    pub tokens_estimated: bool,
    pub cached_tokens: Option<u32>,
    pub reasoning_tokens: Option<u32>,
    /// The part of `output_tokens` that was reasoning made before the first event, and never sent.
    #[serde(skip_serializing_if = "is_default")]
    pub unstreamed_tokens: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unseen: Option<Unseen>,
    /// The id of the row that it came from, or the row's line.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    /// The model that it asked for, in a cell whose requests may ask for several.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The id of its conversation or session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The sub-agent of that session which sent it, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sub_agent: Option<u32>,
    /// In a conversation, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<u32>,
    #[serde(rename = "asked")]
    pub requested: Requested,
    /// Of the reasoning, content and tool calls together.
    pub output_hash: Option<String>,
    /// Whether the reply ends by repeating itself.
    pub loops: bool,
    /// Why the reply is of no use, although the server completed it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub invalid: Option<Defect>,
    /// The request's limit ended the reply before its JSON or its required tool call was complete.
    #[serde(skip_serializing_if = "is_default")]
    pub truncated: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub output: Option<ReplyText>,
    pub finish_reason: Option<String>,
    pub server: ServerFigures,
    pub reads: Reads,
    pub error: Option<Failure>,
}

impl Record {
    /// Whether it is not a later request of some job.
    pub fn opens_a_job(&self) -> bool {
        self.turn <= Some(1) || self.requested.slot_state.is_some()
    }

    /// Whether no request of its conversation follows it.
    pub fn ends_its_job(&self) -> bool {
        !self.status.lets_a_session_go_on()
            || self.turn >= self.requested.turns
            || self.requested.slot_state.is_some()
    }

    /// Requests in a closed loop repeat their waits with each turnover of the slots. So if fewer than
    /// that were measured, those that complete the turnover lend their first tokens.
    pub fn lends_its_first_token(&self, load: &Load) -> bool {
        self.phase == Phase::Cooldown
            && load.closed_slots().is_some_and(|slots| self.index < slots.into())
    }

    /// The tokens that throughput counts: its output, or the input of a batch of texts.
    pub fn counted_tokens(&self) -> u32 {
        let tokens =
            if self.requested.inputs.is_some() { self.input_tokens } else { self.output_tokens };
        tokens.unwrap_or(0)
    }

    /// Whether the reply was stopped by a limit on its length or on the context.
    pub fn reached_its_limit(&self) -> bool {
        self.finish_reason.as_deref().is_some_and(is_limit_reason)
    }
}

pub fn is_limit_reason(finish_reason: &str) -> bool {
    LIMIT_REASONS.contains(&finish_reason)
}

/// What a reply's events do not show.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Unseen {
    /// The engine's steps: one that ended inside a character had no event.
    Steps,
    /// How many tokens were made while they came: the reasoning was sent only as a summary.
    Tokens,
    /// When its last tokens were made: the server sent none of them, and the last event is the finish.
    Tail,
}

/// What the workload knows of a request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Requested {
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    /// Whether the output length is a target, and not just a limit.
    pub forced: bool,
    /// The texts that it has embedded or ranked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<u32>,
    /// In a conversation, how many turns it is to have.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turns: Option<u32>,
    /// The start of its prompt that a cache which forgets nothing would have, in tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reusable_tokens: Option<u32>,
    /// In a closed loop of sessions, the state of the slots when the request was sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "lanes")]
    pub slot_state: Option<SessionSlots>,
    /// The place of an agent's session in its workload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_number: Option<u64>,
    /// These are saved at the top level of the record.
    #[serde(skip)]
    pub session: Option<String>,
    #[serde(skip)]
    pub sub_agent: Option<u32>,
    #[serde(skip)]
    pub row: Option<String>,
    #[serde(skip)]
    pub category: Option<String>,
    #[serde(skip)]
    pub model: Option<String>,
    #[serde(skip)]
    pub turn: Option<u32>,
    /// Of those texts, to tell their tokens by if nothing else does.
    #[serde(skip)]
    pub input_bytes: Option<usize>,
    /// None for a reply that has no text to validate.
    #[serde(skip)]
    pub requirements: Option<Arc<Requirements>>,
    /// The length that the vectors of its reply must have.
    #[serde(skip)]
    pub dimensions: Option<u32>,
    /// The server counts its input in characters, so that count is of no use.
    #[serde(skip)]
    pub is_counted_in_characters: bool,
}

impl Requested {
    /// Whether it is not a later request of some job.
    pub fn opens_a_job(&self) -> bool {
        self.turn <= Some(1) || self.slot_state.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SessionSlots {
    /// The sessions all began together, and are shallower than they will be.
    Filling,
    Steady,
    /// Some have run out of sessions.
    Emptying,
}

/// What the server said about this request, by its own clock and counters.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct ServerFigures {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub queue_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub prefill_ms: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decode_ms: Option<f64>,
    /// Engine steps after the first token, from a server whose events are tokens and not steps.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub steps: Option<u32>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub drafts: Option<Drafts>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Drafts {
    pub drafted: u32,
    pub accepted: u32,
    /// How many steps with a draft had 0, 1, 2… of its tokens accepted. Empty if that is unknown.
    pub histogram: Vec<u32>,
}

/// How promptly the client read this request's token events.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reads {
    /// Socket reads that held a token event.
    pub count: u32,
    /// Those that held several, which then share one time.
    pub merged: u32,
    /// Those timed by the process clock, for want of a kernel stamp.
    pub unstamped: u32,
    /// The longest that stamped bytes waited in the kernel.
    pub worst_lag_us: u64,
    /// Token events that were given a later one's time, because the client was away.
    #[serde(skip_serializing_if = "is_default")]
    pub late: u32,
    /// Whether the first is among them.
    #[serde(skip_serializing_if = "is_default")]
    pub first_late: bool,
    /// How often the stream paused with one event just ended and the next begun.
    #[serde(skip_serializing_if = "is_default")]
    pub block_ends: u32,
    /// How long the body stayed open after the reply's last bytes, if a millisecond or more.
    #[serde(skip_serializing_if = "is_default")]
    pub end_wait_us: u64,
    /// How long the client kept the rest of the request back, to read tokens. It is in the TTFT.
    #[serde(skip_serializing_if = "is_default")]
    pub upload_wait_us: u64,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
