//! Pieces that many sentences share.

use crate::model::results::warning::Affected;
use crate::model::text::{count, number, times};
use crate::stats::estimate::Estimate;
use itertools::Itertools;
use std::fmt::Display;

/// `3 of 40`.
pub fn of_total(Affected { count: affected, total }: Affected) -> String {
    format!("{} of {}", count(affected), count(total))
}

/// `a, b and c`.
pub fn list(items: impl IntoIterator<Item = impl Display>) -> String {
    let mut items = items.into_iter().map(|item| item.to_string()).collect_vec();
    let last = items.pop().unwrap_or_default();
    if items.is_empty() { last } else { format!("{} and {last}", items.join(", ")) }
}

pub fn capitalised(text: &str) -> String {
    let mut letters = text.chars();
    letters.next().into_iter().flat_map(char::to_uppercase).chain(letters).collect()
}

/// Text from a server or a saved file, with one full stop at its end.
pub fn as_sentence(text: &str) -> String {
    format!("{}.", text.trim_end().trim_end_matches('.'))
}

pub fn time(ms: f64) -> String {
    times(&[ms])
}

/// `2.10×`.
pub fn factor(ratio: f64) -> String {
    number(ratio) + "×"
}

/// `2.10× (1.95–2.26)`, for a table.
pub fn factor_with_range(ratio: f64, range: Option<(f64, f64)>) -> String {
    match range {
        Some((low, high)) => format!("{} ({}–{})", factor(ratio), number(low), number(high)),
        None => factor(ratio),
    }
}

/// ` (95% interval 1.95–2.26)`, to follow a ratio in a sentence. Empty if the ratio has no interval.
pub fn interval(ratio: Estimate) -> String {
    let text = |(low, high)| format!(" (95% interval {}–{})", number(low), number(high));
    ratio.interval().map(text).unwrap_or_default()
}

/// A ratio of 1.25 is `+25%`.
pub fn signed_percent(ratio: f64) -> String {
    format!("{:+}%", ((ratio - 1.0) * 100.0).round() as i64)
}

/// `once`, or `3 times`.
pub fn how_often(times: u64) -> String {
    if times == 1 { "once".to_owned() } else { format!("{} times", count(times)) }
}
