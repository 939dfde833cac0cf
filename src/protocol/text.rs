//! JSON strings, decoded directly into a reply's buffer.
//!
//! `serde_json` allocates for any string with an escape, and every line break is an escape. It also rejects
//! half of a surrogate pair, which servers send when a token ends inside a character.

use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// A string that still has its JSON escapes, without the quotes. Null and `[]` become empty. Any other value,
/// such as tool arguments sent as an object, is kept as its JSON.
#[derive(Clone, Copy, Default)]
pub struct Text<'a>(pub &'a str);

impl Text<'_> {
    pub fn is_empty(self) -> bool {
        self.0.is_empty()
    }

    pub fn append_to(self, out: &mut String) {
        unescape(self.0, out);
    }
}

impl<'de: 'a, 'a> Deserialize<'de> for Text<'a> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let raw = <&RawValue>::deserialize(deserializer)?.get();
        Ok(Self(match raw.as_bytes() {
            [b'"', .., b'"'] => &raw[1..raw.len() - 1],
            b"null" | b"[]" => "",
            _ => raw,
        }))
    }
}

/// Appends the value of a JSON string, given without its quotes.
fn unescape(mut escaped: &str, out: &mut String) {
    // A token is so short that a plain loop is faster than setting up an optimised search.
    while let Some(plain) = escaped.bytes().position(|byte| byte == b'\\') {
        out.push_str(&escaped[..plain]);
        let mut characters = escaped[plain + 1..].chars();
        let code = characters.next().unwrap_or('\\');
        escaped = characters.as_str();
        out.push(match code {
            'n' => '\n',
            't' => '\t',
            'r' => '\r',
            'b' => '\u{8}',
            'f' => '\u{c}',
            'u' => code_point(&mut escaped).unwrap_or(char::REPLACEMENT_CHARACTER),
            other => other,
        });
    }
    out.push_str(escaped);
}

/// Consumes the digits after `\u`, and the second half of a surrogate pair.
fn code_point(text: &mut &str) -> Option<char> {
    let unit = |text: &str| u16::from_str_radix(text.get(..4)?, 16).ok();
    let first = unit(text)?;
    *text = &text[4..];
    let second = text.strip_prefix("\\u").and_then(unit);
    let character = char::decode_utf16([Some(first), second].into_iter().flatten()).next()?.ok()?;
    if character.len_utf16() == 2 {
        *text = &text[6..];
    }
    Some(character)
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;

    fn decoded(escaped: &str) -> String {
        let mut out = String::new();
        unescape(escaped, &mut out);
        out
    }

    #[test]
    fn surrogates_pair_up_or_are_replaced() {
        assert_eq!(
            decoded(r"\ud83d\ude00 \u003c \ud83d! \ude00\u0041"),
            "😀 < \u{fffd}! \u{fffd}A"
        );
    }

    proptest! {
        #![proptest_config(crate::seeded())]
        #[test]
        fn unescaping_reverses_serde_json_escaping(text in any::<Vec<char>>()) {
            let text: String = text.into_iter().collect();
            let json = serde_json::to_string(&text).unwrap();
            prop_assert_eq!(decoded(&json[1..json.len() - 1]), text);
        }
    }
}
