//! The ways in which two cells may not be comparable.

use super::{Measured, Request, share_equal};
use crate::analysis::result::CellResult;
use crate::analysis::setup;
use crate::analysis::warning::Code;
use std::collections::BTreeSet;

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
    let (input, output) = (
        means(|cell| cell.figures.total_input_tokens),
        means(|cell| cell.figures.total_output_tokens),
    );
    let apart = |[a, b]: [f64; 2]| (a - b).abs() > 0.1 * a.max(b);
    let hits = [a, b].map(|cell| cell.figures.cache_hit_rate.unwrap_or(0.0) * 100.0);
    let counts_alike = |a: &Request, b: &Request| {
        a.key.1 > 1
            || a.input_tokens.zip(b.input_tokens).is_none_or(|(a, b)| a.abs_diff(b) <= a / 50)
    };
    let changed: BTreeSet<String> =
        setup::differences(&[a, b]).into_iter().map(|difference| difference.name).collect();
    let generation: Vec<&str> =
        ["api", "stream", "temperature", "top_p", "top_k", "ignore_eos", "thinking"]
            .into_iter()
            .filter(|name| changed.contains(*name))
            .collect();
    let load: Vec<String> =
        setup::load_differences(&[a, b]).iter().map(ToString::to_string).collect();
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
