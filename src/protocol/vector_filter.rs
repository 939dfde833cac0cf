//! Removes the vectors from a reply as it arrives, so that megabytes of numbers are never kept in memory.
//!
//! The output is the same JSON with each `embedding` replaced by a list that holds only its number of
//! dimensions. A vector that is all zeros, or holds anything but finite numbers, is replaced by null.

use data_encoding::BASE64;
use memchr::{memchr, memchr_iter};

const KEY: &[u8] = b"\"embedding\"";

/// No model's vector takes this many bytes of base64.
const LONGEST_BASE64: usize = 16 << 20;

#[derive(Default)]
pub struct VectorFilter {
    state: State,
    /// This field and the fields below it describe the part of the current vector that has arrived.
    commas: usize,
    last_byte: u8,
    is_malformed: bool,
    is_nonzero: bool,
    base64: Vec<u8>,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum State {
    #[default]
    Outside,
    InText,
    AfterBackslash,
    /// Inside this many nested lists. The vector is the outermost list.
    InList(u32),
    InBase64,
}

impl VectorFilter {
    /// Filters the next bytes, and appends the result to `kept`.
    pub fn feed(&mut self, mut bytes: &[u8], kept: &mut Vec<u8>) {
        while let [byte, rest @ ..] = bytes {
            bytes = match self.state {
                State::InList(depth) => self.pass_numbers(bytes, depth, kept),
                State::InBase64 => self.pass_base64(bytes, kept),
                _ => {
                    self.take_byte(*byte, kept);
                    rest
                }
            };
        }
    }

    fn take_byte(&mut self, byte: u8, kept: &mut Vec<u8>) {
        self.state = match (self.state, byte) {
            (State::Outside, b'[') if awaits_a_vector(kept) => State::InList(1),
            (State::Outside, b'"') if awaits_a_vector(kept) => State::InBase64,
            (State::Outside, b'"') | (State::AfterBackslash, _) => State::InText,
            (State::InText, b'"') => State::Outside,
            (State::InText, b'\\') => State::AfterBackslash,
            (state, _) => state,
        };
        if !matches!(self.state, State::InList(_) | State::InBase64) {
            kept.push(byte);
        }
    }

    /// Consumes bytes up to the next `]`, and returns the bytes after it.
    fn pass_numbers<'a>(&mut self, bytes: &'a [u8], depth: u32, kept: &mut Vec<u8>) -> &'a [u8] {
        let end = memchr(b']', bytes);
        let (numbers, rest) = bytes.split_at(end.map_or(bytes.len(), |end| end + 1));
        self.commas += memchr_iter(b',', numbers).count();
        // These two folds have no early exit, so the compiler can vectorise them.
        let pairs = numbers.iter().zip(&numbers[1..]);
        self.is_malformed |= pairs
            .fold(!may_follow(self.last_byte, numbers[0]), |malformed, (&before, &byte)| {
                malformed | !may_follow(before, byte)
            });
        self.is_nonzero |=
            numbers.iter().fold(false, |found, byte| found | (b'1'..=b'9').contains(byte));
        self.last_byte = numbers[numbers.len() - 1];
        let opened = if self.is_malformed { memchr_iter(b'[', numbers).count() as u32 } else { 0 };
        self.state = State::InList(depth.saturating_add(opened) - u32::from(end.is_some()));
        if self.state == State::InList(0) {
            let is_valid = self.is_nonzero && !self.is_malformed;
            self.end_vector(is_valid.then_some(self.commas + 1), kept);
        }
        rest
    }

    fn pass_base64<'a>(&mut self, bytes: &'a [u8], kept: &mut Vec<u8>) -> &'a [u8] {
        let end = memchr(b'"', bytes);
        if self.base64.len() < LONGEST_BASE64 {
            // Some encoders put a backslash before each slash.
            let text = &bytes[..end.unwrap_or(bytes.len())];
            text.split(|&byte| byte == b'\\').for_each(|part| self.base64.extend_from_slice(part));
        }
        let Some(end) = end else { return &[] };
        self.end_vector(dimensions_of_base64(&self.base64), kept);
        &bytes[end + 1..]
    }

    fn end_vector(&mut self, dimensions: Option<usize>, kept: &mut Vec<u8>) {
        *self = Self::default();
        kept.extend(dimensions.map_or("null".to_owned(), |count| format!("[{count}]")).as_bytes());
    }
}

fn awaits_a_vector(kept: &[u8]) -> bool {
    kept.trim_ascii_end().strip_suffix(b":").is_some_and(|key| key.trim_ascii_end().ends_with(KEY))
}

/// None unless the text holds little-endian 32-bit floats that are finite and not all zero.
fn dimensions_of_base64(text: &[u8]) -> Option<usize> {
    let bytes = BASE64.decode(text).ok()?;
    let (floats, []) = bytes.as_chunks() else { return None };
    let values = || floats.iter().map(|&bytes| f32::from_le_bytes(bytes));
    (values().all(f32::is_finite) && values().any(|value| value != 0.0)).then_some(floats.len())
}

/// Whether `byte` can follow `before` in a list of JSON numbers. `before` is 0 at the start of a list.
fn may_follow(before: u8, byte: u8) -> bool {
    let is_exponent = |byte: u8| (byte == b'e') | (byte == b'E');
    let after_digit = before.is_ascii_digit();
    let between_numbers = (before <= b' ') | (before == b',');
    let ends_a_number = (byte == b',') | (byte == b']');
    byte.is_ascii_digit()
        | ((byte <= b' ') & (after_digit | between_numbers))
        | (ends_a_number & (after_digit | (1..=b' ').contains(&before)))
        | (((byte == b'.') | is_exponent(byte)) & after_digit)
        | ((byte == b'-') & (between_numbers | is_exponent(before)))
        | ((byte == b'+') & is_exponent(before))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    fn filtered(pieces: &[&[u8]]) -> String {
        let (mut vector_filter, mut kept) = (VectorFilter::default(), Vec::new());
        pieces.iter().for_each(|piece| vector_filter.feed(piece, &mut kept));
        String::from_utf8(kept).unwrap()
    }

    #[test]
    fn vectors_become_their_lengths_wherever_the_bytes_are_cut() {
        for (reply, left) in [
            (
                r#"[{"embedding":[1,-2.5e-3,3E+1]},{"embedding" : [ ]}]"#,
                r#"[{"embedding":[3]},{"embedding" : null}]"#,
            ),
            (
                r#"{"object":"embedding","embedding":"AA\/APw=="}"#,
                r#"{"object":"embedding","embedding":[1]}"#,
            ),
            (r#"{"embedding":"AACAPwAAwH8="}"#, r#"{"embedding":null}"#),
            (r#"{"embedding":"AAAAAA=="}"#, r#"{"embedding":null}"#),
            (r#"{"embedding":"error"}"#, r#"{"embedding":null}"#),
            (r#"{"embedding":[0,-0.0,0e0]}"#, r#"{"embedding":null}"#),
            (r#"{"embedding":[,,--,e]}"#, r#"{"embedding":null}"#),
            (r#"{"embedding":[1,,2]}"#, r#"{"embedding":null}"#),
            (r#"{"embedding":[1,2.]}"#, r#"{"embedding":null}"#),
            (r#"{"embedding":[1,null],"a":[1]}"#, r#"{"embedding":null,"a":[1]}"#),
            (r#"{"embedding":[NaN]}"#, r#"{"embedding":null}"#),
            (r#"{"embedding":[[1],[2]],"b":2}"#, r#"{"embedding":null,"b":2}"#),
            (r#"{"text":"\"embedding\":[1]"}"#, r#"{"text":"\"embedding\":[1]"}"#),
        ] {
            for cut in 0..reply.len() {
                let (start, end) = reply.as_bytes().split_at(cut);
                assert_eq!(filtered(&[start, end]), left);
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn all_else_is_kept(
            numbers in prop::collection::vec(-1e30..1e30f64, 1..40),
            text in ".*",
            size in 1..50usize,
        ) {
            let reply = format!("{:#}", json!({ "model": text, "embedding": numbers, "after": [text] }));
            let pieces: Vec<&[u8]> = reply.as_bytes().chunks(size).collect();
            let left: Value = serde_json::from_str(&filtered(&pieces)).unwrap();
            prop_assert_eq!(left, json!({ "model": text, "embedding": [numbers.len()], "after": [text] }));
        }
    }
}
