//! Values as people type them. Each is saved in the same spelling that parses back.

use crate::random::Random;
use crate::sys::clock::{self, Nanos};
use std::fmt;
use std::str::FromStr;

/// Implements serde for a type through its `Display` and `FromStr`.
macro_rules! saved_as_text {
    ($($name:ty),*) => {$(
        impl serde::Serialize for $name {
            fn serialize<S: serde::Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
                serializer.collect_str(self)
            }
        }

        impl<'de> serde::Deserialize<'de> for $name {
            fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                String::deserialize(deserializer)?.parse().map_err(serde::de::Error::custom)
            }
        }
    )*};
}

saved_as_text!(Span, Length, Portion, Warmup, Arrival);

/// A length of time: `250ms`, `30s`, `5m`, `2h`, or a bare number of seconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Span(pub Nanos);

const TIME_UNITS: [(&str, Nanos); 7] = [
    ("h", 3600 * clock::SECOND),
    ("m", 60 * clock::SECOND),
    ("s", clock::SECOND),
    ("ms", clock::MILLISECOND),
    ("us", clock::MICROSECOND),
    ("ns", 1),
    ("min", 60 * clock::SECOND),
];

impl Span {
    const LONGEST: Nanos = 30 * 24 * 3600 * clock::SECOND;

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
fn is_group_of_thousands(text: &str) -> bool {
    text.len() == 3 && text.starts_with('0') && text.bytes().all(|byte| byte.is_ascii_digit())
}

/// A length in tokens: `512`, the range `512..2k`, or the weighted mix `256:3+2k..4k:1`.
#[derive(Clone, Debug, PartialEq)]
pub struct Length(Vec<Part>);

#[derive(Clone, Copy, Debug, PartialEq)]
struct Part {
    least: u32,
    most: u32,
    weight: f64,
}

impl Length {
    pub fn fixed(tokens: u32) -> Self {
        Self(vec![Part { least: tokens, most: tokens, weight: 1.0 }])
    }

    pub fn least(&self) -> u32 {
        self.0.iter().map(|part| part.least).min().unwrap_or(0)
    }

    pub fn most(&self) -> u32 {
        self.0.iter().map(|part| part.most).max().unwrap_or(0)
    }

    pub fn is_fixed(&self) -> bool {
        self.least() == self.most()
    }

    pub fn mean(&self) -> f64 {
        let middle = |part: &Part| f64::from(part.least).midpoint(part.most.into());
        let sum: f64 = self.0.iter().map(|part| part.weight * middle(part)).sum();
        sum / self.0.iter().map(|part| part.weight).sum::<f64>()
    }

    pub fn draw(&self, random: &mut Random) -> u32 {
        let mut left = random.unit() * self.0.iter().map(|part| part.weight).sum::<f64>();
        let reached = |part: &&Part| {
            left -= part.weight;
            left <= 0.0
        };
        let part = self.0.iter().find(reached).unwrap_or(&self.0[0]);
        part.least + random.below(u64::from(part.most - part.least) + 1) as u32
    }
}

impl FromStr for Length {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let part = |text: &str| {
            let (range, weight) = text.split_once(':').unwrap_or((text, "1"));
            let (least, most) = range.split_once("..").unwrap_or((range, range));
            let (least, most) = (tokens(least)?, tokens(most)?);
            let weight = positive(weight.trim_end_matches('%'))
                .map_err(|_| "a weight must be above 0, as in 256:3+2k:1")?;
            if least > most {
                return Err("write the smaller end of a range first, as in 512..2k".to_owned());
            }
            Ok(Part { least, most, weight })
        };
        text.split('+').map(part).collect::<Result<_, _>>().map(Self)
    }
}

impl fmt::Display for Length {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        for (position, part) in self.0.iter().enumerate() {
            write!(f, "{}{}", if position > 0 { "+" } else { "" }, part.least)?;
            if part.most > part.least {
                write!(f, "..{}", part.most)?;
            }
            if self.0.len() > 1 {
                write!(f, ":{}", part.weight)?;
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

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Warmup {
    Requests(u64),
    Time(Span),
}

impl FromStr for Warmup {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let time =
            || text.parse().ok().filter(|_| text.ends_with(char::is_alphabetic)).map(Self::Time);
        let warmup = text.trim().parse().ok().map(Self::Requests).or_else(time);
        warmup.ok_or_else(|| "write a number of requests, a time such as 10s, or 0 for none".into())
    }
}

impl fmt::Display for Warmup {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Requests(count) => count.fmt(f),
            Self::Time(span) => span.fmt(f),
        }
    }
}

/// How the gaps between arrivals are distributed.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub enum Arrival {
    #[default]
    Poisson,
    Constant,
    Gamma(f64),
}

impl FromStr for Arrival {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.trim().to_ascii_lowercase().as_str() {
            "poisson" => Ok(Self::Poisson),
            "constant" => Ok(Self::Constant),
            other => match other.strip_prefix("gamma:").map(positive) {
                Some(Ok(shape)) if (0.01..=1e6).contains(&shape) => Ok(Self::Gamma(shape)),
                _ => Err("write poisson, constant or gamma:SHAPE, with a shape of 0.01 or more; \
                          below 1 is bursty"
                    .into()),
            },
        }
    }
}

impl fmt::Display for Arrival {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Poisson => f.write_str("poisson"),
            Self::Constant => f.write_str("constant"),
            Self::Gamma(shape) => write!(f, "gamma:{shape}"),
        }
    }
}

pub fn positive(text: &str) -> Result<f64, String> {
    let number =
        text.trim().parse().ok().filter(|number: &f64| number.is_finite() && *number > 0.0);
    number.ok_or_else(|| "write a number above 0".into())
}

pub fn share(text: &str) -> Result<f64, String> {
    let (number, scale) =
        text.trim().strip_suffix('%').map_or((text.trim(), 1.0), |number| (number, 100.0));
    let share = number
        .parse()
        .ok()
        .map(|number: f64| number / scale)
        .filter(|share| (0.0..=1.0).contains(share));
    share.ok_or_else(|| "write a share from 0 to 1, or a percentage such as 75%".into())
}

/// Requests a second.
pub fn rate(text: &str) -> Result<f64, String> {
    let rate =
        positive(text.trim_end_matches("/s")).ok().filter(|rate| (1e-4..=1e6).contains(rate));
    rate.ok_or_else(|| {
        "write requests a second, from 0.0001 to 1000000; for no limit use --concurrency alone"
            .into()
    })
}

/// Infinite for `max`.
pub fn speed(text: &str) -> Result<f64, String> {
    let factor = positive(text.trim_end_matches('x')).ok().filter(|&factor| factor >= 1e-3);
    factor
        .or((text == "max").then_some(f64::INFINITY))
        .ok_or_else(|| "write a factor such as 0.5 or 10, or max".into())
}

pub fn temperature(text: &str) -> Result<f64, String> {
    text.trim()
        .parse()
        .ok()
        .filter(|value| (0.0..=100.0).contains(value))
        .ok_or_else(|| "write a number from 0 up".into())
}

pub fn encoding(text: &str) -> Result<&'static encoding_rs::Encoding, String> {
    let label = match text.to_ascii_lowercase().as_str() {
        "cp949" | "uhc" => "euc-kr",
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "cp950" => "big5",
        "latin-1" => "latin1",
        _ => text,
    };
    encoding_rs::Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or_else(|| "write a name such as utf-8, cp949 or windows-1252".into())
}

/// A load, or the wish to have it found.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Level<T> {
    At(T),
    Auto,
}

impl<T> Level<T> {
    pub fn parse(text: &str, number: fn(&str) -> Result<T, String>) -> Result<Self, String> {
        if text.trim() == "auto" { Ok(Self::Auto) } else { number(text).map(Self::At) }
    }

    pub fn or(self, start: T) -> T {
        if let Self::At(load) = self { load } else { start }
    }
}

pub fn concurrency(text: &str) -> Result<u32, String> {
    match text.trim().parse() {
        Ok(streams @ 1..=100_000) if !is_group_of_thousands(text.trim()) => Ok(streams),
        _ => Err("write whole numbers from 1 to 100000, such as 1,8,64, with no thousands \
                  separator"
            .into()),
    }
}

pub fn pair(text: &str) -> Result<(String, String), String> {
    let pair = text.split_once('=').filter(|(key, _)| !key.trim().is_empty());
    pair.map(|(key, value)| (key.trim().to_owned(), value.trim().to_owned()))
        .ok_or_else(|| "write it as key=value".into())
}

#[derive(Clone, Debug, PartialEq)]
pub enum Gpus {
    All,
    None,
    /// Indexes, or the starts of UUIDs.
    Some(Vec<String>),
}

impl FromStr for Gpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        Ok(match text.trim() {
            "all" => Self::All,
            "none" => Self::None,
            uuids if uuids.starts_with("GPU-") => {
                Self::Some(uuids.split(',').map(|uuid| uuid.trim().to_owned()).collect())
            }
            indexes => {
                let Cpus(indexes) = indexes
                    .parse()
                    .map_err(|_| "write GPUs such as 0,1 or 0-3, their UUIDs, all or none")?;
                Self::Some(indexes.iter().map(usize::to_string).collect())
            }
        })
    }
}

/// A list of CPUs, such as `0,2-5`.
#[derive(Clone, Debug, PartialEq)]
pub struct Cpus(pub Vec<usize>);

impl FromStr for Cpus {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let range = |part: &str| {
            let (first, last) = part.split_once('-').unwrap_or((part, part));
            let (first, last): (u16, u16) = (first.trim().parse().ok()?, last.trim().parse().ok()?);
            (first <= last).then_some(usize::from(first)..=usize::from(last))
        };
        let ranges: Vec<_> =
            text.split(',').map(range).collect::<Option<_>>().ok_or("write CPUs such as 0,2-5")?;
        let distinct: std::collections::BTreeSet<usize> = ranges.into_iter().flatten().collect();
        Ok(Self(distinct.into_iter().collect()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn respelled<T: FromStr + ToString>(text: &str) -> Option<String> {
        text.parse::<T>().ok().map(|value| value.to_string())
    }

    #[test]
    fn values_have_one_spelling() {
        for (typed, saved) in [("90", "90s"), ("1.5s", "1500ms"), ("120 s", "2m"), ("0", "0s")] {
            assert_eq!(respelled::<Span>(typed).unwrap(), saved);
        }
        for (typed, saved) in
            [("2K", "2048"), ("512..1.5k", "512..1536"), ("16:75%+1m:25%", "16:75+1048576:25")]
        {
            assert_eq!(respelled::<Length>(typed).unwrap(), saved);
        }
    }

    #[test]
    fn nonsense_is_refused() {
        assert!(
            ["", "-1s", "nan", "inf", "5 parsecs", "9999h"]
                .iter()
                .all(|text| respelled::<Span>(text).is_none())
        );
        assert!(
            ["0", "1.5", "2k..1k", "5m", "8:0", "1.."]
                .iter()
                .all(|text| respelled::<Length>(text).is_none())
        );
        assert!(respelled::<Warmup>("1.5").is_none());
    }

    #[test]
    fn thousands_are_never_read_as_a_smaller_number() {
        for text in ["512.000", "8.000", "1.000..2.000", "256:3+4.000:1", "512.0", "048"] {
            assert_eq!(respelled::<Length>(text), None, "{text}");
        }
        assert_eq!(respelled::<Portion>("1.000"), None);
        assert!(concurrency("024").is_err());
        assert_eq!(respelled::<Length>("0.5k").unwrap(), "512");
        assert_eq!(respelled::<Portion>("0.750").unwrap(), "75%");
    }

    #[test]
    fn a_mix_is_drawn_by_weight() {
        let (mix, mut random) =
            ("10:3+100..200:1".parse::<Length>().unwrap(), Random::new(0, "test", 0));
        let drawn: Vec<u32> = (0..4000).map(|_| mix.draw(&mut random)).collect();
        assert!((2900..3100).contains(&drawn.iter().filter(|&&length| length == 10).count()));
        assert_eq!(drawn.iter().filter(|&&length| length != 10).min(), Some(&100));
        assert_eq!(drawn.iter().max(), Some(&200));
    }
}
