//! Numbers and messages, made fit to read.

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
    let groups: Vec<_> = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy).collect();
    groups.join(",")
}

/// To three significant digits, or the nearest whole number if that is more.
pub fn number(value: f64) -> String {
    match value.abs() {
        0.0 => "0".to_owned(),
        99.95.. => {
            format!("{}{}", if value < 0.0 { "-" } else { "" }, count(value.abs().round() as u64))
        }
        9.995.. => format!("{value:.1}"),
        0.1.. => format!("{value:.2}"),
        _ => format!("{value:.3}"),
    }
}

pub fn percent(share: f64) -> String {
    format!("{:.0}%", share * 100.0)
}

/// Times in milliseconds, in one unit: `83.0 / 90.1 ms`.
pub fn times(ms: &[f64]) -> String {
    let (scale, unit) = if ms.iter().any(|&ms| ms >= 999.5) && ms.iter().all(|&ms| ms >= 10.0) {
        (1e3, "s")
    } else {
        (1.0, "ms")
    };
    let values: Vec<String> = ms.iter().map(|ms| number(ms / scale)).collect();
    format!("{} {unit}", values.join(" / "))
}

/// A length of time, roughly: `42 s`, `12 min`, `3 h 20 min`.
pub fn rough_time(seconds: f64) -> String {
    let minutes = (seconds / 60.0).round() as u64;
    match minutes {
        _ if seconds < 120.0 => format!("{seconds:.0} s"),
        ..120 => format!("{minutes} min"),
        _ => format!("{} h {} min", count(minutes / 60), minutes % 60),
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
        assert_eq!(
            (times(&[83.0, 90.14]), times(&[800.0, 12_000.0])),
            ("83.0 / 90.1 ms".into(), "0.80 / 12.0 s".into())
        );
    }
}
