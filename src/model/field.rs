//! The optional request fields, which only some servers support.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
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
    /// Replaces `max_tokens` on servers that reject that name.
    MaxCompletionTokens,
    /// Is set to the output limit, to force the output length on a server that has no `ignore_eos`.
    MinTokens,
    /// Carries llama.cpp's own settings, in an API that has no fields for them.
    ExtraParams,
    /// Switches thinking on or off, in an API whose own switch some servers ignore.
    ChatTemplateKwargs,
    /// Anthropic caches a prompt only when asked to.
    CacheControl,
    /// Switches thinking on or off, on a server that accepts no chat template settings.
    ReasoningEffort,
    /// An id on each image. The id keeps the image out of the caches that `cache_salt` does not cover.
    ImageUuid,
    /// Replaces `documents` in a rerank request to TEI.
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
