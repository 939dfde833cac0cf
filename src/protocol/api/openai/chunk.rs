//! The JSON of one event, or of a whole reply, borrowed from the read buffer.
//!
//! Null, absent and empty all mean the same on every server.

use super::choice::{Choice, is_set};
use super::pieces;
use crate::protocol::counts::TokenCounts;
use crate::protocol::event::{Carries, Event, Finish, Timings};
use crate::protocol::fill::{Fill, First, Object, skip};
use crate::protocol::text::Text;
use serde::de::{DeserializeSeed, MapAccess};
use serde_json::value::RawValue;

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
    let has_role = choice.delta.as_ref().is_some_and(|delta| !delta.role.is_empty());
    event.carries = if has_role { Carries::Role } else { Carries::Tokens };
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
    /// llama.cpp's timings for the request.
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

impl Chunk<'_> {
    /// The token counts. Moonshot puts them in the choice instead of at the top level.
    fn usage(&self) -> Option<TokenCounts> {
        let in_choice = self.choice.as_ref().and_then(|choice| choice.usage);
        match self.usage {
            Some(usage) if usage.output > Some(0) => Some(usage),
            at_top => in_choice.or(at_top),
        }
    }
}
