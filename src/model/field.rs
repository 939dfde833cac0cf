//! The fields beyond the portable request that a server may understand.

use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Field {
    IncludeUsage,
    Temperature,
    IgnoreEos,
    ContinuousUsageStats,
    TimingsPerToken,
    CacheSalt,
    CachePrompt,
    ReturnSpecTokensDetails,
    /// In place of `max_tokens`, for servers that refuse that name.
    MaxCompletionTokens,
    /// Set to the limit, to force a length where there is no `ignore_eos`.
    MinTokens,
    /// llama.cpp's own settings, under an API that has no place for them.
    ExtraParams,
    /// The switch for thinking, under an API whose own switch not every server follows.
    ChatTemplateKwargs,
    /// Anthropic caches a prompt only when asked to.
    CacheControl,
    /// The switch for thinking, on a server that takes no settings for its chat template.
    ReasoningEffort,
    /// On each image, to keep it out of the caches that `cache_salt` does not cover.
    ImageUuid,
    /// In place of `documents` in a rerank, as TEI has it.
    Texts,
}

pub type Fields = BTreeSet<Field>;

impl Field {
    pub fn name(self) -> &'static str {
        match self {
            Self::IncludeUsage => "stream_options.include_usage",
            Self::Temperature => "temperature",
            Self::IgnoreEos => "ignore_eos",
            Self::ContinuousUsageStats => "stream_options.continuous_usage_stats",
            Self::TimingsPerToken => "timings_per_token",
            Self::CacheSalt => "cache_salt",
            Self::CachePrompt => "cache_prompt",
            Self::ReturnSpecTokensDetails => "return_spec_tokens_details",
            Self::MaxCompletionTokens => "max_completion_tokens",
            Self::MinTokens => "min_tokens",
            Self::ExtraParams => "extra_params",
            Self::ChatTemplateKwargs => "chat_template_kwargs",
            Self::CacheControl => "cache_control",
            Self::ReasoningEffort => "reasoning_effort",
            Self::ImageUuid => "uuid",
            Self::Texts => "texts",
        }
    }
}
