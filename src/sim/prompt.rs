//! The simulated tokenizer and chat template.

use super::batch::BLOCK;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

/// A run of letters and digits, up to this many bytes, is one token; so is any other mark.
const LONGEST_TOKEN: usize = 10;
const VOCABULARY: u64 = 50_000;

pub fn tokenize(text: &str) -> Vec<u32> {
    let mut tokens = Vec::with_capacity(text.len() / 4);
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let word = rest.bytes().take(LONGEST_TOKEN).take_while(u8::is_ascii_alphanumeric).count();
        let (token, after) = rest.split_at(word.max(first.len_utf8()));
        tokens.push((xxh3_64(token.as_bytes()) % VOCABULARY) as u32);
        rest = after.trim_start();
    }
    tokens
}

/// The tokens of a conversation, in the chat template.
pub fn of_messages<'a>(messages: impl IntoIterator<Item = &'a Value>) -> Vec<u32> {
    let mut text = String::new();
    for message in messages {
        text += &format!("<{}> ", message["role"].as_str().unwrap_or("user"));
        let parts = message["content"].as_array().into_iter().flatten().map(|part| &part["text"]);
        text.extend(parts.chain([&message["content"]]).filter_map(Value::as_str));
        text += " <end>\n";
    }
    tokenize(&(text + "<assistant>"))
}

/// A chain of hashes over the prompt's whole blocks, starting from the cache salt.
pub fn blocks(tokens: &[u32], salt: &str) -> Vec<u64> {
    let mut hash = xxh3_64(salt.as_bytes());
    let mut chain = Vec::new();
    for block in tokens.chunks_exact(BLOCK) {
        hash = fold(hash, block);
        chain.push(hash);
    }
    chain
}

pub fn fold(start: u64, tokens: &[u32]) -> u64 {
    tokens.iter().fold(start, |hash, &token| {
        (hash ^ u64::from(token)).wrapping_mul(0x9E37_79B9_7F4A_7C15).rotate_left(29)
    })
}
