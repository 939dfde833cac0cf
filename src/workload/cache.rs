//! Preventing hits in the server's prefix cache, except where the user asks for them.

use crate::model::field::{Field, Fields};
use crate::model::workload::CacheControl;
use crate::protocol::spec::{Prompt, Salt};
use xxhash_rust::xxh3::xxh3_64;

/// The number of hash bytes in a tag. It is enough to make every tag in a run unique.
const TAG_BYTES: usize = 5;
/// The first token id for a tag. The 256 ids from here are in every vocabulary, and come after its special
/// tokens.
const FIRST_TAG_ID: u32 = 300;

/// The method that prevents cache hits between any two requests. A method that does not change the text is
/// preferred.
pub fn between_requests(fields: &Fields) -> CacheControl {
    match between_groups(fields) {
        CacheControl::Tag if fields.contains(&Field::CachePrompt) => CacheControl::CachePrompt,
        control => control,
    }
}

/// The method that prevents cache hits between groups of requests, but allows them within a group.
/// `cache_prompt` cannot do that.
pub fn between_groups(fields: &Fields) -> CacheControl {
    if fields.contains(&Field::CacheSalt) { CacheControl::CacheSalt } else { CacheControl::Tag }
}

/// The salt for a request. Two requests may share cached tokens only if they have the same `scope`.
pub fn salt(control: CacheControl, scope: &str) -> Salt {
    match control {
        CacheControl::CacheSalt => Salt::Field(scope.to_owned()),
        CacheControl::CachePrompt => Salt::NoCache,
        CacheControl::Tag | CacheControl::None => Salt::None,
    }
}

/// Starts a prompt from the user's file with a tag that is derived from its scope.
pub fn tag(prompt: &mut Prompt, scope: &str) {
    if let Prompt::Ids(ids) = prompt {
        let bytes = xxh3_64(scope.as_bytes()).to_le_bytes().into_iter().take(TAG_BYTES);
        ids.splice(..0, bytes.map(|byte| FIRST_TAG_ID + u32::from(byte)));
    } else {
        prompt.start_with(text_tag(scope));
    }
}

pub fn text_tag(scope: &str) -> String {
    format!("[{:010x}] ", xxh3_64(scope.as_bytes()) >> (64 - 8 * TAG_BYTES))
}
