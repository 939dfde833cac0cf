//! Parsing and checking the limits of an SLO.

use crate::error::require;
use crate::model::goals::{Goals, Latency, Limit, Objective};
use crate::model::numeral::positive;
use crate::model::span::Span;
use crate::model::work::{Class, Work};
use itertools::Itertools;

/// MLPerf Inference's limits for its server scenario.
const PRESETS: [(&str, &str); 4] = [
    ("mlperf-llama2-70b", "ttft=2s,tpot=200ms"),
    ("mlperf-llama2-70b-interactive", "ttft=450ms,tpot=40ms"),
    ("mlperf-llama3.1-8b", "ttft=2s,tpot=100ms"),
    ("mlperf-llama3.1-8b-interactive", "ttft=500ms,tpot=30ms"),
];

/// The most categories that get their own results.
const MAX_CATEGORIES: usize = 100;

/// The percentile for a limit that does not name one.
const DEFAULT_PERCENTILE: f64 = 99.0;

#[derive(Clone, Debug)]
pub struct Slo(pub Vec<Objective>);

impl Slo {
    pub fn parse(text: &str) -> Result<Self, String> {
        let text = text.trim();
        let limits = match PRESETS.iter().find(|(name, _)| name.eq_ignore_ascii_case(text)) {
            Some((_, limits)) => limits,
            None => text,
        };
        let Some(objectives) = limits.split(',').map(objective).collect() else {
            let presets = PRESETS.iter().map(|(name, _)| name).join(", ");
            return Err(format!(
                "write limits on ttft, tpot or e2e with their units, or on per-user in tokens \
                 per second, such as ttft.p99=2s,per-user.p90=30; or one of {presets}"
            ));
        };
        Ok(Self(objectives))
    }

    /// Parses vLLM's format, such as `ttft:200`. The limit is in milliseconds.
    pub fn parse_goodput(text: &str) -> Result<Self, String> {
        Self::parse(&format!("{}ms", text.replace(':', "=")))
            .map_err(|_| "write ttft, tpot or e2el and milliseconds, such as ttft:200".into())
    }

    /// The limits of all the SLOs. If two SLOs limit the same percentile of a metric for the same category,
    /// the later limit is used.
    pub fn merge(slos: &[Self]) -> Vec<Objective> {
        let mut merged: Vec<Objective> = Vec::new();
        for Self(later) in slos {
            merged.retain(|old| !later.iter().any(|new| replaces(new, old)));
            merged.extend_from_slice(later);
        }
        merged
    }
}

/// Checks that the goals can be evaluated for this workload.
pub fn check(goals: &Goals, work: &Work) -> anyhow::Result<()> {
    require!(
        work.stream || !work.makes_tokens() || limits_only_e2e(goals),
        "--slo: with --no-stream only e2e can be measured"
    );
    check_questions(goals, work)
}

/// The part of [`check`] that also applies to the flags of `report`.
pub fn check_questions(goals: &Goals, work: &Work) -> anyhow::Result<()> {
    let example = if work.makes_tokens() { "ttft.p90=2s,per-user.p90=30" } else { "e2e.p99=200ms" };
    require!(
        work.makes_tokens() || limits_only_e2e(goals),
        "--slo: --api {} generates no tokens, so only e2e can be measured; write a limit such \
         as {example}",
        work.api.name()
    );
    require!(
        !goals.slo.is_empty() || !goals.asks_for_capacity(),
        "--users and --gpu-price need an SLO; give --slo, such as {example}"
    );
    let has_own_limits =
        |class: &Class| goals.slo.iter().any(|it| it.category.as_ref() == Some(&class.name));
    if let Some(general) = goals.slo.iter().find(|objective| objective.category.is_none())
        && let Some(class) = work.classes().first()
    {
        require!(
            !work.classes().iter().all(has_own_limits),
            "--slo: every class of the mix has its own limits, so {general} would apply to no \
             request; put a class name before it, as in {}:ttft.p90=2s",
            class.name
        );
    }
    let categories =
        goals.slo.iter().filter_map(|objective| objective.category.as_ref()).unique().count();
    require!(
        categories <= MAX_CATEGORIES,
        "--slo has limits for {categories} categories; give at most {MAX_CATEGORIES}"
    );
    // The categories of rows are known only after the file has been read.
    let has_row_categories = work.dataset().or(work.trace()).is_some();
    for category in goals.slo.iter().filter_map(|objective| objective.category.as_ref()) {
        require!(
            work.classes().iter().any(|class| class.name == *category)
                || work.adapters.contains(category)
                || has_row_categories,
            "--slo: there is no class {category}; name a class of the plan's mix, an adapter or \
             a category of the file, or leave out `{category}:`"
        );
    }
    Ok(())
}

fn limits_only_e2e(goals: &Goals) -> bool {
    goals.slo.iter().all(|objective| objective.metric == Latency::E2e)
}

/// Parses one limit, such as `ttft.p95=2s` or `ttft=2s`. A limit for a class of a mix is
/// `chat:per-user.p90=30`.
fn objective(text: &str) -> Option<Objective> {
    let (name, limit) = text.rsplit_once('=')?;
    let (category, name) = match name.rsplit_once(':') {
        Some((category, name)) => (Some(category.trim().to_owned()), name),
        None => (None, name),
    };
    let name = &name.trim().to_ascii_lowercase()[..];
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
        "per-user" | "per_user" => Latency::PerUser,
        _ => return None,
    };
    let limit = if metric == Latency::PerUser {
        Limit::AtLeast(positive(limit).ok()?)
    } else if limit.trim_end().ends_with(char::is_alphabetic) {
        Limit::AtMost(Span::positive(limit).ok()?)
    } else {
        return None;
    };
    Some(Objective { metric, percentile, limit, category })
}

fn replaces(new: &Objective, old: &Objective) -> bool {
    new.metric == old.metric && new.percentile == old.percentile && new.category == old.category
}
