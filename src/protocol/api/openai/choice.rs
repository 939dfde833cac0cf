//! One choice of an event or of a whole reply, borrowed from the read buffer.

use crate::protocol::counts::TokenCounts;
use crate::protocol::fill::{Fill, Object, skip};
use crate::protocol::text::Text;
use serde::Deserialize;
use serde::de::MapAccess;
use serde_json::value::RawValue;
use smallvec::SmallVec;

/// Whether an error field holds anything other than the usual values for "no error".
pub(super) fn is_set(Text(value): Text) -> bool {
    !matches!(value, "" | "0" | "200" | "false" | "{}")
}

#[derive(Default)]
pub struct Choice<'a> {
    pub delta: Option<Delta<'a>>,
    pub message: Option<Delta<'a>>,
    pub text: Option<&'a RawValue>,
    pub finish_reason: Option<&'a str>,
    pub usage: Option<TokenCounts>,
    pub has_sign_of_error: bool,
}

impl<'a> Fill<'a> for Choice<'a> {
    fn field<M: MapAccess<'a>>(&mut self, key: &str, map: &mut M) -> Result<(), M::Error> {
        match key {
            "delta" => map.next_value_seed(Object(&mut self.delta))?,
            "message" => map.next_value_seed(Object(&mut self.message))?,
            "text" => self.text = map.next_value()?,
            "finish_reason" => match map.next_value()? {
                // Some servers send a string to say that there is no finish reason yet.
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
    /// The list may be null, or may hold nulls. A list with one call needs no allocation.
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

/// Chooses between values that hold the same text under different names. Keeps the first non-empty string. If
/// there is none, keeps the first non-empty value.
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
