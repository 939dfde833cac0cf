//! A server that inferload starts itself.

use super::units::Span;
use crate::secret::{HIDDEN, Secrets, names_a_secret};
use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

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
    /// A large model can take this long to load.
    pub const WAIT: Span = Span(3600 * crate::sys::clock::SECOND);

    pub fn on_port(&self, port: u16) -> Self {
        self.map(|text| text.replace(PORT, &port.to_string()))
    }

    fn map(&self, change: impl Fn(&str) -> String) -> Self {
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

    pub fn add_secrets_to(&self, secrets: &mut Secrets) {
        self.env
            .iter()
            .filter(|(name, _)| names_a_secret(name))
            .for_each(|(_, value)| secrets.add(value));
        let flagged = self
            .command
            .windows(2)
            .filter(|pair| pair[0].starts_with("--") && !pair[1].starts_with('-'))
            .map(|pair| (&*pair[0], &*pair[1]));
        let assigned = self.command.iter().filter_map(|word| word.split_once('='));
        flagged
            .chain(assigned)
            .filter(|(name, _)| names_a_secret(name))
            .for_each(|(_, value)| secrets.add(value));
        for url in self
            .command
            .iter()
            .chain(self.env.values())
            .filter_map(|word| word.split_once("://")?.1.split_once('@'))
        {
            secrets.add(url.0);
        }
    }

    /// As it may be shown and saved.
    pub fn public(&self, secrets: &Secrets) -> Self {
        let mut public = Self {
            command: secrets.scrub_command(&self.command),
            ..self.map(|text| secrets.scrub(text))
        };
        public
            .env
            .iter_mut()
            .filter(|(name, _)| names_a_secret(name))
            .for_each(|(_, value)| *value = HIDDEN.to_owned());
        public
    }

    /// As it would be typed into a shell.
    pub fn line(&self) -> String {
        let quote = |word: &String| {
            let is_plain = !word.is_empty()
                && word
                    .replace(PORT, "")
                    .chars()
                    .all(|c| c.is_alphanumeric() || "-_./:=,@+".contains(c));
            if is_plain { word.clone() } else { format!("'{}'", word.replace('\'', "'\\''")) }
        };
        self.env
            .iter()
            .map(|(name, value)| format!("{name}={}", quote(value)))
            .chain(self.command.iter().map(quote))
            .collect::<Vec<_>>()
            .join(" ")
    }
}
