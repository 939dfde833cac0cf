//! A length of time, as people type it and as it is saved.

use super::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use std::fmt;
use std::str::FromStr;

/// A length of time: `250ms`, `30s`, `5m`, `2h`, or a bare number of seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Nanos);

const TIME_UNITS: [(&str, Nanos); 7] = [
    ("h", 3600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", MILLISECOND),
    ("us", MICROSECOND),
    ("ns", 1),
    ("min", 60 * SECOND),
];

impl Span {
    const LONGEST: Nanos = 30 * 24 * 3600 * SECOND;

    /// For flags where zero would make no sense.
    pub fn positive(text: &str) -> Result<Self, String> {
        Some(text.parse()?)
            .filter(|span: &Self| span.0 > 0)
            .ok_or_else(|| "it must be more than 0".into())
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let number = text.trim_end_matches(char::is_alphabetic);
        let unit = Some(&text[number.len()..]).filter(|unit| !unit.is_empty()).unwrap_or("s");
        let scale = TIME_UNITS
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(unit))
            .map(|unit| unit.1 as f64);
        match number.trim().parse::<f64>().ok().zip(scale).map(|(number, scale)| number * scale) {
            Some(nanos) if (0.0..=Self::LONGEST as f64).contains(&nanos) => {
                Ok(Self(nanos.round() as Nanos))
            }
            _ => Err("write a time such as 500ms, 30s, 5m or 2h, of at most 30 days".into()),
        }
    }
}

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match TIME_UNITS.iter().find(|(_, scale)| self.0 > 0 && self.0.is_multiple_of(*scale)) {
            Some((name, scale)) => write!(f, "{}{name}", self.0 / scale),
            None => f.write_str("0s"),
        }
    }
}

saved_as_text!(Span);
