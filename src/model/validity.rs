//! What a request requires of its reply, and the ways in which a reply can be invalid.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::Arc;

/// Why a reply that the server completed is unusable.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema,
)]
#[serde(rename_all = "snake_case")]
pub enum Defect {
    Empty,
    /// One token or a short loop, repeated.
    Loop,
    /// The server counted far more tokens than the limit and the text allow.
    TokenCount,
    NotJson,
    Schema,
    MissingCall,
    MalformedCall,
}

/// The requirements that a request's body puts on the reply.
#[derive(Clone, Debug, Default)]
pub struct Requirements {
    /// The JSON schema of the reply. The schema `true` accepts any JSON.
    pub schema: Option<Arc<Value>>,
    /// The reply must call one of these tools, unless the list is empty.
    pub tools: Vec<RequiredTool>,
    /// Whether the request has stop sequences. A stop sequence can end the reply before any text.
    pub has_stop_sequences: bool,
    /// Whether the reply is forced to continue past the model's end-of-sequence token.
    pub is_forced: bool,
}

#[derive(Clone, Debug)]
pub struct RequiredTool {
    pub name: String,
    /// The JSON schema of the tool's arguments.
    pub schema: Arc<Value>,
}
