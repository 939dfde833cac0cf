//! A server that inferload starts itself.

use super::record::is_default;
use super::server::Ranks;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// The placeholder for a free port, which is chosen each time the server starts.
pub const PORT: &str = "{{port}}";

/// The environment variable that selects a process's GPUs.
pub const VISIBLE_DEVICES: &str = "CUDA_VISIBLE_DEVICES";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Launch {
    pub command: Vec<String>,
    /// Variables that are added to inferload's own environment.
    pub env: BTreeMap<String, String>,
    /// A command that stops the server. It runs before the process of `command` is signalled, and is for a
    /// server that is not a child of that process.
    pub stop: Vec<String>,
    pub url: String,
    /// The server is stopped if the host's available memory falls below this number of GB.
    pub min_free_memory_gb: Option<f64>,
    /// The GPUs of this copy, such as `2,3`. None unless the plan starts copies of the server.
    #[serde(skip)]
    pub gpus_of_copy: Option<String>,
}

impl Launch {
    pub fn on_port(&self, port: u16) -> Self {
        self.map(|text| text.replace(PORT, &port.to_string()))
    }

    /// Returns a copy with `change` applied to the words of both commands, the environment values and the
    /// URL.
    pub fn map(&self, change: impl Fn(&str) -> String) -> Self {
        let all = |words: &[String]| words.iter().map(|word| change(word)).collect();
        let env = self.env.iter().map(|(name, value)| (name.clone(), change(value))).collect();
        Self {
            command: all(&self.command),
            env,
            stop: all(&self.stop),
            url: change(&self.url),
            ..self.clone()
        }
    }

    /// The server's CUDA_VISIBLE_DEVICES, from the plan or else from inferload's own environment.
    pub fn visible_devices(&self) -> Option<String> {
        self.env.get(VISIBLE_DEVICES).cloned().or_else(|| std::env::var(VISIBLE_DEVICES).ok())
    }

    /// The environment and the command, as a line for a shell.
    pub fn line(&self) -> String {
        let env = self.env.iter().map(|(name, value)| format!("{name}={}", quoted(value)));
        let command = self.command.iter().map(|word| quoted(word));
        env.chain(command).join(" ")
    }
}

/// What is saved about a server that inferload started.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct Started {
    /// The launch settings, without secrets and with the port placeholder still in place.
    #[serde(flatten)]
    pub launch: Launch,
    pub log: PathBuf,
    /// The size of the weights on each GPU, from the server's log.
    pub weights_gib: Option<f64>,
    /// The size of the KV cache on each GPU, from the server's log.
    pub kv_gib: Option<f64>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ranks: Option<Ranks>,
    /// Whether the log shows that the model is dense, so that each step reads all its weights.
    #[serde(skip_serializing_if = "is_default")]
    pub is_dense: bool,
}

impl Started {
    /// The number of GPUs that the log states. llama.cpp's log gives totals, which are saved as the sizes of one rank.
    /// So one rank does not show that there is one GPU.
    pub fn gpus(&self) -> Option<u64> {
        self.ranks.map(|ranks| ranks.gpus).filter(|&gpus| gpus > 1)
    }
}

/// The word, in quotes if a shell would need them.
pub fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./:=,@+".contains(c);
    if !word.is_empty() && word.replace(PORT, "").chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', "'\\''"))
}
