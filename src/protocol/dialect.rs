//! Kinds of server, and the fields beyond the portable request that each one understands.

use serde::{Deserialize, Serialize};
use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Kind {
    Vllm,
    VllmRust,
    LlamaCpp,
    Sglang,
    TensorRtLlm,
    Ollama,
    #[default]
    Unknown,
}

impl Kind {
    /// From `owned_by` in `/v1/models`.
    pub fn from_owner(owner: &str) -> Self {
        match owner {
            "vllm" => Self::Vllm,
            "vllm-frontend-rs" => Self::VllmRust,
            "llamacpp" => Self::LlamaCpp,
            "sglang" => Self::Sglang,
            "tensorrt_llm" => Self::TensorRtLlm,
            _ => Self::Unknown,
        }
    }

    pub fn name(self) -> &'static str {
        match self {
            Self::Vllm => "vLLM",
            Self::VllmRust => "vLLM (Rust front end)",
            Self::LlamaCpp => "llama.cpp",
            Self::Sglang => "SGLang",
            Self::TensorRtLlm => "TensorRT-LLM",
            Self::Ollama => "Ollama",
            Self::Unknown => "OpenAI-compatible server",
        }
    }

    /// llama.cpp closes after every stream, although its headers promise to keep alive.
    pub fn closes_after_stream(self) -> bool {
        self == Self::LlamaCpp
    }

    /// The fields worth trying. The check drops any that the server turns out to reject.
    pub fn fields(self) -> Fields {
        use Field::*;
        Fields::from_iter(match self {
            Self::Sglang => vec![
                IncludeUsage,
                Temperature,
                IgnoreEos,
                ContinuousUsageStats,
                CacheSalt,
                ReturnSpecTokensDetails,
            ],
            Self::Vllm | Self::VllmRust => {
                vec![IncludeUsage, Temperature, IgnoreEos, ContinuousUsageStats, CacheSalt]
            }
            Self::LlamaCpp => {
                vec![IncludeUsage, Temperature, IgnoreEos, TimingsPerToken, CachePrompt]
            }
            Self::TensorRtLlm | Self::Unknown => {
                vec![IncludeUsage, Temperature, IgnoreEos, ContinuousUsageStats]
            }
            Self::Ollama => vec![IncludeUsage, Temperature],
        })
    }
}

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
        }
    }
}
