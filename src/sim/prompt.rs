//! The simulated tokenizer and chat template.

use super::batch::BLOCK;
use data_encoding::BASE64;
use serde_json::Value;
use xxhash_rust::xxh3::xxh3_64;

/// A run of letters and digits, up to this many bytes, is one token. Any other character except whitespace is
/// also one token.
const LONGEST_TOKEN: usize = 10;
const VOCABULARY: u64 = 50_000;
/// An image has one token for each square of this many pixels per side, as in Qwen's models.
const PATCH: usize = 32;
const MAX_TOKENS_OF_AN_IMAGE: usize = 16_384;
/// The token count of an image whose size cannot be read. The simulator never fetches an image's URL.
const TOKENS_OF_AN_UNREAD_IMAGE: usize = 256;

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

/// The tokens of a conversation, in the chat template. A message's images follow its text.
pub fn of_messages<'a>(messages: impl IntoIterator<Item = &'a Value>) -> Vec<u32> {
    let mut tokens = Vec::new();
    for message in messages {
        let mut text = format!("<{}> ", message["role"].as_str().unwrap_or("user"));
        let parts = || message["content"].as_array().into_iter().flatten();
        let texts = parts().map(|part| &part["text"]).chain([&message["content"]]);
        text.extend(texts.filter_map(Value::as_str));
        tokens.extend(tokenize(&text));
        tokens.extend(parts().filter_map(image_of).flat_map(of_image));
        tokens.extend(tokenize("<end>"));
    }
    tokens.extend(tokenize("<assistant>"));
    tokens
}

/// An image part's URL or base64 data, in the chat, Responses or Messages format.
fn image_of(part: &Value) -> Option<&str> {
    let pointers = ["/image_url/url", "/image_url", "/source/data", "/source/url"];
    pointers.iter().find_map(|pointer| part.pointer(pointer)?.as_str())
}

/// Equal images have equal tokens, so that the prefix cache finds them.
fn of_image(image: &str) -> impl Iterator<Item = u32> + use<> {
    let base64 = image.split_once(',').map_or(image, |(_, data)| data);
    let file = BASE64.decode(base64.as_bytes()).unwrap_or_default();
    let count = match imagesize::blob_size(&file) {
        Ok(size) => size.width.div_ceil(PATCH).saturating_mul(size.height.div_ceil(PATCH)),
        Err(_) => TOKENS_OF_AN_UNREAD_IMAGE,
    };
    std::iter::repeat_n(xxh3_64(image.as_bytes()) as u32, count.min(MAX_TOKENS_OF_AN_IMAGE))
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
