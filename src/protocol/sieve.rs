//! Taking the vectors out of a reply as it arrives, so that megabytes of numbers are never held.
//!
//! What is left is the same JSON with each `embedding` replaced by its length: in numbers, or in
//! characters of base64. One that holds anything else is replaced by null.

use memchr::{memchr, memchr_iter};

const KEY: &[u8] = b"\"embedding\"";

#[derive(Default)]
pub struct Sieve {
    place: Place,
    /// What has been met of the vector in hand.
    length: usize,
    is_flawed: bool,
}

#[derive(Clone, Copy, Default, PartialEq)]
enum Place {
    #[default]
    Outside,
    InText,
    AfterBackslash,
    /// Within this many lists, of which the vector is the outermost.
    InList(u32),
    InBase64,
}

impl Sieve {
    /// Adds to `kept` what is left of the next bytes.
    pub fn feed(&mut self, mut bytes: &[u8], kept: &mut Vec<u8>) {
        while let [byte, rest @ ..] = bytes {
            bytes = match self.place {
                Place::InList(depth) => self.pass_numbers(bytes, depth, kept),
                Place::InBase64 => self.pass_base64(bytes, kept),
                _ => {
                    self.take_byte(*byte, kept);
                    rest
                }
            };
        }
    }

    fn take_byte(&mut self, byte: u8, kept: &mut Vec<u8>) {
        self.place = match (self.place, byte) {
            (Place::Outside, b'[') if awaits_a_vector(kept) => Place::InList(1),
            (Place::Outside, b'"') if awaits_a_vector(kept) => Place::InBase64,
            (Place::Outside, b'"') | (Place::AfterBackslash, _) => Place::InText,
            (Place::InText, b'"') => Place::Outside,
            (Place::InText, b'\\') => Place::AfterBackslash,
            (place, _) => place,
        };
        if !matches!(self.place, Place::InList(_) | Place::InBase64) {
            kept.push(byte);
        }
    }

    /// Returns the bytes after the next end of a list.
    fn pass_numbers<'a>(&mut self, bytes: &'a [u8], depth: u32, kept: &mut Vec<u8>) -> &'a [u8] {
        let end = memchr(b']', bytes);
        let numbers = &bytes[..end.unwrap_or(bytes.len())];
        if self.length == 0 && !numbers.trim_ascii().is_empty() {
            self.length = 1;
        }
        self.length += memchr_iter(b',', numbers).count();
        // With no early way out, this is done many bytes at a time.
        self.is_flawed |= numbers.iter().fold(false, |flawed, &byte| flawed | !is_of_numbers(byte));
        let opened = if self.is_flawed { memchr_iter(b'[', numbers).count() as u32 } else { 0 };
        self.place = Place::InList(depth.saturating_add(opened) - u32::from(end.is_some()));
        if self.place == Place::InList(0) {
            self.end_vector(kept);
        }
        end.map_or(&[], |end| &bytes[end + 1..])
    }

    fn pass_base64<'a>(&mut self, bytes: &'a [u8], kept: &mut Vec<u8>) -> &'a [u8] {
        let end = memchr(b'"', bytes);
        let text = &bytes[..end.unwrap_or(bytes.len())];
        // Some encoders put a backslash before each slash.
        self.length += text.len() - memchr_iter(b'\\', text).count();
        self.is_flawed |= text.iter().fold(false, |flawed, &byte| flawed | !is_of_base64(byte));
        let Some(end) = end else { return &[] };
        self.end_vector(kept);
        &bytes[end + 1..]
    }

    fn end_vector(&mut self, kept: &mut Vec<u8>) {
        let Self { length, is_flawed, .. } = std::mem::take(self);
        let stand_in = if is_flawed { "null".to_owned() } else { length.to_string() };
        kept.extend(stand_in.as_bytes());
    }
}

fn awaits_a_vector(kept: &[u8]) -> bool {
    kept.trim_ascii_end().strip_suffix(b":").is_some_and(|key| key.trim_ascii_end().ends_with(KEY))
}

fn is_of_base64(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() | matches!(byte, b'+' | b'/' | b'=' | b'\\')
}

fn is_of_numbers(byte: u8) -> bool {
    let is_digit_or_mark = (b'+'..=b'9').contains(&byte);
    is_digit_or_mark | (byte == b'e') | (byte == b'E') | (byte <= b' ')
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use serde_json::{Value, json};

    fn sifted(pieces: &[&[u8]]) -> String {
        let (mut sieve, mut kept) = (Sieve::default(), Vec::new());
        pieces.iter().for_each(|piece| sieve.feed(piece, &mut kept));
        String::from_utf8(kept).unwrap()
    }

    #[test]
    fn vectors_become_their_lengths_wherever_the_bytes_are_cut() {
        for (reply, left) in [
            (
                r#"[{"embedding":[1,-2.5e-3,3E+1]},{"embedding" : [ ]}]"#,
                r#"[{"embedding":3},{"embedding" : 0}]"#,
            ),
            (
                r#"{"object":"embedding","embedding":"AA\/A"}"#,
                r#"{"object":"embedding","embedding":4}"#,
            ),
            (r#"{"embedding":[1,null],"a":[1]}"#, r#"{"embedding":null,"a":[1]}"#),
            (r#"{"embedding":[NaN]}"#, r#"{"embedding":null}"#),
            (r#"{"embedding":[[1],[2]],"b":2}"#, r#"{"embedding":null,"b":2}"#),
            (r#"{"text":"\"embedding\":[1]"}"#, r#"{"text":"\"embedding\":[1]"}"#),
        ] {
            for cut in 0..reply.len() {
                let (start, end) = reply.as_bytes().split_at(cut);
                assert_eq!(sifted(&[start, end]), left);
            }
        }
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: prop::test_runner::RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn all_else_is_kept(
            numbers in prop::collection::vec(-1e30..1e30f64, 0..40),
            text in ".*",
            size in 1..50usize,
        ) {
            let reply = format!("{:#}", json!({ "model": text, "embedding": numbers, "after": [text] }));
            let pieces: Vec<&[u8]> = reply.as_bytes().chunks(size).collect();
            let left: Value = serde_json::from_str(&sifted(&pieces)).unwrap();
            prop_assert_eq!(left, json!({ "model": text, "embedding": numbers.len(), "after": [text] }));
        }
    }
}
