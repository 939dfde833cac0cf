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
        for (name, value) in &self.env {
            secrets.add_named(name, value);
        }
        for command in [&self.command, &self.stop] {
            add_secrets_of_words(command.iter().map(String::as_str), secrets);
            // A word may be a shell's whole script.
            for script in command {
                let words = script.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
                add_secrets_of_words(words, secrets);
            }
        }
    }

    /// As it may be shown and saved.
    pub fn public(&self, secrets: &Secrets) -> Self {
        let mut public = Self {
            command: secrets.scrub_command(&self.command),
            stop: secrets.scrub_command(&self.stop),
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

fn add_secrets_of_words<'a>(words: impl Iterator<Item = &'a str>, secrets: &mut Secrets) {
    let mut flag = "";
    for word in words {
        // The name is in second place in `--env=HF_TOKEN=…`.
        for (at, _) in word.match_indices('=').take(2) {
            secrets.add_named(&word[..at], word[at + 1..].trim_matches(['"', '\'']));
        }
        if word.starts_with('-') {
            flag = if word.starts_with("--") && !word.contains('=') { word } else { "" };
            continue;
        }
        secrets.add_named(flag, word);
        // vLLM takes several keys after one flag.
        if flag != "--api-key" {
            flag = "";
        }
    }
}
