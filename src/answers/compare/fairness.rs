//! The ways in which two cells may not be comparable.

use super::measured::{Answered, Measured};
use crate::model::dimension::{Aspect, differences};
use crate::model::results::cell::CellResult;
use crate::model::results::warning::Code;
use itertools::Itertools;

/// The settings that change what a request is, or how its reply is made.
const GENERATION: [&str; 11] = [
    "batch",
    "images",
    "image_size",
    "cancel",
    "api",
    "stream",
    "temperature",
    "top_p",
    "top_k",
    "ignore_eos",
    "thinking",
];

/// The warnings under which a cell's figures may not describe the server alone.
const DOUBTING: [Code; 7] = [
    Code::ClientBound,
    Code::OtherTraffic,
    Code::Buffered,
    Code::Censored,
    Code::TokensEstimated,
    Code::RequestsFailed,
    Code::SyntheticSpeculation,
];

/// Mean lengths may differ by this share of the longer.
const MOST_LENGTH_GAP: f64 = 0.1;
/// The percentages of the input that were cached may differ by this many points.
const MOST_CACHE_GAP: f64 = 5.0;

/// Two counts of one prompt are alike if they are within one part in this many...
const COUNT_PARTS: u32 = 50;
/// ...and the tokenizers are taken to differ if less than this share of the prompts is.
const LEAST_COUNTED_ALIKE: f64 = 0.5;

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
pub fn unfairness(first: &Measured, second: &Measured) -> Vec<(Unfair, String)> {
    let cells = [&first.cell, &second.cell];
    let found = [
        (Unfair::Prompts, other_prompts(first, second)),
        (Unfair::Input, other_input(first, second)),
        (Unfair::Output, other_output(first, second)),
        (Unfair::Cache, other_cache(cells)),
        (Unfair::Tokenizer, other_tokenizer(first, second)),
        (Unfair::Generation, other_generation(cells)),
        (Unfair::Load, other_load(cells)),
        (Unfair::Doubt, in_doubt(cells)),
    ];
    found.into_iter().filter_map(|(kind, message)| Some((kind, message?))).collect()
}

fn other_prompts(first: &Measured, second: &Measured) -> Option<String> {
    if first.has_the_prompts_of(second) {
        return None;
    }
    let flags = match first.cell.settings.work.batch {
        Some(_) => ", --batch",
        None if first.cell.settings.work.has_long_sessions() => {
            ", --turns, pauses, --speed, --compact-at"
        }
        None => "",
    };
    Some(format!(
        "The runs sent different prompts. Give both the same --dataset, lengths{flags} and --seed."
    ))
}

pub fn other_input(first: &Measured, second: &Measured) -> Option<String> {
    let [ours, theirs] = if_apart(first.mean_lengths(second, |request| request.input_tokens)?)?;
    Some(format!(
        "Prompts averaged {ours:.0} tokens against {theirs:.0}, which changes latency and throughput."
    ))
}

fn other_output(first: &Measured, second: &Measured) -> Option<String> {
    let [ours, theirs] = if_apart(first.mean_lengths(second, |request| request.output_tokens)?)?;
    Some(format!(
        "Replies averaged {ours:.0} tokens against {theirs:.0}, so judge by the per-user rate and \
         not by E2E."
    ))
}

fn if_apart([ours, theirs]: [f64; 2]) -> Option<[f64; 2]> {
    let are_apart = (ours - theirs).abs() > MOST_LENGTH_GAP * ours.max(theirs);
    are_apart.then_some([ours, theirs])
}

fn other_cache(cells: [&CellResult; 2]) -> Option<String> {
    let [ours, theirs] = cells.map(|cell| cell.figures.cache_hit_rate.unwrap_or(0.0) * 100.0);
    // What later turns find in the cache is the server's doing, and part of what is compared.
    let hits_differ = cells[0].turns.is_empty() && (ours - theirs).abs() > MOST_CACHE_GAP;
    let settings_differ = cells[0].settings.work.cache != cells[1].settings.work.cache;
    if !hits_differ && !settings_differ {
        return None;
    }
    Some(format!(
        "The cache was in another state: {ours:.0}% of the input was cached against {theirs:.0}%. \
         Use the same --cache and a fresh salt."
    ))
}

fn other_tokenizer(first: &Measured, second: &Measured) -> Option<String> {
    if !first.has_the_prompts_of(second)
        || first.share_equal(second, are_counted_alike)? >= LEAST_COUNTED_ALIKE
    {
        return None;
    }
    let message = "The same prompts were counted differently, so the tokenizers or chat templates \
                   differ, and tokens may not be the same size.";
    Some(message.to_owned())
}

fn are_counted_alike(first: &Answered, second: &Answered) -> bool {
    // A later turn's prompt holds the earlier replies, which may differ.
    if first.key.turn > 1 {
        return true;
    }
    let counts = first.input_tokens.zip(second.input_tokens);
    counts.is_none_or(|(ours, theirs)| ours.abs_diff(theirs) <= ours / COUNT_PARTS)
}

fn other_generation(cells: [&CellResult; 2]) -> Option<String> {
    let changed = differences(&cells, |aspect| matches!(aspect, Aspect::Work(_)));
    let names: Vec<&str> =
        GENERATION.into_iter().filter(|name| changed.iter().any(|one| one.name == *name)).collect();
    if names.is_empty() {
        return None;
    }
    Some(format!("The requests differ in {}.", names.join(", ")))
}

fn other_load(cells: [&CellResult; 2]) -> Option<String> {
    let changed = differences(&cells, Aspect::is_manner_of_load);
    if changed.is_empty() {
        return None;
    }
    let changes = changed.iter().join("; ");
    Some(format!("The load was sent in another way: {changes}. Use the same flags."))
}

fn in_doubt(cells: [&CellResult; 2]) -> Option<String> {
    let mut warnings = cells.into_iter().flat_map(|cell| &cell.warnings);
    let warning = warnings.find(|warning| DOUBTING.contains(&warning.code))?;
    Some(format!("One of the cells is in doubt. {}", warning.message))
}
