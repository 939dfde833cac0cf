//! A server's token counts, under the many names that OpenAI's APIs and compatible servers use.

use super::fill::{Fill, Object, skip};
use serde::Deserialize;
use serde::de::MapAccess;

#[derive(Clone, Copy, Default)]
pub struct TokenCounts {
    pub input: Option<u32>,
    pub output: Option<u32>,
    pub total: Option<u32>,
    pub cached: Option<u32>,
    pub reasoning: Option<u32>,
}

impl<'a> Fill<'a> for TokenCounts {
    fn field<M: MapAccess<'a>>(&mut self, key: &str, map: &mut M) -> Result<(), M::Error> {
        let count = match key {
            "prompt_tokens" | "input_tokens" => &mut self.input,
            "completion_tokens" | "output_tokens" => &mut self.output,
            "total_tokens" => &mut self.total,
            // In order, these names come from OpenAI and Moonshot, DeepSeek, Mistral, and Anthropic.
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
        // Gateways write 0 under the names that they do not use.
        *count = map.next_value::<Count>()?.0.max(*count);
        Ok(())
    }
}

/// A token count. Gateways may write a count as `5.0`, and an unknown count as -1, which becomes None.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(from = "Option<f64>")]
pub struct Count(pub Option<u32>);

impl From<Option<f64>> for Count {
    fn from(number: Option<f64>) -> Self {
        let possible = 0.0..=u32::MAX.into();
        Self(number.filter(|number| possible.contains(number)).map(|number| number as u32))
    }
}

/// The token counts of an API that generates no tokens. Some servers report only the total.
#[derive(Clone, Copy, Default, Deserialize)]
#[serde(default)]
pub struct Usage {
    prompt_tokens: Count,
    total_tokens: Count,
}

impl Usage {
    pub fn counts(self) -> TokenCounts {
        let input = self.prompt_tokens.0.filter(|&tokens| tokens > 0).or(self.total_tokens.0);
        TokenCounts { input, ..TokenCounts::default() }
    }
}

/// The prompt's token count, from an API that reports it in parts. Each part may arrive in a different event.
#[derive(Clone, Copy, Default)]
pub struct InputParts {
    pub uncached: Option<u32>,
    pub read_from_cache: Option<u32>,
    pub written_to_cache: Option<u32>,
}

impl InputParts {
    /// Takes each part from `self`, or from `earlier` if `self` does not have that part.
    pub fn or(self, earlier: Self) -> Self {
        Self {
            uncached: self.uncached.or(earlier.uncached),
            read_from_cache: self.read_from_cache.or(earlier.read_from_cache),
            written_to_cache: self.written_to_cache.or(earlier.written_to_cache),
        }
    }

    pub fn total(self) -> u32 {
        let parts = [self.uncached, self.read_from_cache, self.written_to_cache];
        parts.into_iter().flatten().fold(0, u32::saturating_add)
    }
}
