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
    pub models: Vec<String>,
    /// The most tokens in one request, prompt and reply together.
    pub context: Option<u64>,
    /// The most requests that it runs at once.
    pub slots: Option<u64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<Ranks>,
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
            (Some(asked), [only]) if asked != only => Some(only),
            (asked, _) => asked.as_ref(),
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
    slots_setting: String,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct SavedKind {
    kind: String,
    kind_name: Option<String>,
    slots_setting: Option<String>,
}

/// The key, the name and the setting of each kind that folders may have without its words. This is
/// a migration: a new kind needs no row.
const SAVED_BY_KEY_ALONE: [(&str, &str, &str); 6] = [
    ("vllm", "vLLM", "--max-num-seqs"),
    ("vllm_rust", "vLLM (Rust front end)", "--max-num-seqs"),
    ("llama_cpp", "llama.cpp", "--parallel"),
    ("sglang", "SGLang", "--max-running-requests"),
    ("tensor_rt_llm", "TensorRT-LLM", "--max_batch_size"),
    ("ollama", "Ollama", "OLLAMA_NUM_PARALLEL"),
];

impl Kind {
    pub const UNKNOWN_KEY: &str = "unknown";
    pub const UNKNOWN_NAME: &str = "OpenAI-compatible server";
    pub const UNKNOWN_SETTING: &str = "its limit on running requests";

    pub fn new(key: &str, name: &str, slots_setting: &str) -> Self {
        Self { key: key.to_owned(), name: name.to_owned(), slots_setting: slots_setting.to_owned() }
    }

    pub fn name(&self) -> &str {
        &self.name
    }

    /// The server's setting for how many requests run at once.
    pub fn slots_setting(&self) -> &str {
        &self.slots_setting
    }
}

impl Default for Kind {
    fn default() -> Self {
        Self::new(Self::UNKNOWN_KEY, Self::UNKNOWN_NAME, Self::UNKNOWN_SETTING)
    }
}

impl From<SavedKind> for Kind {
    fn from(saved: SavedKind) -> Self {
        if let (Some(name), Some(slots_setting)) = (saved.kind_name, saved.slots_setting) {
            return Self { key: saved.kind, name, slots_setting };
        }
        match SAVED_BY_KEY_ALONE.into_iter().find(|&(key, ..)| key == saved.kind) {
            Some((key, name, slots_setting)) => Self::new(key, name, slots_setting),
            None => Self::default(),
        }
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
