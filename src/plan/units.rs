//! Parsers for the values of flags. Those that are saved as they were typed are in `model`.

use crate::model::length::is_group_of_thousands;
use crate::model::numeral::positive;
use crate::protocol::api::{self, Api};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use std::str::FromStr;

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
pub enum LoadValue<T> {
    At(T),
    Auto,
}

impl<T> LoadValue<T> {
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

pub fn known_api() -> impl TypedValueParser<Value = &'static Api> {
    let names = PossibleValuesParser::new(api::ALL.iter().map(|api| api.name));
    names.try_map(|name| Api::named(&name).ok_or("it is no API"))
}
#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_are_never_read_as_a_smaller_concurrency() {
        assert_eq!(concurrency("24"), Ok(24));
        assert!(concurrency("024").is_err());
    }
}
