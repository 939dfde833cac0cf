//! `cells/ID/outputs.jsonl`: the greedy replies to the workload's own prompts. `compare` uses these replies
//! to decide whether two runs have the same output.

use serde::{Deserialize, Serialize};

/// The number of prompts whose replies are saved. With this many, a set-up that changes the output differs in
/// many replies.
pub const PROMPTS: u32 = 24;

/// The output token limit of each reply.
pub const MAX_TOKENS: u32 = 64;

/// One prompt, and the server's replies to it.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct SavedPrompt {
    /// A hash of the prompt, which identifies the same prompt in another run.
    pub prompt: String,
    /// The end of the prompt's text, for display.
    pub prompt_end: String,
    /// The reply to a plain request, which has no option that could change how the server generates the
    /// reply.
    pub reply: Option<GreedyReply>,
    /// The reply to a second request, with log-probabilities. Only the first cell of a workload has a
    /// reference.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reference: Option<Reference>,
    /// Why `reply` or `reference` is missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct GreedyReply {
    /// The reply's reasoning, content and tool calls, concatenated.
    pub text: String,
    /// True if the token limit ended the reply, and false if the model ended it.
    pub reached_its_limit: bool,
    pub input_tokens: Option<u32>,
}

/// A greedy reply with its tokens' log-probabilities, which show whether a divergence is a near-tie.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Reference {
    pub text: String,
    pub tokens: Vec<Choice>,
}

/// One token of a reply, and the most likely tokens at that position.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Choice {
    pub token: Token,
    /// The most likely tokens and their log-probabilities, highest first. Empty if the server reported none.
    pub likeliest: Vec<(Token, f64)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged)]
pub enum Token {
    Text(String),
    /// A token that begins or ends inside a UTF-8 character.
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
