//! Keeping requests from gaining by the server's prefix cache, except where that is asked for.

use crate::model::field::{Field, Fields};
use crate::model::workload::CacheControl;
use crate::protocol::body::{Prompt, Salt};
use serde_json::{Value, json};

/// Prefers what leaves the text alone. `cache_prompt` is all or nothing, so it will not do
/// where some requests are meant to share.
pub fn choose(fields: &Fields, some_share: bool) -> CacheControl {
    if fields.contains(&Field::CacheSalt) {
        CacheControl::CacheSalt
    } else if fields.contains(&Field::CachePrompt) && !some_share {
        CacheControl::CachePrompt
    } else {
        CacheControl::Tag
    }
}

/// `scope` is equal for just those requests that may share.
pub fn salt(means: CacheControl, scope: &str) -> Salt {
    match means {
        CacheControl::CacheSalt => Salt::Field(scope.to_owned()),
        CacheControl::CachePrompt => Salt::NoCache,
        CacheControl::Tag | CacheControl::None => Salt::None,
    }
}

/// Starts a user's prompt with a mark of its scope.
pub fn tag(prompt: &mut Prompt, scope: &str) {
    let hash = xxhash_rust::xxh3::xxh3_64(scope.as_bytes());
    let mark = format!("[{:010x}] ", hash >> 24);
    match prompt {
        Prompt::Text(text) => text.insert_str(0, &mark),
        // Ids this low are in every vocabulary, and past its special tokens.
        Prompt::Ids(ids) => {
            drop(ids.splice(..0, hash.to_le_bytes()[..5].iter().map(|&byte| 300 + u32::from(byte))))
        }
        Prompt::Messages(messages) => match messages.first_mut().map(|first| &mut first["content"])
        {
            Some(Value::String(text)) => text.insert_str(0, &mark),
            Some(Value::Array(parts)) => parts.insert(0, json!({ "type": "text", "text": mark })),
            _ => {}
        },
    }
}
