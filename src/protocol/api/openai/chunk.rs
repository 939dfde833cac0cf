//! The JSON of one event, or of a whole reply, borrowed from the read buffer.
//!
//! Null, absent and empty all mean the same on every server.

use super::pieces;
use crate::protocol::counts::TokenCounts;
use crate::protocol::event::{Carries, Event, Finish, Timings};
use crate::protocol::fill::{Fill, First, Object, skip};
use crate::protocol::text::Text;
use serde::Deserialize;
use serde::de::{DeserializeSeed, MapAccess};
use serde_json::value::RawValue;
use smallvec::SmallVec;

const NORMAL_FINISHES: [&str; 14] = [
    "stop",
    "complete",
    "tool_call",
    "tool_use",
    "length",
    "tool_calls",
    "function_call",
    "eos",
    "eos_token",
    "stop_sequence",
    "end_turn",
    "max_tokens",
    "model_length",
    "repetition",
];

pub fn decode<'a>(json: &'a str, event: &mut Event<'a>) -> serde_json::Result<()> {
    let mut chunk = Chunk::default();
    let mut deserializer = serde_json::Deserializer::from_str(json);
    Object(&mut chunk).deserialize(&mut deserializer)?;
    deserializer.end()?;

    event.counts = chunk.usage();
    event.timings = chunk.timings;
    event.extension = chunk.extension;
    let Some(choice) = &chunk.choice else {
        let counts_tokens = event.counts.is_some_and(|counts| counts.output > Some(0));
        event.is_suspect = chunk.has_sign_of_error || !counts_tokens;
        return Ok(());
    };
    event.is_suspect = chunk.has_sign_of_error || choice.has_sign_of_error;
    let names_speaker = choice.delta.as_ref().is_some_and(|delta| !delta.role.is_empty());
    event.carries = if names_speaker { Carries::Role } else { Carries::Tokens };
    event.finish =
        choice.finish_reason.map(|reason| Finish { reason, is_normal: is_normal(reason) });
    pieces::gather(choice, event);
    Ok(())
}

fn is_normal(finish_reason: &str) -> bool {
    NORMAL_FINISHES.iter().any(|normal| normal.eq_ignore_ascii_case(finish_reason))
}

#[derive(Default)]
struct Chunk<'a> {
    choice: Option<Choice<'a>>,
    usage: Option<TokenCounts>,
    /// llama.cpp's.
    timings: Option<Timings>,
    /// vLLM's and SGLang's figures for the request.
    extension: Option<&'a RawValue>,
    has_sign_of_error: bool,
}

impl<'a> Fill<'a> for Chunk<'a> {
    fn field<M: MapAccess<'a>>(&mut self, key: &str, map: &mut M) -> Result<(), M::Error> {
        match key {
            "choices" => map.next_value_seed(First(&mut self.choice))?,
            "usage" => map.next_value_seed(Object(&mut self.usage))?,
            "timings" => self.timings = map.next_value()?,
            "metrics" | "sglext" => self.extension = self.extension.or(map.next_value()?),
            // Groq's holds the usage or an error, and MiniMax's a status code.
            "x_groq" | "base_resp" => map.next_value_seed(Object(self))?,
            "object" | "type" | "status" => {
                let Text(label) = map.next_value()?;
                self.has_sign_of_error |= matches!(label, "error" | "failed");
            }
            "error" | "errors" | "error_code" | "error_message" | "error_msg" | "code"
            | "status_code" => self.has_sign_of_error |= is_set(map.next_value()?),
            _ => skip(map)?,
        }
        Ok(())
    }
}

/// Whether a field for errors holds anything but the usual ways of saying that there is none.
fn is_set(Text(value): Text) -> bool {
    !matches!(value, "" | "0" | "200" | "false" | "{}")
}

impl Chunk<'_> {
    /// Moonshot puts it in the choice.
    fn usage(&self) -> Option<TokenCounts> {
        let in_choice = self.choice.as_ref().and_then(|choice| choice.usage);
        match self.usage {
            Some(usage) if usage.output > Some(0) => Some(usage),
            at_top => in_choice.or(at_top),
        }
    }
}

#[derive(Default)]
pub struct Choice<'a> {
    pub delta: Option<Delta<'a>>,
    pub message: Option<Delta<'a>>,
    pub text: Option<&'a RawValue>,
    pub finish_reason: Option<&'a str>,
    usage: Option<TokenCounts>,
    has_sign_of_error: bool,
}

impl<'a> Fill<'a> for Choice<'a> {
    fn field<M: MapAccess<'a>>(&mut self, key: &str, map: &mut M) -> Result<(), M::Error> {
        match key {
            "delta" => map.next_value_seed(Object(&mut self.delta))?,
            "message" => map.next_value_seed(Object(&mut self.message))?,
            "text" => self.text = map.next_value()?,
            "finish_reason" => match map.next_value()? {
                // Some servers spell out that there is none yet.
                Text("" | "null" | "none" | "None") => {}
                Text(reason) => self.finish_reason = Some(reason),
            },
            "usage" => map.next_value_seed(Object(&mut self.usage))?,
            "error" => self.has_sign_of_error |= is_set(map.next_value()?),
            _ => skip(map)?,
        }
        Ok(())
    }
}

/// Content and reasoning may be strings or lists of parts; [`super::pieces`] reads them.
#[derive(Default)]
pub struct Delta<'a> {
    pub role: Text<'a>,
    pub content: Option<&'a RawValue>,
    pub reasoning: Option<&'a RawValue>,
    /// It may be null, or hold nulls. One call needs no allocation.
    pub tool_calls: Option<SmallVec<[Option<ToolCall<'a>>; 1]>>,
    pub function_call: Option<Function<'a>>,
}

impl<'a> Fill<'a> for Delta<'a> {
    fn field<M: MapAccess<'a>>(&mut self, key: &str, map: &mut M) -> Result<(), M::Error> {
        match key {
            "role" => self.role = map.next_value()?,
            "content" | "refusal" => keep_plainest(&mut self.content, map.next_value()?),
            "reasoning" | "reasoning_content" | "reasoning_text" | "reasoning_details"
            | "thinking" => keep_plainest(&mut self.reasoning, map.next_value()?),
            "tool_calls" => self.tool_calls = map.next_value()?,
            "function_call" => self.function_call = map.next_value()?,
            _ => skip(map)?,
        }
        Ok(())
    }
}

/// Of values that are one text under several names, keeps the first string, or else the first.
fn keep_plainest<'a>(kept: &mut Option<&'a RawValue>, new: Option<&'a RawValue>) {
    let rank = |value: Option<&RawValue>| match value.map(RawValue::get) {
        None | Some("\"\"" | "[]" | "{}" | "false") => 0,
        Some(json) if json.starts_with('"') => 2,
        Some(_) => 1,
    };
    if rank(new) > rank(*kept) {
        *kept = new;
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct ToolCall<'a> {
    #[serde(borrow)]
    pub function: Option<Function<'a>>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Function<'a> {
    #[serde(borrow)]
    pub name: Text<'a>,
    #[serde(borrow)]
    pub arguments: Text<'a>,
}
