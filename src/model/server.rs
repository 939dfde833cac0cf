//! What a server says about itself, and how it is spoken to.

use super::field::Fields;
use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    /// Without credentials.
    pub url: String,
    pub kind: Kind,
    pub version: Option<String>,
    /// The model asked for, or else the first one served.
    pub model: Option<String>,
    pub models: Vec<String>,
    /// The most tokens in one request, prompt and reply together.
    pub context: Option<u64>,
    /// The most requests that it runs at once.
    pub slots: Option<u64>,
    pub simulated: bool,
}

impl Identity {
    /// The model that answers. A server with one model may take any name for it.
    pub fn served_model(&self) -> Option<&String> {
        match (&self.model, &self.models[..]) {
            (Some(asked), [only]) if asked != only => Some(only),
            (asked, _) => asked.as_ref(),
        }
    }
}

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

    pub fn name(&self) -> &str {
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

    /// The server's setting for how many requests run at once.
    pub fn slots_setting(&self) -> &str {
        match self {
            Kind::Vllm | Kind::VllmRust => "--max-num-seqs",
            Kind::LlamaCpp => "--parallel",
            Kind::Sglang => "--max-running-requests",
            Kind::TensorRtLlm => "--max_batch_size",
            Kind::Ollama => "OLLAMA_NUM_PARALLEL",
            Kind::Unknown => "its limit on running requests",
        }
    }

    /// llama.cpp closes after every stream, although its headers promise to keep alive.
    pub fn closes_after_stream(self) -> bool {
        self == Self::LlamaCpp
    }

    /// The fields worth trying. The check drops any that the server turns out to reject.
    pub fn fields(self) -> Fields {
        use super::field::Field::*;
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

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum)]
pub enum HttpVersion {
    #[default]
    #[value(name = "1.1", alias = "1")]
    #[serde(rename = "1.1")]
    One,
    #[value(name = "2")]
    #[serde(rename = "2")]
    Two,
}
