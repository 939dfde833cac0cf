//! Keeping requests from gaining by the server's prefix cache, except where that is asked for.

use crate::protocol::body::{Prompt, Salt};
use crate::protocol::dialect::{Field, Fields};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

/// How requests that must not share a prefix are kept apart.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Means {
    CacheSalt,
    CachePrompt,
    /// A few tokens at the start of the text.
    Tag,
    /// They are not: the cache is meant to be warm.
    #[default]
    None,
}

impl Means {
    /// Prefers what leaves the text alone. `cache_prompt` is all or nothing, so it will not do
    /// where some requests are meant to share.
    pub fn choose(fields: &Fields, some_share: bool) -> Self {
        if fields.contains(&Field::CacheSalt) {
            Self::CacheSalt
        } else if fields.contains(&Field::CachePrompt) && !some_share {
            Self::CachePrompt
        } else {
            Self::Tag
        }
    }

    /// `scope` is equal for just those requests that may share.
    pub fn salt(self, scope: &str) -> Salt {
        match self {
            Self::CacheSalt => Salt::Field(scope.to_owned()),
            Self::CachePrompt => Salt::NoCache,
            Self::Tag | Self::None => Salt::None,
        }
    }

    pub fn describe(self) -> &'static str {
        match self {
            Self::CacheSalt => {
                "cache_salt keeps the prompts apart in the cache, so their text is unchanged"
            }
            Self::CachePrompt => "cache_prompt is off, so the prompts' text is unchanged",
            Self::Tag => {
                "each prompt starts with a short tag, which keeps it from hitting the cache"
            }
            Self::None => "the cache is warmed on purpose",
        }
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
