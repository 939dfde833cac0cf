//! What a server says about itself, and how it is spoken to.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Identity {
    /// Without credentials.
    pub url: String,
    #[serde(flatten)]
    pub kind: Kind,
    pub version: Option<String>,
    /// The model asked for, or else the first one served.
    pub model: Option<String>,
    /// The first of those that it lists.
    pub models: Vec<String>,
    /// All that it lists, which a gateway may have too many of to save.
    #[serde(skip)]
    pub all_models: Vec<String>,
    /// The most tokens in one request, prompt and reply together.
    pub context: Option<u64>,
    /// The most requests that it runs at once.
    pub slots: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<Ranks>,
    /// Whether it has speculative decoding on, if it tells.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub speculates: Option<bool>,
    pub simulated: bool,
}

/// How a server is spread over GPUs. Engines give many of their sizes for one GPU alone.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Ranks {
    pub gpus: u64,
    /// The data-parallel groups of them, each with a scheduler and a KV cache of its own.
    pub replicas: u64,
}

impl Ranks {
    pub const ONE: Self = Self { gpus: 1, replicas: 1 };
}

impl Identity {
    /// The model that answers. A server with one model may take any name for it.
    pub fn served_model(&self) -> Option<&String> {
        match (&self.model, &self.models[..]) {
            (Some(requested), [only]) if requested != only => Some(only),
            (requested, _) => requested.as_ref(),
        }
    }
}

/// A kind of server, with the words that reports need of it. They are saved with it, so that a
/// folder can be read without knowing every kind.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "SavedKind")]
pub struct Kind {
    #[serde(rename = "kind")]
    pub key: String,
    #[serde(rename = "kind_name")]
    name: String,
    #[serde(flatten)]
    pub settings: SettingNames<String>,
}

/// What a kind of server calls the settings that answers name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct SettingNames<T> {
    /// How many requests run at once.
    #[serde(rename = "slots_setting")]
    pub slots: T,
    /// How many prompt tokens one step takes in.
    #[serde(rename = "chunk_setting")]
    pub chunk: T,
    /// How many tokens a step drafts, written out. It has `{drafts}`, or `{block}` for one more.
    #[serde(rename = "drafts_setting")]
    pub drafts: T,
    /// What follows that to give `{ranges}` of batch sizes a length each. Empty if there is no way.
    #[serde(rename = "drafts_by_batch_setting")]
    pub drafts_by_batch: T,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SavedKind {
    kind: String,
    kind_name: Option<String>,
    slots_setting: Option<String>,
    chunk_setting: Option<String>,
    drafts_setting: Option<String>,
    drafts_by_batch_setting: Option<String>,
}

/// The key, the name and the settings of each kind that folders may have without its words. This is
/// a migration: a new kind needs no row.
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
