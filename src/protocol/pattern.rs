//! Recognising an event that differs from an earlier one only in its text.
//!
//! Nearly all of a reply's events do, and recognising one costs a fraction of decoding JSON.

use super::event::Channel;
use super::text::Text;
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

/// What lies on either side of an event's text. It is kept as a hash, since with hundreds of
/// streams a copy would have left the CPU's caches by the next token.
#[derive(Clone, Copy)]
pub struct Pattern {
    head: usize,
    tail: usize,
    hash: u64,
    channel: Channel,
}

fn hash(head: &[u8], tail: &[u8]) -> u64 {
    xxh3_64_with_seed(tail, xxh3_64(head))
}

impl Pattern {
    /// For an event, `json`, that said nothing but this one piece of text.
    pub fn of(json: &str, channel: Channel, Text(text): Text) -> Option<Self> {
        // The text is a view of the JSON.
        let (head, rest) = json.as_bytes().split_at(text.as_ptr().addr() - json.as_ptr().addr());
        let tail = &rest[text.len()..];
        head.ends_with(b"\"").then(|| Self {
            head: head.len(),
            tail: tail.len(),
            hash: hash(head, tail),
            channel,
        })
    }

    /// The text of an event that fits.
    pub fn text(self, json: &[u8]) -> Option<(Channel, Text<'_>)> {
        let (head, rest) = json.split_at_checked(self.head)?;
        let (text, tail) = rest.split_at(rest.len().checked_sub(self.tail)?);
        if text.is_empty() || hash(head, tail) != self.hash || !is_one_string(text) {
            return None;
        }
        Some((self.channel, Text(str::from_utf8(text).ok()?)))
    }
}

/// Whether this is valid between a JSON string's quotes, and so cannot end the string early.
fn is_one_string(mut text: &[u8]) -> bool {
    loop {
        text = match text {
            [] => return true,
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', rest @ ..] => rest,
            [b'\\', b'u', a, b, c, d, rest @ ..]
                if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) =>
            {
                rest
            }
            [..b' ' | b'"' | b'\\', ..] => return false,
            [_, rest @ ..] => rest,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// What is found in `event`, after one whose text was the last `a` in `learnt`.
    fn after(learnt: &str, event: &str) -> Option<(Channel, String)> {
        let text = Text(&learnt[learnt.rfind('a')?..][..1]);
        let pattern = Pattern::of(learnt, Channel::Reasoning, text)?;
        pattern.text(event.as_bytes()).map(|(channel, text)| (channel, text.0.to_owned()))
    }

    #[test]
    fn only_one_string_in_the_same_place_fits() {
        let event = |text: &str| format!(r#"{{"choices":[{{"delta":{{"reasoning":"{text}"}}}}]}}"#);
        let text = r#" 한\n\"\ud55c"#;
        assert_eq!(after(&event("a"), &event(text)), Some((Channel::Reasoning, text.into())));
        for text in ["", r"a\", r"\u12", r"\x", "\t", r#"a"},"finish_reason":"abort","b":{"c":"d"#]
        {
            assert_eq!(after(&event("a"), &event(text)), None, "{text}");
        }
        assert_eq!(after(&event("a"), &event("a").replace("delta", "other")), None);
    }
}
