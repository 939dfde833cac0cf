//! A server that inferload starts itself.

use super::server::Ranks;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;
use std::path::PathBuf;

/// Stands for a free port, which is chosen at each start.
pub const PORT: &str = "{{port}}";

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Launch {
    pub command: Vec<String>,
    /// Added to inferload's own environment.
    pub env: BTreeMap<String, String>,
    /// Run before the command is signalled, for a server that is not its child.
    pub stop: Vec<String>,
    pub url: String,
    /// Stop the server if less of the host's memory than this is available.
    pub min_free_memory_gb: Option<f64>,
}

impl Launch {
    pub fn on_port(&self, port: u16) -> Self {
        self.map(|text| text.replace(PORT, &port.to_string()))
    }

    /// With this change made to each of its texts.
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

    /// As it would be typed into a shell.
    pub fn line(&self) -> String {
        let env = self.env.iter().map(|(name, value)| format!("{name}={}", quoted(value)));
        let command = self.command.iter().map(|word| quoted(word));
        env.chain(command).join(" ")
    }
}

/// What is saved of a start.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Started {
    /// Without secrets, and with the port left as a variable.
    #[serde(flatten)]
    pub launch: Launch,
    pub log: PathBuf,
    /// For each GPU, as the log gives them.
    pub weights_gib: Option<f64>,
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
