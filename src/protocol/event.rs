//! The JSON of one event, or of a whole reply, borrowed from the read buffer.
//!
//! Null, absent and empty all mean the same on every server.

use serde::Deserialize;
use serde::de::{Deserializer, IgnoredAny, SeqAccess, Visitor};
use serde_json::value::RawValue;
use std::marker::PhantomData;

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Chunk<'a> {
    #[serde(borrow, deserialize_with = "first")]
    pub choices: Option<Choice<'a>>,
    pub usage: Option<Usage>,
    /// llama.cpp's.
    pub timings: Option<Timings>,
    /// vLLM's and SGLang's figures for the request.
    #[serde(borrow)]
    pub metrics: Option<&'a RawValue>,
    #[serde(borrow)]
    pub sglext: Option<&'a RawValue>,
    #[serde(borrow)]
    pub error: Option<&'a RawValue>,
    /// `error` on servers that put an error's fields at the top level.
    #[serde(borrow)]
    pub object: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice<'a> {
    #[serde(borrow, alias = "message")]
    pub delta: Option<Delta<'a>>,
    #[serde(borrow)]
    pub text: Text<'a>,
    #[serde(borrow)]
    pub finish_reason: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Delta<'a> {
    #[serde(borrow)]
    pub content: Text<'a>,
    #[serde(borrow)]
    pub refusal: Text<'a>,
    #[serde(borrow)]
    pub reasoning: Text<'a>,
    #[serde(borrow)]
    pub reasoning_content: Text<'a>,
    #[serde(borrow, deserialize_with = "first")]
    pub tool_calls: Option<ToolCall<'a>>,
    #[serde(borrow)]
    pub function_call: Option<Function<'a>>,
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

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Usage {
    pub prompt_tokens: Option<u32>,
    pub completion_tokens: Option<u32>,
    pub prompt_tokens_details: Option<Details>,
    pub completion_tokens_details: Option<Details>,
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Details {
    pub cached_tokens: Option<u32>,
    pub reasoning_tokens: Option<u32>,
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

/// The first item of an array that may be null, without allocating for the array.
fn first<'de, D: Deserializer<'de>, T: Deserialize<'de>>(
    deserializer: D,
) -> Result<Option<T>, D::Error> {
    struct First<T>(PhantomData<T>);

    impl<'de, T: Deserialize<'de>> Visitor<'de> for First<T> {
        type Value = Option<T>;

        fn expecting(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
            f.write_str("an array")
        }

        fn visit_unit<E>(self) -> Result<Self::Value, E> {
            Ok(None)
        }

        fn visit_seq<A: SeqAccess<'de>>(self, mut items: A) -> Result<Self::Value, A::Error> {
            let first = items.next_element()?;
            while first.is_some() && items.next_element::<IgnoredAny>()?.is_some() {}
            Ok(first)
        }
    }

    deserializer.deserialize_any(First(PhantomData))
}
