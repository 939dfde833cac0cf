//! The ways in which two cells may not be comparable.

use super::{Answered, Measured, share_equal};
use crate::model::dimension::{Aspect, differences};
use crate::model::results::cell::CellResult;
use crate::model::results::warning::Code;

/// The settings that change how a reply is made.
const GENERATION: [&str; 7] =
    ["api", "stream", "temperature", "top_p", "top_k", "ignore_eos", "thinking"];

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Unfair {
    Prompts,
    Input,
    Output,
    Cache,
    Tokenizer,
    Generation,
    Load,
    Doubt,
}

/// The ways in which two cells did not do the same job.
pub fn unfairness(first: &Measured, second: &Measured, paired: bool) -> Vec<(Unfair, String)> {
    let (a, b) = (&first.cell, &second.cell);
    let means = |total: fn(&CellResult) -> u64| {
        [a, b].map(|cell| total(cell) as f64 / cell.figures.requests.ok.max(1) as f64)
    };
    let (input, output) =
        (means(|cell| cell.figures.totals.input), means(|cell| cell.figures.totals.output));
    let apart = |[a, b]: [f64; 2]| (a - b).abs() > 0.1 * a.max(b);
    let hits = [a, b].map(|cell| cell.figures.cache_hit_rate.unwrap_or(0.0) * 100.0);
    let counts_alike = |a: &Answered, b: &Answered| {
        a.key.1 > 1
            || a.input_tokens.zip(b.input_tokens).is_none_or(|(a, b)| a.abs_diff(b) <= a / 50)
    };
    let changed = differences(&[a, b], |aspect| matches!(aspect, Aspect::Work(_)));
    let generation: Vec<&str> =
        GENERATION.into_iter().filter(|name| changed.iter().any(|one| one.name == *name)).collect();
    let load: Vec<String> =
        differences(&[a, b], Aspect::is_manner_of_load).iter().map(ToString::to_string).collect();
    let doubted = [a, b].into_iter().flat_map(|cell| &cell.warnings).find(|warning| {
        matches!(
            warning.code,
            Code::ClientBound
                | Code::OtherTraffic
                | Code::Buffered
                | Code::Censored
                | Code::TokensEstimated
                | Code::RequestsFailed
                | Code::SyntheticSpeculation
        )
    });
    let found = [
        (
            Unfair::Prompts,
            (!paired).then(|| {
                "The runs sent different prompts. Give both the same --dataset, lengths and --seed."
                    .to_owned()
            }),
        ),
        (
            Unfair::Input,
            apart(input).then(|| {
                format!(
                    "Prompts averaged {:.0} tokens against {:.0}, which changes TTFT and \
                     throughput.",
                    input[0], input[1]
                )
            }),
        ),
        (
            Unfair::Output,
            apart(output).then(|| {
                format!(
                    "Replies averaged {:.0} tokens against {:.0}, so judge by the per-user rate \
                     and not by E2E.",
                    output[0], output[1]
                )
            }),
        ),
        (
            Unfair::Cache,
            ((hits[0] - hits[1]).abs() > 5.0 || a.settings.work.cache != b.settings.work.cache)
                .then(|| {
                    format!(
                        "The cache was in another state: {:.0}% of the input was cached against \
                         {:.0}%. Use the same --cache and a fresh salt.",
                        hits[0], hits[1]
                    )
                }),
        ),
        (
            Unfair::Tokenizer,
            share_equal(first, second, counts_alike).filter(|&share| paired && share < 0.5).map(
                |_| {
                    "The same prompts were counted differently, so the tokenizers or chat \
                     templates differ, and tokens may not be the same size."
                        .to_owned()
                },
            ),
        ),
        (
            Unfair::Generation,
            (!generation.is_empty())
                .then(|| format!("The requests differ in {}.", generation.join(", "))),
        ),
        (
            Unfair::Load,
            (!load.is_empty()).then(|| {
                format!(
                    "The load was sent in another way: {}. Use the same flags.",
                    load.join("; ")
                )
            }),
        ),
        (
            Unfair::Doubt,
            doubted.map(|warning| format!("One of the cells is in doubt. {}", warning.message)),
        ),
    ];
    found.into_iter().filter_map(|(kind, message)| Some((kind, message?))).collect()
}
