//! The JSON of one event, or of a whole reply, borrowed from the read buffer.
//!
//! Null, absent and empty all mean the same on every server.

use super::fill::{Fill, First, Object, skip};
use serde::Deserialize;
use serde::de::{DeserializeSeed, Deserializer, MapAccess, SeqAccess, Visitor};
use serde_json::value::RawValue;

#[derive(Default)]
pub struct Chunk<'a> {
    pub choice: Option<Choice<'a>>,
    usage: Option<Usage>,
    /// llama.cpp's.
    pub timings: Option<Timings>,
    /// vLLM's and SGLang's figures for the request.
    pub extension: Option<&'a RawValue>,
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

impl<'a> Chunk<'a> {
    pub fn read(&mut self, json: &'a str) -> serde_json::Result<()> {
        let mut deserializer = serde_json::Deserializer::from_str(json);
        Object(self).deserialize(&mut deserializer)?;
        deserializer.end()
    }

    /// Moonshot puts it in the choice.
    pub fn usage(&self) -> Option<&Usage> {
        let in_choice = self.choice.as_ref().and_then(|choice| choice.usage.as_ref());
        match &self.usage {
            Some(usage) if usage.output > Some(0) => Some(usage),
            at_top => in_choice.or(at_top.as_ref()),
        }
    }

    /// Whether [`super::fault`] should look at it. An ordinary event is never suspect.
    pub fn is_suspect(&self) -> bool {
        self.has_sign_of_error
            || match &self.choice {
                Some(choice) => choice.has_sign_of_error,
                None => self.usage().and_then(|usage| usage.output).unwrap_or(0) == 0,
            }
    }

    /// Whether reading it changes nothing about a reply but the text.
    pub fn has_only_text(&self) -> bool {
        self.usage().is_none()
            && self.timings.is_none()
            && self.extension.is_none()
            && self.choice.as_ref().is_some_and(|choice| choice.finish_reason.is_none())
    }
}

#[derive(Default)]
pub struct Choice<'a> {
    pub delta: Option<Delta<'a>>,
    pub message: Option<Delta<'a>>,
    pub text: Option<&'a RawValue>,
    pub finish_reason: Option<&'a str>,
    usage: Option<Usage>,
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
    pub tool_calls: List<ToolCall<'a>>,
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

#[derive(Default)]
pub struct Usage {
    pub input: Option<u32>,
    pub output: Option<u32>,
    pub total: Option<u32>,
    pub cached: Option<u32>,
    pub reasoning: Option<u32>,
}

impl<'a> Fill<'a> for Usage {
    fn field<M: MapAccess<'a>>(&mut self, key: &str, map: &mut M) -> Result<(), M::Error> {
        let count = match key {
            "prompt_tokens" | "input_tokens" => &mut self.input,
            "completion_tokens" | "output_tokens" => &mut self.output,
            "total_tokens" => &mut self.total,
            // OpenAI's and Moonshot's, DeepSeek's, Mistral's and Anthropic's.
            "cached_tokens"
            | "prompt_cache_hit_tokens"
            | "num_cached_tokens"
            | "cache_read_input_tokens" => &mut self.cached,
            "reasoning_tokens" => &mut self.reasoning,
            "prompt_tokens_details"
            | "completion_tokens_details"
            | "input_tokens_details"
            | "output_tokens_details" => return map.next_value_seed(Object(self)),
            _ => return skip(map),
        };
        // Gateways write counts as `5.0`, and as -1 or 0 under the names that they do not use.
        if let Some(number) = map.next_value::<Option<f64>>()?
            && (0.0..=u32::MAX.into()).contains(&number)
        {
            *count = Some(number as u32).max(*count);
        }
        Ok(())
    }
}

/// Counts are signed because llama.cpp gives -1 for those it does not have yet.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Timings {
    pub cache_n: Option<i64>,
    pub prompt_n: Option<i64>,
    pub prompt_ms: Option<f64>,
    pub predicted_n: Option<i64>,
    pub predicted_ms: Option<f64>,
    pub draft_n: Option<u32>,
    pub draft_n_accepted: Option<u32>,
}

/// A string still in its JSON escapes, without the quotes. Null is empty; any other value, such
/// as tool arguments given as an object, stands as its JSON.
#[derive(Clone, Copy, Default)]
pub struct Text<'a>(pub &'a str);

impl Text<'_> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn append_to(self, out: &mut String) {
        super::text::unescape(self.0, out);
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(deserializer)?.get();
        Ok(Self(match raw.as_bytes() {
            [b'"', .., b'"'] => &raw[1..raw.len() - 1],
            b"null" | b"[]" => "",
            _ => raw,
        }))
    }
}

/// The items of an array that may be null, or hold nulls. One item needs no allocation.
pub struct List<T> {
    first: Option<T>,
    rest: Vec<T>,
}

impl<T> Default for List<T> {
    fn default() -> Self {
        Self { first: None, rest: Vec::new() }
    }
}

impl<T> List<T> {
    pub fn iter(&self) -> impl Iterator<Item = &T> {
        self.first.iter().chain(&self.rest)
    }
}

impl<'de, T: Deserialize<'de>> Deserialize<'de> for List<T> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_any(Self::default())
    }
}

impl<'de, T: Deserialize<'de>> Visitor<'de> for List<T> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        f.write_str("an array")
    }

    fn visit_unit<E>(self) -> Result<Self, E> {
        Ok(self)
    }

    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(item) = items.next_element::<Option<T>>()? {
            if self.first.is_none() {
                self.first = item;
            } else {
                self.rest.extend(item);
            }
        }
        Ok(self)
    }
}
