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
    /// Those that it rejected.
    pub left_out: Fields,
    /// The lowest limit on a reply that it was seen to take, if it refused a lower one.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub least_limit: Option<u32>,
    /// The path of the API's endpoint.
    pub path: String,
    /// Whether its count of a text's tokens is a count of characters, as Infinity's is.
    #[serde(skip_serializing_if = "is_default")]
    pub counts_characters: bool,
    pub trial: Option<Trial>,
    pub error: Option<Failure>,
    /// The server's reply to the failed request, as it came.
    pub body: Option<String>,
    pub likely_cause: Option<String>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Trial {
    pub input_tokens: Option<u32>,
    pub output_tokens: Option<u32>,
    /// The length of its vector.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dimensions: Option<u32>,
    pub took_ms: f64,
}

impl Check {
    /// Of one or more checks, the first that failed, or else the first.
    pub fn most_telling(checks: &[Self]) -> &Self {
        checks.iter().find(|check| !check.ok).unwrap_or(&checks[0])
    }
}
