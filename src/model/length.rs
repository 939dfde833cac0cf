//! Lengths in tokens, as people type them and as they are saved.

use super::numeral::{positive, share};
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// The most tokens in a prompt or a reply.
pub const MAX_TOKENS: u32 = 4 << 20;

/// The maximum size of one request, in bytes. Several requests are built in advance, and each request is in
/// memory in a few copies.
pub const LARGEST_REQUEST: u64 = 128 << 20;

/// A length in tokens: `512`, the range `512..2k`, or the weighted mix `256:3+2k..4k:1`.
#[derive(Clone, Debug, PartialEq)]
pub struct Length(Vec<Band>);

/// A range of equally likely lengths, and the weight of the range in a mix.
#[derive(Clone, Copy, Debug, PartialEq)]
struct Band {
    least: u32,
    most: u32,
    weight: f64,
}

impl Length {
    pub fn fixed(tokens: u32) -> Self {
        Self(vec![Band { least: tokens, most: tokens, weight: 1.0 }])
    }

    pub fn least(&self) -> u32 {
        self.0.iter().map(|band| band.least).min().unwrap_or(0)
    }

    pub fn most(&self) -> u32 {
        self.0.iter().map(|band| band.most).max().unwrap_or(0)
    }

    /// The range at the fraction `share` of the mix's total weight. `share` is from 0 to 1.
    pub fn range_at(&self, share: f64) -> RangeInclusive<u32> {
        let mut left = share * self.total_weight();
        for band in &self.0 {
            left -= band.weight;
            if left <= 0.0 {
                return band.least..=band.most;
            }
        }
        self.0[0].least..=self.0[0].most
    }

    /// The length at the fraction `share` of the mix. `share` selects a range by weight, and then a length in
    /// that range.
    pub fn at(&self, share: f64) -> u32 {
        let mut left = share * self.total_weight();
        for band in &self.0 {
            if left < band.weight {
                let lengths = f64::from(band.most - band.least + 1);
                return band.least + (left / band.weight * lengths) as u32;
            }
            left -= band.weight;
        }
        self.0[self.0.len() - 1].most
    }

    pub fn is_fixed(&self) -> bool {
        self.least() == self.most()
    }

    pub fn mean(&self) -> f64 {
        let middle = |band: &Band| f64::from(band.least).midpoint(band.most.into());
        let sum: f64 = self.0.iter().map(|band| band.weight * middle(band)).sum();
        sum / self.total_weight()
    }

    fn total_weight(&self) -> f64 {
        self.0.iter().map(|band| band.weight).sum()
    }
}

impl FromStr for Length {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.split('+').map(Band::parse).collect::<Result<_, _>>().map(Self)
    }
}

impl Band {
    fn parse(text: &str) -> Result<Self, String> {
        let (range, weight) = text.split_once(':').unwrap_or((text, "1"));
        let (least, most) = range.split_once("..").unwrap_or((range, range));
        let least = tokens(least)?;
        let most = tokens(most)?;
        let weight = positive(weight.trim_end_matches('%'))
            .map_err(|_| "a weight must be above 0, as in 256:3+2k:1")?;
        if least > most {
            return Err("write the smaller end of a range first, as in 512..2k".to_owned());
        }
        Ok(Self { least, most, weight })
    }
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (position, band) in self.0.iter().enumerate() {
            if position > 0 {
                f.write_str("+")?;
            }
            write!(f, "{}", band.least)?;
            if band.most > band.least {
                write!(f, "..{}", band.most)?;
            }
            if self.0.len() > 1 {
                write!(f, ":{}", band.weight)?;
            }
        }
        Ok(())
    }
}

/// Part of a prompt: `1k` tokens of it, or `75%`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Portion {
    Tokens(u32),
    Share(f64),
}

impl Portion {
    pub fn of(self, whole: u32) -> u32 {
        match self {
            Self::Tokens(tokens) => tokens,
            Self::Share(share) => (share * f64::from(whole)).round() as u32,
        }
    }
}

impl FromStr for Portion {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let text = text.trim();
        if let Ok(tokens) = tokens(text) {
            return Ok(Self::Tokens(tokens));
        }
        // `1.000` may mean a thousand tokens, so it is not read as a share.
        let is_share = text.ends_with('%') || text.starts_with(['0', '.']);
        if is_share && let Ok(share) = share(text) {
            return Ok(Self::Share(share));
        }
        Err("write tokens with no thousands separator, such as 1k, or a share, such as 75%".into())
    }
}

impl fmt::Display for Portion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tokens(tokens) => tokens.fmt(f),
            // Six decimal places hide the error of floating point, as in 7.000000000000001%.
            Self::Share(share) => write!(f, "{}%", (share * 1e8).round() / 1e6),
        }
    }
}

saved_as_text!(Length, Portion);

/// Parses a number of tokens. The suffix `k` means 1,024, and `m` means 1,048,576.
pub fn tokens(text: &str) -> Result<u32, String> {
    tokens_up_to(text, MAX_TOKENS)
}

/// Parses a number of tokens like [`tokens`], with the maximum `max_tokens`. `max_tokens` must be a multiple of
/// 1,048,576.
pub fn tokens_up_to(text: &str, max_tokens: u32) -> Result<u32, String> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, scale) = split_scale(&lower);
    let count = number.parse::<f64>().map_or(0.0, |number| number * scale);
    // Much of the world writes 8.000 for eight thousand.
    let has_bare_point = lower.contains('.') && !lower.contains(['k', 'm', 'e']);
    let may_have_a_separator = has_bare_point || is_group_of_thousands(number);
    let is_in_range = (1.0..=max_tokens.into()).contains(&count);
    if may_have_a_separator || count.fract() != 0.0 || !is_in_range {
        return Err(format!(
            "write a whole number of tokens from 1 to {}m, such as 512, 2k or 1.5k, with no \
             thousands separator",
            max_tokens >> 20
        ));
    }
    Ok(count as u32)
}

/// Splits a `k` or `m` suffix from the text. Returns the number's text and the multiplier.
fn split_scale(text: &str) -> (&str, f64) {
    if let Some(number) = text.strip_suffix('k') {
        (number, 1024.0)
    } else if let Some(number) = text.strip_suffix('m') {
        (number, 1024.0 * 1024.0)
    } else {
        (text, 1.0)
    }
}

/// Whether the text looks like `048`, which results when `2,048` is split as a comma-separated list.
pub fn is_group_of_thousands(text: &str) -> bool {
    text.len() == 3 && text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit())
}
