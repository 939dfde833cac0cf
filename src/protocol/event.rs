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
    usage: Option<Usage>,
    /// llama.cpp's.
    pub timings: Option<Timings>,
    /// vLLM's and SGLang's figures for the request.
    #[serde(borrow)]
    pub metrics: Option<&'a RawValue>,
    #[serde(borrow)]
    pub sglext: Option<&'a RawValue>,
    #[serde(borrow)]
    x_groq: Option<Groq<'a>>,
    /// The rest are only signs that [`super::fault`] should look at the event.
    #[serde(borrow)]
    error: Text<'a>,
    #[serde(borrow)]
    error_code: Text<'a>,
    #[serde(borrow)]
    code: Text<'a>,
    /// MiniMax's.
    #[serde(borrow)]
    base_resp: Option<BaseResponse<'a>>,
    /// `error` on servers that put an error's fields at the top level.
    #[serde(borrow)]
    object: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Groq<'a> {
    usage: Option<Usage>,
    #[serde(borrow)]
    error: Text<'a>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct BaseResponse<'a> {
    #[serde(borrow)]
    status_code: Text<'a>,
}

impl Chunk<'_> {
    /// Moonshot puts it in the choice, and Groq in a field of its own.
    pub fn usage(&self) -> Option<&Usage> {
        let in_choice = self.choices.as_ref().and_then(|choice| choice.usage.as_ref());
        let in_groq = self.x_groq.as_ref().and_then(|groq| groq.usage.as_ref());
        let mut given = [self.usage.as_ref(), in_choice, in_groq].into_iter().flatten();
        given.clone().find(|usage| usage.output() > Some(0)).or(given.next())
    }

    /// Whether it could be reporting an error. An ordinary event never is.
    pub fn is_suspect(&self) -> bool {
        let signs = [
            Some(self.error),
            Some(self.error_code),
            Some(self.code),
            self.base_resp.as_ref().map(|response| response.status_code),
            self.x_groq.as_ref().map(|groq| groq.error),
            self.choices.as_ref().map(|choice| choice.error),
        ];
        let is_set = |sign: Text| !matches!(sign.0, "" | "0" | "200" | "false" | "{}");
        if signs.into_iter().flatten().any(is_set) || self.object.0 == "error" {
            return true;
        }
        self.choices.is_none() && self.usage().and_then(Usage::output).unwrap_or(0) == 0
    }

    /// Whether reading it changes nothing about a reply but the text.
    pub fn has_only_text(&self) -> bool {
        self.usage().is_none()
            && self.timings.is_none()
            && self.metrics.or(self.sglext).is_none()
            && self.choices.as_ref().is_some_and(|choice| choice.finish_reason().is_none())
    }
}

#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Choice<'a> {
    #[serde(borrow)]
    pub delta: Option<Delta<'a>>,
    #[serde(borrow)]
    pub message: Option<Delta<'a>>,
    #[serde(borrow)]
    pub text: Option<&'a RawValue>,
    #[serde(borrow)]
    finish_reason: Text<'a>,
    usage: Option<Usage>,
    #[serde(borrow)]
    error: Text<'a>,
}

impl Choice<'_> {
    /// Some servers spell out that there is none yet.
    pub fn finish_reason(&self) -> Option<&str> {
        match self.finish_reason.0 {
            "" | "null" | "none" | "None" => None,
            reason => Some(reason),
        }
    }
}

/// Content and reasoning may be strings or lists of parts; [`super::pieces`] reads them.
#[derive(Default, Deserialize)]
#[serde(default)]
pub struct Delta<'a> {
    #[serde(borrow)]
    pub role: Text<'a>,
    #[serde(borrow)]
    pub content: Option<&'a RawValue>,
    #[serde(borrow)]
    pub refusal: Option<&'a RawValue>,
    #[serde(borrow)]
    pub reasoning: Option<&'a RawValue>,
    #[serde(borrow)]
    pub reasoning_content: Option<&'a RawValue>,
    #[serde(borrow)]
    pub reasoning_text: Option<&'a RawValue>,
    #[serde(borrow)]
    pub thinking: Option<&'a RawValue>,
    #[serde(borrow)]
    pub reasoning_details: Option<&'a RawValue>,
    #[serde(borrow)]
    pub tool_calls: List<ToolCall<'a>>,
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
    prompt_tokens: Count,
    completion_tokens: Count,
    total_tokens: Count,
    prompt_tokens_details: Option<Details>,
    completion_tokens_details: Option<Details>,
    /// Gateways to other APIs pass these two names on.
    input_tokens: Count,
    output_tokens: Count,
    /// Moonshot's, DeepSeek's, Mistral's and Anthropic's names for the cached input.
    cached_tokens: Count,
    prompt_cache_hit_tokens: Count,
    num_cached_tokens: Count,
    cache_read_input_tokens: Count,
    /// SGLang's.
    reasoning_tokens: Count,
}

/// A server that has several names for a count may fill the others with zeros.
impl Usage {
    pub fn input(&self) -> Option<u32> {
        self.prompt_tokens.0.max(self.input_tokens.0)
    }

    pub fn output(&self) -> Option<u32> {
        self.completion_tokens.0.max(self.output_tokens.0)
    }

    pub fn total(&self) -> Option<u32> {
        self.total_tokens.0
    }

    pub fn cached(&self) -> Option<u32> {
        let counts = [
            self.prompt_tokens_details.unwrap_or_default().cached_tokens,
            self.cached_tokens,
            self.prompt_cache_hit_tokens,
            self.num_cached_tokens,
            self.cache_read_input_tokens,
        ];
        counts.iter().filter_map(|count| count.0).max()
    }

    pub fn reasoning(&self) -> Option<u32> {
        let details = self.completion_tokens_details.unwrap_or_default();
        details.reasoning_tokens.0.max(self.reasoning_tokens.0)
    }
}

#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
struct Details {
    cached_tokens: Count,
    reasoning_tokens: Count,
}

/// Gateways write counts as `5.0`, and as -1 where they have none.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(from = "Option<f64>")]
struct Count(Option<u32>);

impl From<Option<f64>> for Count {
    fn from(number: Option<f64>) -> Self {
        match number {
            Some(number) if (0.0..=u32::MAX.into()).contains(&number) => Self(Some(number as u32)),
            _ => Self(None),
        }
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

/// The first item of an array that may be null. The others are passed over.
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
            let Some(first) = items.next_element()? else { return Ok(None) };
            while items.next_element::<IgnoredAny>()?.is_some() {}
            Ok(first)
        }
    }

    deserializer.deserialize_any(First(PhantomData))
}
