//! Numbers and messages, made fit to read.

use itertools::Itertools;

/// Stands in for text from the user's own files, which is kept out of results.
pub const HIDDEN_TEXT: &str = "[request text]";

/// A time of this many milliseconds would be shown as 1,000, so it is given in seconds...
const LEAST_MS_FOR_SECONDS: f64 = 999.5;
/// ...unless one beside it is shorter than this, and would be left with a single digit.
const LEAST_MS_BESIDE_SECONDS: f64 = 10.0;

/// At most `characters` of the text. It is cut between words, so that a secret which the server
/// quotes is either whole, and will be recognised, or gone.
pub fn shorten(text: &str, characters: usize) -> String {
    let Some((end, _)) = text.char_indices().nth(characters) else { return text.to_owned() };
    let end = text[..end].rfind([' ', '"', ',', '<']).unwrap_or(end);
    format!("{}…", &text[..end])
}

/// With thousands separators.
pub fn count(value: u64) -> String {
    let digits = value.to_string();
    digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).join(",")
}

/// With a noun, whose plural has an s.
pub fn counted(value: u64, noun: &str) -> String {
    format!("{} {noun}{}", count(value), plural(value))
}

pub fn plural(value: u64) -> &'static str {
    if value == 1 { "" } else { "s" }
}

/// To three significant digits, or the nearest whole number if that is more.
pub fn number(value: f64) -> String {
    // Each bound is where rounding would add a digit.
    match value.abs() {
        0.0 => "0".to_owned(),
        99.95.. => {
            let sign = if value < 0.0 { "-" } else { "" };
            format!("{sign}{}", count(value.abs().round() as u64))
        }
        9.995.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

/// Two numbers, the smaller first; or one, if they read the same.
pub fn range(one: f64, other: f64) -> String {
    [one.min(other), one.max(other)].map(number).iter().dedup().join("–")
}

/// A price, to three significant digits however small it is.
pub fn money(value: f64) -> String {
    if !(1e-6..1.0).contains(&value) {
        return number(value);
    }
    let decimals = 2.0 - value.log10().floor();
    format!("{value:.*}", decimals as usize)
}

pub fn range_of_money(one: f64, other: f64) -> String {
    [one.min(other), one.max(other)].map(money).iter().dedup().join("–")
}

pub fn range_of_counts(one: u64, other: u64) -> String {
    [one.min(other), one.max(other)].map(count).iter().dedup().join("–")
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Times in milliseconds, in one unit: `83.0 / 90.1 ms`.
pub fn times(ms: &[f64]) -> String {
    let in_seconds = ms.iter().any(|&ms| ms >= LEAST_MS_FOR_SECONDS)
        && ms.iter().all(|&ms| ms >= LEAST_MS_BESIDE_SECONDS);
    if in_seconds {
        format!("{} s", ms.iter().map(|ms| number(ms / 1e3)).join(" / "))
    } else {
        format!("{} ms", ms.iter().map(|&ms| number(ms)).join(" / "))
    }
}

/// A length of time, roughly: `42 s`, `12 min`, `3 h 20 min`.
pub fn rough_time(seconds: f64) -> String {
    let minutes = (seconds / 60.0).round() as u64;
    // A larger unit takes over once there are two of it.
    if seconds < 2.0 * 60.0 {
        format!("{seconds:.0} s")
    } else if minutes < 2 * 60 {
        format!("{minutes} min")
    } else {
        format!("{} h {} min", count(minutes / 60), minutes % 60)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_keep_three_digits() {
        assert_eq!(
            [0.0, 0.0312, 1.234, 12.34, 99.97, 1_234_567.8].map(number),
            ["0", "0.031", "1.23", "12.3", "100", "1,234,568"]
        );
        assert_eq!(times(&[83.0, 90.14]), "83.0 / 90.1 ms");
        assert_eq!(times(&[800.0, 12_000.0]), "0.80 / 12.0 s");
    }
}
