//! Keeping requests from gaining by the server's prefix cache, except where that is asked for.

use crate::model::field::{Field, Fields};
use crate::model::workload::CacheControl;
use crate::protocol::spec::{Prompt, Salt};
use xxhash_rust::xxh3::xxh3_64;

/// A tag has this many bytes of a hash, which is enough for no two in a run to be alike.
const TAG_BYTES: usize = 5;
/// Ids from here to 255 higher are in every vocabulary, and past its special tokens.
const FIRST_TAG_ID: u32 = 300;

/// How to keep every request apart from every other. What leaves the text alone is preferred.
pub fn one_by_one(fields: &Fields) -> CacheControl {
    match by_groups(fields) {
        CacheControl::Tag if fields.contains(&Field::CachePrompt) => CacheControl::CachePrompt,
        control => control,
    }
}

/// The same where some requests are meant to share, for which `cache_prompt` is too blunt.
pub fn by_groups(fields: &Fields) -> CacheControl {
    if fields.contains(&Field::CacheSalt) { CacheControl::CacheSalt } else { CacheControl::Tag }
}

/// `scope` is equal for just those requests that may share.
pub fn salt(control: CacheControl, scope: &str) -> Salt {
    match control {
        CacheControl::CacheSalt => Salt::Field(scope.to_owned()),
        CacheControl::CachePrompt => Salt::NoCache,
        CacheControl::Tag | CacheControl::None => Salt::None,
    }
}

/// Starts a user's prompt with a mark of its scope.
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
