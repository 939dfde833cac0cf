//! Recognises an event that differs from an earlier event only in its text and its running counts and
//! timings.
//!
//! Nearly all events of a reply are like this, and recognising an event is much cheaper than decoding its
//! JSON.

use super::event::{Channel, Event, Piece};
use super::text::Text;
use std::ops::Range;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// The most values that may change between events. llama.cpp's events have this many with speculative
/// decoding.
const MAX_HOLES: usize = 8;

/// The type of value in a hole. A hole is a position where events differ.
#[derive(Clone, Copy, PartialEq)]
enum HoleKind {
    Text,
    Count(Counter),
    Milliseconds,
    /// A number that no API reads. No API reads an `OtherString` either.
    OtherNumber,
    OtherString,
}

/// A running token count that an event may carry.
#[derive(Clone, Copy, PartialEq)]
enum Counter {
    Output,
    Total,
    Predicted,
    Drafted,
    Accepted,
}

/// The keys whose values change from token to token, each exactly as it appears before its colon.
const CHANGING: [(&str, HoleKind); 11] = [
    ("\"completion_tokens\"", HoleKind::Count(Counter::Output)),
    ("\"total_tokens\"", HoleKind::Count(Counter::Total)),
    ("\"predicted_n\"", HoleKind::Count(Counter::Predicted)),
    ("\"draft_n\"", HoleKind::Count(Counter::Drafted)),
    ("\"draft_n_accepted\"", HoleKind::Count(Counter::Accepted)),
    ("\"predicted_ms\"", HoleKind::Milliseconds),
    ("\"predicted_per_token_ms\"", HoleKind::OtherNumber),
    ("\"predicted_per_second\"", HoleKind::OtherNumber),
    ("\"created\"", HoleKind::OtherNumber),
    ("\"sequence_number\"", HoleKind::OtherNumber),
    ("\"obfuscation\"", HoleKind::OtherString),
];

#[derive(Clone, Copy)]
struct Hole {
    /// The number of fixed bytes between the previous hole and this hole.
    after: u16,
    hole_kind: HoleKind,
}

/// The layout of an event: its holes, and a hash of the fixed bytes around them. A hash is stored instead of
/// a copy because, with hundreds of streams, a copy would have left the CPU's caches before the next token.
#[derive(Clone, Copy)]
pub struct Pattern {
    hash: u64,
    holes: [Hole; MAX_HOLES],
    count: u8,
    channel: Channel,
}

/// The figures that change with each event. All other figures are the same as in the event that the pattern
/// was made from.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Running {
    pub output: Option<u32>,
    pub total: Option<u32>,
    pub predicted: Option<u32>,
    pub predicted_ms: Option<f64>,
    pub drafted: Option<u32>,
    pub accepted: Option<u32>,
}

impl Pattern {
    /// Makes a pattern from `json` and its decoded `event`. None unless the event has one piece of text and
    /// otherwise only counts.
    pub fn of(json: &str, event: &Event) -> Option<Self> {
        let Piece { channel, text: Text(text) } = event.only_text()?;
        // The text is a slice of the JSON.
        let start = text.as_ptr().addr() - json.as_ptr().addr();
        let json = json.as_bytes();
        if !json[..start].ends_with(b"\"") {
            return None;
        }
        let end = start + text.len();
        let holes = (changing_values(json, 0..start - 1))
            .chain([(start..end, HoleKind::Text)])
            .chain(changing_values(json, end..json.len()));

        let unused = Hole { after: 0, hole_kind: HoleKind::Text };
        let mut pattern = Self { hash: 0, holes: [unused; MAX_HOLES], count: 0, channel };
        let mut previous_end = 0;
        for (range, hole_kind) in holes {
            let fixed = json.get(previous_end..range.start)?;
            let hole = Hole { after: fixed.len().try_into().ok()?, hole_kind };
            *pattern.holes.get_mut(usize::from(pattern.count))? = hole;
            pattern.count += 1;
            pattern.hash = xxh3_64_with_seed(fixed, pattern.hash);
            previous_end = range.end;
        }
        pattern.hash = xxh3_64_with_seed(&json[previous_end..], pattern.hash);
        // Keys are matched only by name, so check that the decoder found the same values.
        let (_, running) = pattern.read(json)?;
        (running == Running::of(event)?).then_some(pattern)
    }

    /// Reads an event's text and figures. None if the event does not match the pattern.
    pub fn read<'a>(&self, mut json: &'a [u8]) -> Option<(Piece<'a>, Running)> {
        let mut hash = 0;
        let mut text = &json[..0];
        let mut running = Running::default();
        for hole in &self.holes[..self.count.into()] {
            let (fixed, rest) = json.split_at_checked(hole.after.into())?;
            hash = xxh3_64_with_seed(fixed, hash);
            let value;
            (value, json) = rest.split_at(hole.hole_kind.length(rest)?);
            match hole.hole_kind {
                HoleKind::Text => text = value,
                HoleKind::Count(counter) => {
                    *running.count_mut(counter) = Some(whole_number(value)?)
                }
                HoleKind::Milliseconds => {
                    running.predicted_ms = Some(str::from_utf8(value).ok()?.parse().ok()?);
                }
                HoleKind::OtherNumber | HoleKind::OtherString => {}
            }
        }
        if text.is_empty() || xxh3_64_with_seed(json, hash) != self.hash {
            return None;
        }
        Some((Piece { channel: self.channel, text: Text(str::from_utf8(text).ok()?) }, running))
    }
}

impl Running {
    /// None if the event has usage or timings but no running output count in them.
    fn of(event: &Event) -> Option<Self> {
        let mut running = Self::default();
        if let Some(counts) = event.counts {
            running.output = Some(counts.output?);
            running.total = counts.total;
        }
        if let Some(timings) = event.timings {
            running.predicted = Some(timings.predicted_n?.try_into().ok()?);
            running.predicted_ms = timings.predicted_ms;
            running.drafted = timings.draft_n;
            running.accepted = timings.draft_n_accepted;
        }
        Some(running)
    }

    fn count_mut(&mut self, counter: Counter) -> &mut Option<u32> {
        match counter {
            Counter::Output => &mut self.output,
            Counter::Total => &mut self.total,
            Counter::Predicted => &mut self.predicted,
            Counter::Drafted => &mut self.drafted,
            Counter::Accepted => &mut self.accepted,
        }
    }
}

impl HoleKind {
    /// The length in bytes of the value at the start of `json`. None if the value is not of this type.
    fn length(self, json: &[u8]) -> Option<usize> {
        match self {
            Self::Text | Self::OtherString => string_length(json),
            Self::Count(_) | Self::Milliseconds | Self::OtherNumber => number_length(json),
        }
    }
}

/// The byte ranges of the changing keys' values in the part `within` of an event, in order.
fn changing_values(
    json: &[u8],
    within: Range<usize>,
) -> impl Iterator<Item = (Range<usize>, HoleKind)> {
    memchr::memchr_iter(b':', &json[within.clone()]).filter_map(move |colon| {
        let (before, after) = json.split_at(within.start + colon);
        let &(_, hole_kind) = CHANGING.iter().find(|(key, _)| before.ends_with(key.as_bytes()))?;
        let mut value = after[1..].trim_ascii_start();
        if hole_kind == HoleKind::OtherString {
            value = value.strip_prefix(b"\"")?;
        }
        let start = json.len() - value.len();
        Some((start..start + hole_kind.length(value)?, hole_kind))
    })
}

/// The number of bytes before the closing quote. None if those bytes are not valid in a JSON string.
fn string_length(json: &[u8]) -> Option<usize> {
    let mut rest = json;
    loop {
        rest = match rest {
            [b'"', ..] => return Some(json.len() - rest.len()),
            [b'\\', b'"' | b'\\' | b'/' | b'b' | b'f' | b'n' | b'r' | b't', rest @ ..] => rest,
            [b'\\', b'u', a, b, c, d, rest @ ..]
                if [a, b, c, d].into_iter().all(u8::is_ascii_hexdigit) =>
            {
                rest
            }
            [] | [..b' ' | b'\\', ..] => return None,
            [_, rest @ ..] => rest,
        }
    }
}

/// The length of a number's digits and optional fraction. An event with a sign or an exponent does not match
/// the pattern, so it is decoded in full.
fn number_length(json: &[u8]) -> Option<usize> {
    let digits = |bytes: &[u8]| bytes.iter().take_while(|byte| byte.is_ascii_digit()).count();
    let whole = digits(json);
    if whole == 0 || (whole > 1 && json[0] == b'0') {
        return None;
    }
    match json[whole..].strip_prefix(b".").map(digits) {
        Some(0) => None,
        Some(fraction) => Some(whole + 1 + fraction),
        None => Some(whole),
    }
}

fn whole_number(digits: &[u8]) -> Option<u32> {
    let append =
        |number: u32, &digit| number.checked_mul(10)?.checked_add(char::from(digit).to_digit(10)?);
    digits.iter().try_fold(0, append)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::protocol::api::chat;

    /// What the pattern made from `learnt` reads in `json`.
    fn after(learnt: &str, json: &str) -> Option<(Channel, String, Running)> {
        let mut event = Event::default();
        (chat::API.decode)(learnt, &mut event).unwrap();
        let (piece, running) = Pattern::of(learnt, &event)?.read(json.as_bytes())?;
        Some((piece.channel, piece.text.0.to_owned(), running))
    }

    #[test]
    fn only_one_string_at_the_same_position_matches() {
        let event = |text: &str| format!(r#"{{"choices":[{{"delta":{{"reasoning":"{text}"}}}}]}}"#);
        let text = r#" 한\n\"created\":1\ud55c"#;
        let found = Some((Channel::Reasoning, text.into(), Running::default()));
        assert_eq!(after(&event("a"), &event(text)), found);
        assert_eq!(after(&event(text), &event(text)), found);
        for text in ["", r"a\", r"\u12", r"\x", "\t", r#"a"},"finish_reason":"abort","b":{"c":"d"#]
        {
            assert_eq!(after(&event("a"), &event(text)), None, "{text}");
        }
        assert_eq!(after(&event("a"), &event("a").replace("delta", "other")), None);
    }

    #[test]
    fn a_running_count_is_read_and_any_other_change_is_left_to_the_decoder() {
        let event = |input: &str, output: &str| {
            let usage = format!(r#""prompt_tokens": {input}, "completion_tokens": {output}"#);
            format!(r#"{{"choices": [{{"text": "a"}}], "usage": {{{usage}}}}}"#)
        };
        let count = |input, output| after(&event("7", "9"), &event(input, output))?.2.output;
        assert_eq!(count("7", "10"), Some(10));
        assert_eq!(count("8", "10"), None);
        for output in ["", "-1", "01", "1.5", "1.", "1e3", "null", "4294967296"] {
            assert_eq!(count("7", output), None, "{output}");
        }
    }

    #[test]
    fn a_known_key_where_the_decoder_does_not_read_it_makes_no_pattern() {
        let event = r#"{"choices":[{"text":"a"}],"debug":{"completion_tokens":5}}"#;
        assert_eq!(after(event, event), None);
    }
}
