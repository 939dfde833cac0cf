//! Writes request bodies as JSON. The bytes are the same as serde_json's, but a long prompt is written faster.
//!
//! serde_json examines a string one byte at a time. For a prompt of 100K tokens, that takes longer than
//! generating the prompt.

use bytes::Bytes;
use serde_json::Value;

/// The room that is reserved after a text for the rest of a body, so that the buffer does not grow again.
const ROOM_AFTER_TEXT: usize = 512;

/// A buffer is kept as it is if at most this share of it is unused.
const MOST_UNUSED: f64 = 0.01;

pub fn encode(out: &mut Vec<u8>, value: &Value) {
    match value {
        Value::String(text) => encode_text(out, text),
        Value::Array(items) => encode_list(out, *b"[]", items, encode),
        Value::Object(members) => {
            encode_list(out, *b"{}", members, |out, (key, value)| encode_member(out, key, value));
        }
        other => serde_json::to_writer(out, other).expect("JSON always serialises"),
    }
}

pub fn encode_member(out: &mut Vec<u8>, key: &str, value: &Value) {
    encode_text(out, key);
    out.push(b':');
    encode(out, value);
}

pub fn encode_text(out: &mut Vec<u8>, text: &str) {
    // The loop has no early exit, so that the compiler can check many bytes per instruction.
    let needs_escape = |byte: u8| byte < b' ' || byte == b'"' || byte == b'\\';
    let has_escapes = text.bytes().fold(false, |found, byte| found | needs_escape(byte));
    if has_escapes {
        return serde_json::to_writer(out, text).expect("JSON always serialises");
    }
    let quoted_length = text.len() + 2;
    if out.capacity() - out.len() < quoted_length {
        out.reserve(quoted_length + ROOM_AFTER_TEXT);
    }
    out.push(b'"');
    out.extend_from_slice(text.as_bytes());
    out.push(b'"');
}

fn encode_list<T>(
    out: &mut Vec<u8>,
    [open, close]: [u8; 2],
    items: impl IntoIterator<Item = T>,
    encode_item: impl Fn(&mut Vec<u8>, T),
) {
    out.push(open);
    for (index, item) in items.into_iter().enumerate() {
        if index > 0 {
            out.push(b',');
        }
        encode_item(out, item);
    }
    out.push(close);
}

/// Turns a buffer into a body that holds little unused memory. A buffer that has grown may be half empty, and
/// hundreds of long bodies are kept at once.
pub fn compact(buffer: Vec<u8>) -> Bytes {
    let unused = buffer.capacity() - buffer.len();
    if unused as f64 <= MOST_UNUSED * buffer.capacity() as f64 {
        buffer.into()
    } else {
        Bytes::copy_from_slice(&buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::json;

    #[test]
    fn a_long_prompt_is_copied_once() {
        let body = json!({ "prompt": "word ".repeat(100_000), "stream": true, "max_tokens": 200 });
        let mut encoded = Vec::new();
        encode(&mut encoded, &body);
        let address = encoded.as_ptr();
        assert_eq!(compact(encoded).as_ptr(), address);
    }

    proptest! {
        #![proptest_config(crate::seeded())]

        #[test]
        fn the_bytes_are_the_same_as_serde_jsons(
            texts in prop::collection::vec("(?s)[a-z ]{0,80}.?[\\x00-\\x7f]?[a-z ]{0,80}", 0..4),
            key in "(?s).{0,4}",
            number in any::<f64>(),
        ) {
            let value = json!({ key: texts, "nested": [{}, [], null, true, { "n": number }] });
            let mut encoded = Vec::new();
            encode(&mut encoded, &value);
            prop_assert_eq!(compact(encoded), value.to_string());
        }
    }
}
