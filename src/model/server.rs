//! What a server reports about itself, and the HTTP version that is used to reach it.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// What a server reports about itself: its kind, version, models and limits.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Identity {
    /// The server's URL, without credentials.
    pub url: String,
    #[serde(flatten)]
    pub kind: Kind,
    pub version: Option<String>,
    /// The requested model, or else the first model that the server lists.
    pub model: Option<String>,
    /// The first few models that the server lists.
    pub models: Vec<String>,
    /// All the models that the server lists. They are not saved, because a gateway can list too many.
    #[serde(skip)]
    pub all_models: Vec<String>,
    /// The most tokens in one request, prompt and reply together.
    pub context: Option<u64>,
    /// The most requests that the server runs at the same time.
    pub slots: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<Ranks>,
    /// Whether speculative decoding is on. None if the server does not report this.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speculates: Option<bool>,
    pub simulated: bool,
}

/// How a server is distributed over GPUs. Engines report many sizes per GPU.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Ranks {
    pub gpus: u64,
    /// The number of data-parallel groups of GPUs. Each group has its own scheduler and KV cache.
    pub replicas: u64,
}

impl Ranks {
    pub const ONE: Self = Self { gpus: 1, replicas: 1 };
}

impl Identity {
    /// The model that really answers. A server with one model may accept any model name.
    pub fn served_model(&self) -> Option<&String> {
        match (&self.model, &self.models[..]) {
            (Some(requested), [only]) if requested != only => Some(only),
            (requested, _) => requested.as_ref(),
        }
    }
}

/// A kind of server, with the names that reports need for it. The names are saved with the kind, so that
/// inferload can read a folder without knowing every kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(from = "SavedKind")]
pub struct Kind {
    #[serde(rename = "kind")]
    pub key: String,
    #[serde(rename = "kind_name")]
    name: String,
    #[serde(flatten)]
    pub settings: SettingNames<String>,
}

/// A server kind's names for the settings that inferload's advice mentions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, JsonSchema)]
pub struct SettingNames<T> {
    /// The setting that limits the number of running requests.
    #[serde(rename = "slots_setting")]
    pub slots: T,
    /// The setting that limits the prompt tokens in one step.
    #[serde(rename = "chunk_setting")]
    pub chunk: T,
    /// A template for the setting of the draft length. `{drafts}` is replaced by the number of draft tokens,
    /// and `{block}` by that number plus one.
    #[serde(rename = "drafts_setting")]
    pub drafts: T,
    /// A template that is appended to `drafts`, to set a draft length for each of the `{ranges}` of batch
    /// sizes. Empty if the server has no such setting.
    #[serde(rename = "drafts_by_batch_setting")]
    pub drafts_by_batch: T,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(default)]
struct SavedKind {
    kind: String,
    kind_name: Option<String>,
    slots_setting: Option<String>,
    chunk_setting: Option<String>,
    drafts_setting: Option<String>,
    drafts_by_batch_setting: Option<String>,
}

/// The key, the name and the setting names of each kind that older folders saved with only its key. This
/// table is a migration, so a new kind needs no row.
const SAVED_BY_KEY_ALONE: [(&str, &str, SettingNames<&str>); 6] = [
    ("vllm", "vLLM", SettingNames::VLLM),
    ("vllm_rust", "vLLM (Rust front end)", SettingNames::VLLM),
    ("llama_cpp", "llama.cpp", SettingNames::LLAMA_CPP),
    ("sglang", "SGLang", SettingNames::SGLANG),
    ("tensor_rt_llm", "TensorRT-LLM", SettingNames::TENSORRT_LLM),
    ("ollama", "Ollama", SettingNames::OLLAMA),
];

impl SettingNames<&'static str> {
    pub const UNKNOWN: Self = Self {
        slots: "the server's limit on running requests",
        chunk: "the server's limit on prompt tokens per step",
        drafts: "a draft length of {drafts}",
        drafts_by_batch: "",
    };
    pub const VLLM: Self = Self {
        slots: "--max-num-seqs",
        chunk: "--max-num-batched-tokens",
        drafts: r#"in --speculative-config, "num_speculative_tokens":{drafts}"#,
        drafts_by_batch: r#","num_speculative_tokens_per_batch_size":{ranges}"#,
    };
    pub const LLAMA_CPP: Self = Self {
        slots: "--parallel",
        chunk: "--ubatch-size (with --batch-size at least as large)",
        drafts: "--spec-draft-n-max {drafts}",
        ..Self::UNKNOWN
    };
    pub const SGLANG: Self = Self {
        slots: "--max-running-requests",
        chunk: "--chunked-prefill-size (with --enable-mixed-chunk)",
        drafts: "--speculative-num-draft-tokens {block}",
        ..Self::UNKNOWN
    };
    pub const TENSORRT_LLM: Self = Self {
        slots: "--max_batch_size",
        chunk: "--max_num_tokens (with --enable_chunked_prefill)",
        drafts: "in speculative_config, max_draft_len: {drafts}",
        ..Self::UNKNOWN
    };
    pub const OLLAMA: Self =
        Self { slots: "OLLAMA_NUM_PARALLEL", chunk: "the model's num_batch", ..Self::UNKNOWN };
}

impl Kind {
    pub const UNKNOWN_KEY: &str = "unknown";
    pub const UNKNOWN_NAME: &str = "OpenAI-compatible server";

    pub fn new(key: &str, name: &str, settings: SettingNames<&str>) -> Self {
        let settings = SettingNames {
            slots: settings.slots.to_owned(),
            chunk: settings.chunk.to_owned(),
            drafts: settings.drafts.to_owned(),
            drafts_by_batch: settings.drafts_by_batch.to_owned(),
        };
        Self { key: key.to_owned(), name: name.to_owned(), settings }
    }

    pub fn name(&self) -> &str {
        &self.name
    }
}

impl Default for Kind {
    fn default() -> Self {
        Self::new(Self::UNKNOWN_KEY, Self::UNKNOWN_NAME, SettingNames::UNKNOWN)
    }
}

impl From<SavedKind> for Kind {
    fn from(saved: SavedKind) -> Self {
        let by_key = match SAVED_BY_KEY_ALONE.into_iter().find(|&(key, ..)| key == saved.kind) {
            Some((key, name, settings)) => Self::new(key, name, settings),
            None => Self::default(),
        };
        let Some(name) = saved.kind_name else { return by_key };
        let usual = by_key.settings;
        let settings = SettingNames {
            slots: saved.slots_setting.unwrap_or(usual.slots),
            chunk: saved.chunk_setting.unwrap_or(usual.chunk),
            drafts: saved.drafts_setting.unwrap_or(usual.drafts),
            drafts_by_batch: saved.drafts_by_batch_setting.unwrap_or(usual.drafts_by_batch),
        };
        Self { key: saved.kind, name, settings }
    }
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, clap::ValueEnum, JsonSchema,
)]
pub enum HttpVersion {
    #[default]
    #[value(name = "1.1", alias = "1")]
    #[serde(rename = "1.1")]
    One,
    #[value(name = "2")]
    #[serde(rename = "2")]
    Two,
}
