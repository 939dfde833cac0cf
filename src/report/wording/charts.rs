//! The titles of charts. A title states what its chart shows.

use super::phrases::{capitalised, factor};
use crate::model::folder::CellStatus;
use crate::model::text::{count, number, percent};
use itertools::Itertools;

/// A title names no more configurations than this.
const MAX_NAMED: usize = 3;

/// A title with the subject of its chart, and the series that the finding is about. Either may be empty.
pub fn title(subject: &str, finding: &str, series: &str) -> String {
    let finding =
        if series.is_empty() { finding.to_owned() } else { format!("{finding} ({series})") };
    if subject.is_empty() { capitalised(&finding) } else { format!("{subject}: {finding}") }
}

pub fn peak_throughput(rate: f64, unit: &str, load: &str, is_still_rising: bool) -> String {
    format!(
        "throughput reaches {} {unit} at {load}{}",
        number(rate),
        if is_still_rising { ", and is still rising" } else { "" }
    )
}

pub fn peak_within_slo(rate: f64, unit: &str, load: &str) -> String {
    format!("within the SLO, throughput reaches {} {unit} at {load}", number(rate))
}

pub const HIGHEST_WITHIN_SLO: &str = "highest load that meets the SLO";
pub const NO_VALID_LEVEL: &str = "no level has a valid throughput";

/// Each end is a value, and the place where it was measured.
pub fn change(figure: &str, [(from, first), (to, last)]: [(String, String); 2]) -> String {
    format!("{figure} goes from {from} at {first} to {to} at {last}")
}

pub fn largest_part(load: &str, part: &str, share: f64) -> String {
    format!("at {load}, the largest part of a request's time is {part} ({})", percent(share))
}

pub fn acceptance(first: f64, last: f64) -> String {
    format!(
        "the first drafted token is accepted in {} of steps, and the last in {}",
        percent(first),
        percent(last)
    )
}

/// `per_user` is None if the throughput is interpolated, or if the level has no per-user speed.
pub fn best_throughput(
    rate: Option<f64>,
    unit: &str,
    per_user: Option<f64>,
    has_slo: bool,
) -> String {
    let within = if has_slo { " within the SLO" } else { "" };
    let Some(rate) = rate else { return format!("no tested load is known to work{within}") };
    let per_user = per_user
        .map(|speed| format!(", at {} tokens/s per user", number(speed)))
        .unwrap_or_default();
    format!("the highest throughput{within} is {} {unit}{per_user}", number(rate))
}

pub fn tp_efficiency(load: &str, [smallest, largest]: [f64; 2], share: f64) -> String {
    format!(
        "at {load}, TP{largest} gives {} of the throughput per GPU of TP{smallest}",
        percent(share)
    )
}

pub fn best_speedup(baseline: &str, speedup: f64) -> String {
    format!("the best median speed-up over {baseline} is {}", factor(speedup))
}

/// What went wrong in a cell, if anything did.
pub fn trouble(status: CellStatus, has_preemptions: bool) -> Option<&'static str> {
    match status {
        CellStatus::Oom => Some("runs out of memory"),
        CellStatus::Skipped => Some("has too small a context"),
        CellStatus::Failed => Some("fails"),
        _ => has_preemptions.then_some("preempts requests"),
    }
}

/// Each limit is a configuration, a length in tokens, and the trouble at that length.
pub fn length_limits(limits: &[(&str, f64, &String)]) -> String {
    let named = limits.iter().take(MAX_NAMED).map(|(name, tokens, trouble)| {
        format!(
            "with {} tokens, {} {trouble}",
            count(*tokens as u64),
            if name.is_empty() { "the server" } else { name }
        )
    });
    named
        .chain((limits.len() > MAX_NAMED).then(|| format!("and {} more", limits.len() - MAX_NAMED)))
        .join("; ")
}

pub fn ratio_range(figure: &str, name: &str, baseline: &str, ends: [f64; 2]) -> String {
    format!(
        "the {figure} of {name} is {} that of {baseline}",
        ends.map(factor).iter().dedup().join(" to ")
    )
}

/// Each peak is a set-up, and its highest value.
pub fn peaks(figure: &str, unit: &str, peaks: &[(&str, f64)]) -> String {
    let named = peaks
        .iter()
        .sorted_by(|a, b| b.1.total_cmp(&a.1))
        .take(MAX_NAMED)
        .map(|(name, value)| format!("{} {unit} for {name}", number(*value)));
    format!("the highest {figure} is {}", super::phrases::list(named))
}

pub fn winners(has_users: bool) -> &'static str {
    if has_users {
        "the GPUs that the cheapest configuration needs"
    } else {
        "the throughput of the best configuration"
    }
}

pub fn history(figure: &str, level: &str) -> String {
    format!("{figure} at {level}, by date")
}

pub fn at_load(figure: &str, load: &str) -> String {
    format!("{figure} at {load}")
}
