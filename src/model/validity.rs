//! What a request requires of its reply, and the ways in which a reply can be invalid.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use std::sync::Arc;

/// Why a reply that the server completed is of no use.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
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

/// What the body of a request says that its reply must be.
#[derive(Clone, Debug, Default)]
pub struct Requirements {
    /// The schema of its JSON, which is `true` if any JSON will do.
    pub schema: Option<Arc<Value>>,
    /// It must call one of these, if there are any.
    pub tools: Vec<RequiredTool>,
    /// A stop sequence can end it before any text.
    pub has_stop_sequences: bool,
    /// It goes on past the model's own end.
    pub is_forced: bool,
}

#[derive(Clone, Debug)]
pub struct RequiredTool {
    pub name: String,
    /// The schema of its arguments.
    pub schema: Arc<Value>,
}
