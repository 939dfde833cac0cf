//! `cells/ID/outputs.jsonl`: the greedy replies to the workload's own prompts, by which `compare` tells
//! whether two runs have the same output.

use serde::{Deserialize, Serialize};

/// This many prompts are enough for a set-up that changes the output to show it many times over.
pub const PROMPTS: u32 = 24;

/// The limit on each reply.
pub const MOST_TOKENS: u32 = 64;

/// One prompt, and what the server made of it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedPrompt {
    /// A hash, by which the same prompt is found in another run.
    pub prompt: String,
    /// The end of its text, to show.
    pub prompt_end: String,
    /// Asked for with nothing that could change how the server makes it.
    pub reply: Option<Said>,
    /// Asked for again, with log-probabilities. Only the first cell of a workload has it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<Reference>,
    /// Why one of those two is missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Said {
    /// Its reasoning, its content and its tool calls, run together.
    pub text: String,
    /// Otherwise the model ended it.
    pub reached_its_limit: bool,
    pub input_tokens: Option<u32>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub text: String,
    pub tokens: Vec<Choice>,
}

/// One token of a reply, and the likeliest that could have stood in its place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    pub token: Token,
    /// With their log-probabilities, the highest first. Empty if the server gave none.
    pub likeliest: Vec<(Token, f64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Token {
    Text(String),
    /// It ends or begins inside a character.
    Bytes(Vec<u8>),
}

impl Token {
    pub fn new(bytes: Vec<u8>) -> Self {
        String::from_utf8(bytes).map_or_else(|error| Self::Bytes(error.into_bytes()), Self::Text)
    }

    pub fn bytes(&self) -> &[u8] {
        match self {
            Self::Text(text) => text.as_bytes(),
            Self::Bytes(bytes) => bytes,
        }
    }
}
