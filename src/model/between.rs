//! A value that is fixed, or drawn uniformly from a range: `5` or `5..40`, `1s` or `1s..20s`.

use super::span::Span;
use super::time::Nanos;
use std::fmt;
use std::str::FromStr;

/// A larger number of turns is rejected as a typing mistake.
pub const MAX_TURNS: u32 = 1000;

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Between<T> {
    /// `least` and `most` are the minimum and the maximum. They are equal if the value is fixed.
    pub least: T,
    pub most: T,
}

pub type Turns = Between<u32>;
pub type Pauses = Between<Span>;

impl<T: Copy + PartialOrd> Between<T> {
    fn parse(text: &str, end: fn(&str) -> Result<T, String>) -> Result<Self, String> {
        let (least, most) = text.split_once("..").unwrap_or((text, text));
        let range = Self { least: end(least)?, most: end(most)? };
        if range.least > range.most {
            return Err("write the smaller end of a range first".to_owned());
        }
        Ok(range)
    }

    pub fn fixed(value: T) -> Self {
        Self { least: value, most: value }
    }

    pub fn is_fixed(self) -> bool {
        self.least == self.most
    }
}

impl Turns {
    /// The number of turns at the fraction `share` of the range. `share` is at least 0 and less than 1.
    pub fn at(self, share: f64) -> u32 {
        self.least + (share * f64::from(self.most - self.least + 1)) as u32
    }
}

impl Pauses {
    /// The pause at the fraction `share` of the range.
    pub fn at(self, share: f64) -> Nanos {
        self.least.0 + (share * (self.most.0 - self.least.0) as f64) as Nanos
    }
}

impl FromStr for Turns {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Self::parse(text, |end| match end.trim().parse() {
            Ok(turns @ 1..=MAX_TURNS) => Ok(turns),
            _ => Err(format!("write a number from 1 to {MAX_TURNS}, or a range such as 5..40")),
        })
    }
}

impl FromStr for Pauses {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        // A number without a unit means seconds, but the user who writes `100..500ms` means 100 ms.
        let has_unit = |end: &str| end.trim_end().ends_with(char::is_alphabetic);
        if let Some((least, most)) = text.split_once("..")
            && has_unit(least) != has_unit(most)
            && least.trim() != "0"
        {
            return Err("give both ends of the range a unit, as in 1s..20s".to_owned());
        }
        Self::parse(text, str::parse)
    }
}

impl<T: fmt::Display + PartialEq> fmt::Display for Between<T> {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        if self.least == self.most {
            self.least.fmt(f)
        } else {
            write!(f, "{}..{}", self.least, self.most)
        }
    }
}

saved_as_text!(Turns, Pauses);

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_range_includes_both_ends_and_parses_back_from_its_saved_text() {
        let turns: Turns = "5..40".parse().unwrap();
        assert_eq!([0.0, 0.5, 0.999].map(|share| turns.at(share)), [5, 23, 40]);
        for text in ["2s", "500ms..20s", "0s..1m"] {
            assert_eq!(text.parse::<Pauses>().unwrap().to_string(), text);
        }
        for invalid in ["20s..1s", "100..500ms", "1s..", "..", "1s..2s..3s"] {
            assert!(invalid.parse::<Pauses>().is_err(), "{invalid}");
        }
    }
}
