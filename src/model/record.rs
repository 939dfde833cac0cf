//! The record of one request: a line of `requests.jsonl`. Every figure is derived from these records.

mod delivery;
mod timing;

use super::failure::Failure;
use super::load::Load;
use super::reply_text::ReplyText;
use super::validity::{Defect, Requirements};
use serde::{Deserialize, Serialize};
use std::sync::Arc;

/// The finish reasons that mean a length limit. A record keeps the server's own spelling of the reason.
const LIMIT_REASONS: [&str; 5] =
    ["length", "model_length", "max_tokens", "max_output_tokens", "model_context_window_exceeded"];

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Warmup,
    #[default]
    Measure,
    /// The request kept the load constant until the last measured request had ended. Its index continues from
    /// the indices of the measured requests.
    Cooldown,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Status {
    #[default]
    Ok,
    Failed,
    /// The request was still running when the cell ended.
    CutOff,
    /// The request was due, but the cell ended before it could be sent.
    Unsent,
    /// The client cancelled the request because of `--cancel`.
    Cancelled,
}

impl Status {
    /// Whether a later turn can follow the request. A user who cancels a reply still asks the next question.
    pub fn continues_session(self) -> bool {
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
    /// When the request was due. This field and the next three are measured from the cell's start.
    pub planned_us: u64,
    /// When the request was both due and allowed by the concurrency limit. Any further delay is the client's
    /// lag.
    pub ready_us: u64,
    pub sent_us: Option<u64>,
    pub ended_us: u64,
    /// The time of each token event, measured from `sent_us`.
    pub events_us: Vec<u64>,
    pub event_tokens: Option<Vec<u32>>,
    /// The time of the first content that is not reasoning, measured from `sent_us`.
    pub answer_us: Option<u64>,
    /// The content closed a think tag that the chat template must have opened.
    #[serde(skip_serializing_if = "is_default")]
    pub think_tag_unopened: bool,
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    /// Whether the server reported no token counts. `input_tokens` is then the requested input length, and
    /// `output_tokens` is the number of events.
    pub tokens_estimated: bool,
    pub cached_tokens: Option<u32>,
    pub reasoning_tokens: Option<u32>,
    /// The part of `output_tokens` that is reasoning which the server generated before the first event and
    /// never sent.
    #[serde(skip_serializing_if = "is_default")]
    pub unstreamed_tokens: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub unseen: Option<Unseen>,
    /// The id of the input row that the request came from, or else the row's line number.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub row: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub category: Option<String>,
    /// The requested model. It is set only in a cell whose requests can name different models.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub model: Option<String>,
    /// The id of the request's conversation or session.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session: Option<String>,
    /// The number of the session's sub-agent that sent the request, from 1. None for the main agent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub sub_agent: Option<u32>,
    /// The request's turn number in its conversation, from 1.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turn: Option<u32>,
    #[serde(rename = "asked")]
    pub requested: Requested,
    /// A hash of the reply's reasoning, content and tool calls.
    pub output_hash: Option<String>,
    /// Whether the reply ends by repeating itself.
    pub loops: bool,
    /// Why the reply is unusable, although the server completed it. None for a valid reply.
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
    /// Whether the request is the first request of its job. In a closed loop of sessions, each request is a
    /// job.
    pub fn opens_a_job(&self) -> bool {
        self.turn <= Some(1) || self.requested.slot_state.is_some()
    }

    /// Whether the request is the last request of its job.
    pub fn ends_its_job(&self) -> bool {
        !self.status.continues_session()
            || self.turn >= self.requested.turns
            || self.requested.slot_state.is_some()
    }

    /// Whether this cool-down request counts in the TTFT figures.
    ///
    /// In a closed loop, the pattern of waits repeats with each turnover of the slots. If less than one
    /// turnover was measured, the cool-down requests that complete the turnover contribute their first
    /// tokens.
    pub fn counts_for_ttft(&self, load: &Load) -> bool {
        self.phase == Phase::Cooldown
            && load.closed_slots().is_some_and(|slots| self.index < slots.into())
    }

    /// The tokens that count toward throughput: the output tokens, or the input tokens for embeddings and
    /// rerank.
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
    /// The engine's steps are hidden, because a step that ended inside a character had no event.
    Steps,
    /// The number of tokens generated during the events is hidden, because only a summary of the reasoning
    /// was sent.
    Tokens,
    /// The times of the last tokens are hidden, because the server did not send them. The last event is the
    /// finish.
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
    /// The number of texts that the request embeds or ranks.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub inputs: Option<u32>,
    /// The planned number of turns in the request's conversation.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub turns: Option<u32>,
    /// The number of tokens at the start of the prompt that would be hits in a cache that never evicts.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reusable_tokens: Option<u32>,
    /// In a closed loop of sessions, the state of the slots when the request was sent.
    #[serde(skip_serializing_if = "Option::is_none")]
    #[serde(rename = "lanes")]
    pub slot_state: Option<SlotState>,
    /// The index of the agent session in its workload.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub session_number: Option<u64>,
    /// This field and the next five are saved at the top level of the record.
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
    /// The size of the texts to embed or rank. It is used to estimate their tokens if there is no other
    /// count.
    #[serde(skip)]
    pub input_bytes: Option<usize>,
    /// None for a reply that has no text to validate.
    #[serde(skip)]
    pub requirements: Option<Arc<Requirements>>,
    /// The length that each vector in the reply must have.
    #[serde(skip)]
    pub dimensions: Option<u32>,
    /// Whether the server counts the input in characters. Such a count cannot be used as a token count.
    #[serde(skip)]
    pub is_counted_in_characters: bool,
}

impl Requested {
    /// Whether the request is the first request of its job. In a closed loop of sessions, each request is a
    /// job.
    pub fn opens_a_job(&self) -> bool {
        self.turn <= Some(1) || self.slot_state.is_some()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum SlotState {
    /// The sessions all started together, so their contexts are still shorter than in the steady state.
    Filling,
    Steady,
    /// Some slots have no more sessions to run.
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
    /// The number of engine steps after the first token. It is set only for a server that sends an event per
    /// token, and not per step.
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
    /// Entry *n* is the number of draft steps in which *n* tokens were accepted. Empty if the counts are
    /// unknown.
    pub histogram: Vec<u32>,
}

/// How promptly the client read this request's token events.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reads {
    /// The number of socket reads that contained a token event.
    pub count: u32,
    /// The number of reads that contained several token events. The events of one read share one timestamp.
    pub merged: u32,
    /// The number of reads that had no kernel timestamp, and were timed by the process clock.
    pub unstamped: u32,
    /// The longest time that bytes with a kernel timestamp waited in the kernel before the client read them.
    pub worst_lag_us: u64,
    /// The number of token events that got the timestamp of a later event, because the client read them late.
    #[serde(skip_serializing_if = "is_default")]
    pub late: u32,
    /// Whether the first token event is one of the `late` events.
    #[serde(skip_serializing_if = "is_default")]
    pub first_late: bool,
    /// How often the stream paused after the end of one event and in the middle of the next event.
    #[serde(skip_serializing_if = "is_default")]
    pub block_ends: u32,
    /// How long the body stayed open after the reply's last bytes. A time under one millisecond is saved as
    /// 0.
    #[serde(skip_serializing_if = "is_default")]
    pub end_wait_us: u64,
    /// How long the client delayed the rest of the upload in order to read tokens. The TTFT includes this
    /// time.
    #[serde(skip_serializing_if = "is_default")]
    pub upload_wait_us: u64,
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
