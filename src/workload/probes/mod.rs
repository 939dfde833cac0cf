//! The probes of the output check. A probe asks the model to copy a passage, so every output token is nearly
//! certain.
//!
//! The prompt already shows one copy of the passage, so even a very small model follows the instruction. The
//! sentences are model-written, and few of them start with the same words.

use crate::model::output_check::Language;
use crate::protocol::api::Api;
use crate::protocol::spec::{Message, Prompt, RequestSpec, Role};
use crate::random::Random;

const INSTRUCTION: &str = "Copy this text exactly, and write nothing else.";
const AGAIN: &str = "Copy the same text again, exactly.";

/// An upper bound on the tokens of the instructions and the chat template.
const OTHER_TOKENS: u64 = 200;

const FILLER_TOKENS: u32 = 64;

/// The number of digits in a probe's code.
const CODE_DIGITS: usize = 6;

#[derive(Clone, Debug, PartialEq)]
pub struct Probe {
    pub language: Language,
    /// A code that is unique to this probe. It shows which probe's text a reply contains.
    pub code: String,
    pub passage: String,
}

/// The sentences of a language, and how densely they tokenize.
struct Sentences {
    text: &'static str,
    /// The bytes per token with the best tokenizers for this language. The next field is for the worst
    /// tokenizers.
    most_bytes_per_token: f64,
    fewest_bytes_per_token: f64,
}

impl Sentences {
    fn of(language: Language) -> Self {
        match language {
            Language::English => Self {
                text: include_str!("english.txt"),
                most_bytes_per_token: 5.0,
                fewest_bytes_per_token: 3.0,
            },
            Language::Korean => Self {
                text: include_str!("korean.txt"),
                most_bytes_per_token: 4.0,
                fewest_bytes_per_token: 1.0,
            },
        }
    }
}

impl Probe {
    /// Builds a probe. Each `number` gives a different code and order of sentences. The passage has at least
    /// about `tokens` tokens, unless the prompt and the reply would then exceed the server's `context`.
    pub fn new(language: Language, number: u64, tokens: u32, context: Option<u64>) -> Self {
        let sentences = Sentences::of(language);
        let available_tokens = context.map_or(f64::INFINITY, |context| {
            context.saturating_sub(OTHER_TOKENS + u64::from(tokens)) as f64
        });
        let max_bytes = available_tokens / 2.0 * sentences.fewest_bytes_per_token;
        let wanted_bytes = f64::from(tokens) * sentences.most_bytes_per_token;

        let random = &mut Random::new(language as u64, "probe", number);
        // A repeated digit would make a small model unsure of the next digit.
        let mut digits: Vec<char> = ('0'..='9').collect();
        random.shuffle(&mut digits);
        let code = String::from_iter(&digits[..CODE_DIGITS]);
        let mut lines: Vec<&str> = sentences.text.lines().collect();
        random.shuffle(&mut lines);

        let mut passage = format!("Record {code}:");
        for line in lines {
            if passage.len() as f64 >= wanted_bytes
                || (passage.len() + 1 + line.len()) as f64 > max_bytes
            {
                break;
            }
            passage = format!("{passage} {line}");
        }
        Self { language, code, passage }
    }

    /// The probe for a filler request, and its token limit.
    pub fn filler(context: Option<u64>) -> (Self, u32) {
        (Self::new(Language::English, u64::MAX, FILLER_TOKENS, context), FILLER_TOKENS)
    }

    pub fn spec(&self, api: &Api) -> RequestSpec {
        let passage = &self.passage;
        if !api.has_conversations() {
            return RequestSpec::new(Prompt::Text(format!(
                "{INSTRUCTION}\n\nText:\n{passage}\n\nCopy:\n{passage}\n\nCopy:\n"
            )));
        }
        RequestSpec::new(Prompt::Messages(vec![
            Message::new(Role::User, format!("{INSTRUCTION}\n\n{passage}")),
            Message::new(Role::Assistant, passage.clone()),
            Message::new(Role::User, AGAIN.to_owned()),
        ]))
    }
}

/// All the sentences that a passage can contain.
pub fn all_sentences() -> String {
    Language::ALL.map(|language| Sentences::of(language).text).concat()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::stats::policy::{LONGEST_PROBE, THOROUGH_PROBES};
    use itertools::Itertools;

    #[test]
    fn probes_differ_and_fill_the_longest_reply_unless_the_context_is_small() {
        for language in Language::ALL {
            let probes = (0..THOROUGH_PROBES.into())
                .map(|number| Probe::new(language, number, LONGEST_PROBE, None))
                .collect_vec();
            assert!(probes.iter().map(|probe| &probe.code).all_unique());
            assert!(probes.iter().all(|probe| probe.passage.len() >= 4 * LONGEST_PROBE as usize));
        }
        let in_bytes = Probe::new(Language::Korean, 0, 384, Some(2048)).passage.len();
        assert!((600..(2048 - 384) / 2).contains(&in_bytes), "{in_bytes}");
    }
}
