//! The outcome of the trial request that comes before any load: `check.json`.

use super::failure::Failure;
use super::field::Fields;
use super::record::is_default;
use super::server::Identity;
use serde::{Deserialize, Serialize};

/// The outcome of a check, as it is printed and saved.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Check {
    pub ok: bool,
    #[serde(flatten)]
    pub identity: Identity,
    /// The optional fields that the server accepts.
    pub fields: Fields,
    /// The optional fields that the server rejected.
    pub left_out: Fields,
    /// The lowest output token limit that the server accepted. None unless the server rejected a lower limit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub least_limit: Option<u32>,
    /// The path of the API's endpoint.
    pub path: String,
    /// Whether the server reports a count of characters as its token count, as Infinity does.
    #[serde(skip_serializing_if = "is_default")]
    pub counts_characters: bool,
    pub trial: Option<Trial>,
    pub error: Option<Failure>,
    /// The unmodified body of the server's reply to the failed request.
    pub body: Option<String>,
    pub likely_cause: Option<String>,
}

/// The measurements of the trial request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    /// The length of the embedding vector in the reply.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dimensions: Option<u32>,
    pub took_ms: f64,
}

impl Check {
    /// The first failed check, or the first check if none failed. `checks` must not be empty.
    pub fn most_relevant(checks: &[Self]) -> &Self {
        checks.iter().find(|check| !check.ok).unwrap_or(&checks[0])
    }
}
