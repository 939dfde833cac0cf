//! A length of time, as people type it and as it is saved.

use super::time::{MICROSECOND, MILLISECOND, Nanos, SECOND};
use std::fmt;
use std::str::FromStr;

/// A time is displayed in the first of these units that divides it exactly. So `min` is parsed but never
/// displayed.
const TIME_UNITS: [(&str, Nanos); 7] = [
    ("h", 3600 * SECOND),
    ("m", 60 * SECOND),
    ("s", SECOND),
    ("ms", MILLISECOND),
    ("us", MICROSECOND),
    ("ns", 1),
    ("min", 60 * SECOND),
];

/// The longest time that is accepted: 30 days.
const LONGEST: Nanos = 30 * 24 * 3600 * SECOND;

/// A length of time: `250ms`, `30s`, `5m`, `2h`, or a bare number of seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Nanos);

impl Span {
    /// Parses a time that must be more than zero.
    pub fn positive(text: &str) -> Result<Self, String> {
        let span: Self = text.parse()?;
        if span.0 == 0 {
            return Err("the time must be more than 0".into());
        }
        Ok(span)
    }
}

impl FromStr for Span {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match nanoseconds(text.trim()) {
            Some(nanos) if (0.0..=LONGEST as f64).contains(&nanos) => {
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

/// None unless the text is a number, with a known unit or with none.
fn nanoseconds(text: &str) -> Option<f64> {
    let number = text.trim_end_matches(char::is_alphabetic);
    let unit = match &text[number.len()..] {
        "" => "s",
        unit => unit,
    };
    let &(_, scale) = TIME_UNITS.iter().find(|(name, _)| name.eq_ignore_ascii_case(unit))?;
    let number: f64 = number.trim().parse().ok()?;
    Some(number * scale as f64)
}
