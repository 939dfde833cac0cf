//! A server that inferload starts itself.

use super::server::Ranks;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// The placeholder for a free port, which is chosen each time the server starts.
pub const PORT: &str = "{{port}}";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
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
            ..*self
        }
    }

    /// The environment and the command, as a line for a shell.
    pub fn line(&self) -> String {
        let env = self.env.iter().map(|(name, value)| format!("{name}={}", quoted(value)));
        let command = self.command.iter().map(|word| quoted(word));
        env.chain(command).join(" ")
    }
}

/// What is saved about a server that inferload started.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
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
}

/// The word, in quotes if a shell would need them.
pub fn quoted(word: &str) -> String {
    let is_plain = |c: char| c.is_alphanumeric() || "-_./:=,@+".contains(c);
    if !word.is_empty() && word.replace(PORT, "").chars().all(is_plain) {
        return word.to_owned();
    }
    format!("'{}'", word.replace('\'', "'\\''"))
}
