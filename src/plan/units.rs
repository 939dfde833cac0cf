//! Parsers for the values of flags. A value that is saved in the form that the user wrote has its Rust type
//! and its parser in `model` instead.

use crate::model::length;
use crate::model::length::is_group_of_thousands;
use crate::model::numeral::{self, positive};
use crate::protocol::api::{self, Api};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use encoding_rs::Encoding;
use std::collections::BTreeSet;
use std::ops::RangeInclusive;
use std::str::FromStr;

// A value outside one of these limits is probably a mistake, so it is refused.
pub const MAX_CONCURRENCY: u32 = 100_000;
const RATES: RangeInclusive<f64> = 1e-4..=1e6;
const SLOWEST_SPEED: f64 = 1e-3;
const HIGHEST_PRICE: f64 = 1e12;
const TEMPERATURES: RangeInclusive<f64> = 0.0..=100.0;

/// A fixed load, or `auto` to search for the load.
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

/// The GPUs that the user selected for telemetry.
#[derive(Clone, Debug, PartialEq)]
pub enum Gpus {
    All,
    None,
    /// GPU indexes, or prefixes of GPU UUIDs.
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
        let mut cpus = BTreeSet::new();
        for part in text.split(',') {
            cpus.extend(cpu_range(part).ok_or("write CPUs such as 0,2-5")?);
        }
        Ok(Self(cpus.into_iter().collect()))
    }
}

pub fn margin_of_error(text: &str) -> Result<f64, String> {
    /// A smaller margin of error would take hours to reach, and a larger one is useless.
    const ALLOWED_MARGINS: RangeInclusive<f64> = 0.001..=0.5;
    match numeral::share(text) {
        Ok(share) if ALLOWED_MARGINS.contains(&share) => Ok(share),
        _ => Err("write a percentage from 0.1% to 50%, such as 3%".into()),
    }
}

pub fn cancelled_share(text: &str) -> Result<f64, String> {
    /// Some requests must finish, to be measured.
    const MAX_SHARE: f64 = 0.9;
    /// A cell needs a few cancellations. With a smaller share, they could take hours.
    const MIN_SHARE: f64 = 0.001;
    match numeral::share(text) {
        Ok(share @ (0.0 | MIN_SHARE..=MAX_SHARE)) => Ok(share),
        _ => Err("write a percentage from 0.1% to 90%, such as 10%".into()),
    }
}

/// Parses a rate in requests per second.
pub fn rate(text: &str) -> Result<f64, String> {
    match positive(text.trim_end_matches("/s")) {
        Ok(rate) if RATES.contains(&rate) => Ok(rate),
        _ => Err(format!(
            "write requests per second, from {} to {}; for no limit use --concurrency alone",
            RATES.start(),
            RATES.end()
        )),
    }
}

pub fn price(text: &str) -> Result<f64, String> {
    match positive(text) {
        Ok(price) if price <= HIGHEST_PRICE => Ok(price),
        _ => Err("write a number above 0, such as 2.50, with no currency or comma".into()),
    }
}

pub fn depth(text: &str) -> Result<u32, String> {
    if text.trim() == "0" {
        Ok(0)
    } else {
        length::tokens(text).map_err(|advice| format!("{advice}; or 0"))
    }
}

/// Parses a speed factor. `max` gives infinity.
pub fn speed(text: &str) -> Result<f64, String> {
    if text == "max" {
        return Ok(f64::INFINITY);
    }
    match positive(text.trim_end_matches('x')) {
        Ok(factor) if factor >= SLOWEST_SPEED => Ok(factor),
        _ => Err("write a factor such as 0.5 or 10, or max".into()),
    }
}

pub fn temperature(text: &str) -> Result<f64, String> {
    match text.trim().parse() {
        Ok(temperature) if TEMPERATURES.contains(&temperature) => Ok(temperature),
        _ => Err("write a number that is 0 or more".into()),
    }
}

pub fn encoding(text: &str) -> Result<&'static Encoding, String> {
    let label = match text.to_ascii_lowercase().as_str() {
        "cp949" | "uhc" => "euc-kr",
        "cp932" => "shift_jis",
        "cp936" => "gbk",
        "cp950" => "big5",
        "latin-1" => "latin1",
        _ => text,
    };
    Encoding::for_label_no_replacement(label.as_bytes())
        .ok_or_else(|| "write a name such as utf-8, cp949 or windows-1252".into())
}

/// Parses one item of a comma-separated list. `-c 1,024` arrives as `1` and `024`. The user meant 1024, so
/// `024` is refused and is not read as 24.
pub fn concurrency(text: &str) -> Result<u32, String> {
    match text.trim().parse() {
        Ok(streams @ 1..=MAX_CONCURRENCY) if !is_group_of_thousands(text.trim()) => Ok(streams),
        _ => Err(format!(
            "write whole numbers from 1 to {MAX_CONCURRENCY}, such as 1,8,64, with no thousands \
             separator"
        )),
    }
}

pub fn pair(text: &str) -> Result<(String, String), String> {
    match text.split_once('=') {
        Some((key, value)) if !key.trim().is_empty() => {
            Ok((key.trim().to_owned(), value.trim().to_owned()))
        }
        _ => Err("write it as key=value".into()),
    }
}

pub fn known_api() -> impl TypedValueParser<Value = &'static Api> {
    let names = PossibleValuesParser::new(api::ALL.iter().map(|api| api.name));
    names.try_map(|name| Api::named(&name).ok_or("unknown API"))
}

/// Parses a range such as `2-5`, or a single CPU such as `2`.
fn cpu_range(text: &str) -> Option<RangeInclusive<usize>> {
    let (first, last) = text.split_once('-').unwrap_or((text, text));
    let first: u16 = first.trim().parse().ok()?;
    let last: u16 = last.trim().parse().ok()?;
    if first > last {
        return None;
    }
    Some(first.into()..=last.into())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn thousands_are_never_read_as_a_smaller_concurrency() {
        assert_eq!(concurrency("24"), Ok(24));
        // This is the second item of `-c 1,024`.
        assert!(concurrency("024").is_err());
    }
}
