//! Lengths in tokens, as people type them and as they are saved.

use super::numeral::{positive, share};
use std::fmt;
use std::ops::RangeInclusive;
use std::str::FromStr;

/// The most tokens in a prompt or a reply.
pub const MOST_TOKENS: u32 = 4 << 20;

/// A count of tokens, in which `k` is 1,024 and `m` is 1,048,576.
pub fn tokens(text: &str) -> Result<u32, String> {
    let lower = text.trim().to_ascii_lowercase();
    let (number, scale) = match (lower.strip_suffix('k'), lower.strip_suffix('m')) {
        (Some(number), _) => (number, 1024.0),
        (_, Some(number)) => (number, 1024.0 * 1024.0),
        _ => (&*lower, 1.0),
    };
    let count = number.parse::<f64>().map_or(0.0, |number| number * scale);
    // Much of the world writes 8.000 for eight thousand.
    let has_bare_point = lower.contains('.') && !lower.contains(['k', 'm', 'e']);
    if has_bare_point
        || is_group_of_thousands(number)
        || count.fract() != 0.0
        || !(1.0..=MOST_TOKENS.into()).contains(&count)
    {
        return Err("write a whole number of tokens from 1 to 4m, such as 512, 2k or 1.5k, with \
                    no thousands separator"
            .into());
    }
    Ok(count as u32)
}

/// Whether this is what a list makes of the end of `2,048`.
pub fn is_group_of_thousands(text: &str) -> bool {
    text.len() == 3 && text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A length in tokens: `512`, the range `512..2k`, or the weighted mix `256:3+2k..4k:1`.
#[derive(Clone, Debug, PartialEq)]
pub struct Length(Vec<Band>);

/// A range of lengths that are all as likely, and its weight in a mix.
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

    /// The range that lies this far through the mix, by weight. `share` is from 0 to 1.
    pub fn range_at(&self, share: f64) -> RangeInclusive<u32> {
        let total: f64 = self.0.iter().map(|band| band.weight).sum();
        let mut left = share * total;
        for band in &self.0 {
            left -= band.weight;
            if left <= 0.0 {
                return band.least..=band.most;
            }
        }
        self.0[0].least..=self.0[0].most
    }

    pub fn is_fixed(&self) -> bool {
        self.least() == self.most()
    }

    pub fn mean(&self) -> f64 {
        let middle = |band: &Band| f64::from(band.least).midpoint(band.most.into());
        let sum: f64 = self.0.iter().map(|band| band.weight * middle(band)).sum();
        sum / self.0.iter().map(|band| band.weight).sum::<f64>()
    }
}

impl FromStr for Length {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let band = |text: &str| {
            let (range, weight) = text.split_once(':').unwrap_or((text, "1"));
            let (least, most) = range.split_once("..").unwrap_or((range, range));
            let (least, most) = (tokens(least)?, tokens(most)?);
            let weight = positive(weight.trim_end_matches('%'))
                .map_err(|_| "a weight must be above 0, as in 256:3+2k:1")?;
            if least > most {
                return Err("write the smaller end of a range first, as in 512..2k".to_owned());
            }
            Ok(Band { least, most, weight })
        };
        text.split('+').map(band).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (position, band) in self.0.iter().enumerate() {
            write!(f, "{}{}", if position > 0 { "+" } else { "" }, band.least)?;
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

/// Band of a prompt: `1k` tokens of it, or `75%`.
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
        // `1.000` may be a thousand tokens, so it is no share.
        let is_share = text.ends_with('%') || text.starts_with(['0', '.']);
        match (tokens(text), share(text)) {
            (Ok(tokens), _) => Ok(Self::Tokens(tokens)),
            (_, Ok(share)) if is_share => Ok(Self::Share(share)),
            _ => Err("write tokens with no thousands separator, such as 1k, or a share, such as \
                      75%"
            .into()),
        }
    }
}

impl fmt::Display for Portion {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Tokens(tokens) => tokens.fmt(f),
            Self::Share(share) => write!(f, "{}%", (share * 1e8).round() / 1e6),
        }
    }
}

saved_as_text!(Length, Portion);
