//! Keeping credentials out of everything that is printed or saved.

use serde_json::Value;

pub const HIDDEN: &str = "[hidden]";

/// The secret values known to a run. Servers quote them back in error messages.
#[derive(Clone, Default, serde::Serialize, serde::Deserialize)]
pub struct Secrets(Vec<String>);

impl Secrets {
    pub fn add(&mut self, secret: &str) {
        // Replacing a letter or two everywhere would wreck the text and protect nothing.
        if secret.len() >= 4 && !self.0.iter().any(|known| known == secret) {
            self.0.push(secret.to_owned());
            self.0.sort_by_key(|known| std::cmp::Reverse(known.len()));
        }
    }

    /// Adds the strings under every key that is named like a credential.
    pub fn add_json(&mut self, value: &Value) {
        for (key, value) in value.as_object().into_iter().flatten() {
            match value.as_str() {
                Some(text) if names_a_secret(key) => self.add(text),
                _ => self.add_json(value),
            }
        }
    }

    pub fn scrub(&self, text: &str) -> String {
        self.0.iter().fold(text.to_owned(), |text, secret| text.replace(secret, HIDDEN))
    }

    pub fn scrub_json(&self, value: &mut Value) {
        match value {
            Value::String(text) => *text = self.scrub(text),
            Value::Array(items) => items.iter_mut().for_each(|item| self.scrub_json(item)),
            Value::Object(fields) => fields.values_mut().for_each(|item| self.scrub_json(item)),
            _ => {}
        }
    }

    /// A command line as it may be recorded. The values of flags named like a credential are
    /// hidden however short they are.
    pub fn scrub_command(&self, command: &[String]) -> Vec<String> {
        let is_secret_flag = |word: &str| word.starts_with("--") && names_a_secret(word);
        let scrub = |(position, word): (usize, &String)| {
            let before = position.checked_sub(1).map_or("", |before| &command[before]);
            match word.split_once('=') {
                Some((flag, _)) if is_secret_flag(flag) => format!("{flag}={HIDDEN}"),
                _ if is_secret_flag(before) && !before.contains('=') && !word.starts_with('-') => {
                    HIDDEN.to_owned()
                }
                _ => self.scrub(word),
            }
        };
        command.iter().enumerate().map(scrub).collect()
    }
}

/// Whether a flag, header, variable or key is named like a credential: `HF_TOKEN`, but not
/// `max_tokens` or `--tokenizer`.
pub fn names_a_secret(name: &str) -> bool {
    const ANYWHERE: [&str; 6] =
        ["secret", "password", "passwd", "credential", "apikey", "authorization"];
    const LAST_WORD: [&str; 7] = ["key", "keys", "token", "auth", "cookie", "pass", "pwd"];
    let name = name.to_ascii_lowercase();
    let last_word = name.rsplit(|c: char| !c.is_ascii_alphanumeric()).next().unwrap_or_default();
    LAST_WORD.contains(&last_word) || ANYWHERE.iter().any(|word| name.contains(word))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn credentials_are_told_from_token_counts() {
        for name in ["HF_TOKEN", "--api-key", "AWS_SECRET_ACCESS_KEY", "apiKey", "Authorization"] {
            assert!(names_a_secret(name), "{name}");
        }
        for name in ["--max-num-batched-tokens", "--tokenizer", "TOKENIZERS_PARALLELISM"] {
            assert!(!names_a_secret(name), "{name}");
        }
    }

    #[test]
    fn a_command_loses_even_short_keys() {
        let command = ["run", "--api-key", "x", "--hf-token=y", "-c", "4"].map(String::from);
        let scrubbed = Secrets::default().scrub_command(&command).join(" ");
        assert_eq!(scrubbed, "run --api-key [hidden] --hf-token=[hidden] -c 4");
    }
}
