//! Latency limits as they are typed.

use crate::model::goals::{Latency, Objective};
use crate::model::span::Span;
use itertools::Itertools;

/// MLPerf Inference's limits for its server scenario.
const PRESETS: [(&str, &str); 4] = [
    ("mlperf-llama2-70b", "ttft=2s,tpot=200ms"),
    ("mlperf-llama2-70b-interactive", "ttft=450ms,tpot=40ms"),
    ("mlperf-llama3.1-8b", "ttft=2s,tpot=100ms"),
    ("mlperf-llama3.1-8b-interactive", "ttft=500ms,tpot=30ms"),
];

/// Of a limit that names none.
const DEFAULT_PERCENTILE: f64 = 99.0;

#[derive(Clone, Debug)]
pub struct Slo(pub Vec<Objective>);

impl Slo {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let limits = match PRESETS.iter().find(|(name, _)| *name == text) {
            Some((_, limits)) => limits,
            None => text.as_str(),
        };
        let Some(objectives) = limits.split(',').map(objective).collect() else {
            let presets = PRESETS.iter().map(|(name, _)| name).join(", ");
            return Err(format!(
                "write limits on ttft, tpot or e2e with their units, such as \
                 ttft.p99=2s,tpot.p95=100ms; or one of {presets}"
            ));
        };
        Ok(Self(objectives))
    }

    /// vLLM's spelling: `ttft:200`, in milliseconds.
    pub fn parse_goodput(text: &str) -> Result<Self, String> {
        Self::parse(&format!("{}ms", text.replace(':', "=")))
            .map_err(|_| "write ttft, tpot or e2el and milliseconds, such as ttft:200".into())
    }

    /// All their limits. Where two limit the same percentile of one latency, the later stands.
    pub fn merge(slos: &[Self]) -> Vec<Objective> {
        let mut merged: Vec<Objective> = Vec::new();
        for Self(later) in slos {
            merged.retain(|old| !later.iter().any(|new| replaces(new, old)));
            merged.extend(later);
        }
        merged
    }
}

/// One limit, such as `ttft.p95=2s` or `ttft=2s`.
fn objective(text: &str) -> Option<Objective> {
    let (name, limit) = text.split_once('=')?;
    let has_unit = limit.trim_end().ends_with(char::is_alphabetic);
    if !has_unit {
        return None;
    }
    let name = name.trim();
    let (metric, percentile) = match name.split_once(".p") {
        Some((metric, digits)) => (metric, digits.parse().ok()?),
        None => (name, DEFAULT_PERCENTILE),
    };
    if !(1.0..=100.0).contains(&percentile) {
        return None;
    }
    let metric = match metric {
        "ttft" => Latency::Ttft,
        "tpot" => Latency::Tpot,
        "e2e" | "e2el" => Latency::E2e,
        _ => return None,
    };
    Some(Objective { metric, percentile, limit: Span::positive(limit).ok()? })
}

fn replaces(new: &Objective, old: &Objective) -> bool {
    new.metric == old.metric && new.percentile == old.percentile
}
