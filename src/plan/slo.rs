//! Latency limits as they are typed.

use crate::model::goals::{Latency, Objective};
use crate::model::span::Span;

/// MLPerf Inference's limits for its server scenario.
const PRESETS: [(&str, &str); 4] = [
    ("mlperf-llama2-70b", "ttft=2s,tpot=200ms"),
    ("mlperf-llama2-70b-interactive", "ttft=450ms,tpot=40ms"),
    ("mlperf-llama3.1-8b", "ttft=2s,tpot=100ms"),
    ("mlperf-llama3.1-8b-interactive", "ttft=500ms,tpot=30ms"),
];

#[derive(Clone, Debug)]
pub struct Slo(pub Vec<Objective>);

impl Slo {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim().to_ascii_lowercase();
        let text = PRESETS.iter().find(|preset| preset.0 == text).map_or(&*text, |preset| preset.1);
        let objective = |part: &str| {
            let (name, limit) =
                part.split_once('=').filter(|_| part.trim().ends_with(char::is_alphabetic))?;
            let (metric, percentile) = name.trim().split_once(".p").unwrap_or((name.trim(), "99"));
            let metric = match metric {
                "ttft" => Latency::Ttft,
                "tpot" => Latency::Tpot,
                "e2e" | "e2el" => Latency::E2e,
                _ => return None,
            };
            let percentile =
                percentile.parse().ok().filter(|percentile| (1.0..=100.0).contains(percentile))?;
            Some(Objective { metric, percentile, limit: Span::positive(limit).ok()? })
        };
        text.split(',').map(objective).collect::<Option<_>>().map(Self).ok_or_else(|| {
            let presets = PRESETS.map(|preset| preset.0).join(", ");
            format!(
                "write limits on ttft, tpot or e2e with their units, such as \
                 ttft.p99=2s,tpot.p95=100ms; or one of {presets}"
            )
        })
    }

    /// All their limits. Where two limit the same percentile of one latency, the later stands.
    pub fn merge(slos: &[Self]) -> Vec<Objective> {
        let mut merged: Vec<Objective> = Vec::new();
        for Self(later) in slos {
            merged.retain(|old| {
                !later
                    .iter()
                    .any(|new| new.metric == old.metric && new.percentile == old.percentile)
            });
            merged.extend(later);
        }
        merged
    }

    /// vLLM's spelling: `ttft:200`, in milliseconds.
    pub fn parse_goodput(text: &str) -> Result<Self, String> {
        Self::parse(&format!("{}ms", text.replace(':', "=")))
            .map_err(|_| "write ttft, tpot or e2el and milliseconds, such as ttft:200".into())
    }
}
