//! The ways in which two cells may not be comparable.

use super::measured::{Answered, Measured};
use crate::analysis::network;
use crate::model::dimension::{Aspect, Difference, differences};
use crate::model::results::cell::CellResult;
use crate::model::results::warning::{Code, Warning};
use std::hash::Hash;
use std::mem::discriminant;

/// The settings that change a request, or how its reply is generated.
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

/// The warnings that mean that a cell's figures may depend on more than the server.
const DISTORTING: [Code; 7] = [
    Code::ClientBound,
    Code::OtherTraffic,
    Code::Buffered,
    Code::Censored,
    Code::TokensEstimated,
    Code::RequestsFailed,
    Code::SyntheticSpeculation,
];

/// Two mean lengths may differ by this share of the longer length.
const MAX_LENGTH_GAP: f64 = 0.1;
/// The cache hit rates may differ by this much.
const MAX_CACHE_GAP: f64 = 0.05;

/// Two token counts of one prompt agree if they differ by at most the first count divided by this number.
const COUNT_PARTS: u32 = 50;
/// The tokenizers are assumed to differ if the counts agree for less than this share of the prompts.
const MIN_COUNTED_ALIKE: f64 = 0.5;

/// A reason why two cells did not do the same work.
#[derive(Clone)]
pub enum Unfair {
    Prompts {
        has_batches: bool,
        has_sessions: bool,
    },
    /// The mean prompt length in tokens, in the baseline and in the other run.
    Input([f64; 2]),
    /// The mean reply length in tokens, in the baseline and in the other run.
    Output([f64; 2]),
    /// The cache hit rate in the baseline and in the other run.
    Cache([f64; 2]),
    Tokenizer,
    /// The network's round trip in milliseconds, in the baseline and in the other run.
    RoundTrip([f64; 2]),
    /// The names of the request settings that differ.
    Generation(Vec<&'static str>),
    Load(Vec<Difference>),
    /// A warning about one of the cells, whose figures may then depend on more than the server.
    Cell {
        warning: Warning,
        is_of_baseline: bool,
        load: String,
    },
}

/// Lists the ways in which two cells did not do the same work.
pub fn unfairness(first: &Measured, second: &Measured) -> Vec<Unfair> {
    let cells = [&first.cell, &second.cell];
    let reasons = [
        other_prompts(first, second),
        other_input(first, second),
        other_output(first, second),
        other_cache(cells),
        other_tokenizer(first, second),
        other_round_trip(cells),
        other_generation(cells),
        other_load(cells),
    ];
    reasons.into_iter().flatten().chain(distorting_warnings(cells)).collect()
}

fn other_prompts(first: &Measured, second: &Measured) -> Option<Unfair> {
    if first.has_the_prompts_of(second) {
        return None;
    }
    let work = &first.cell.settings.work;
    Some(Unfair::Prompts {
        has_batches: work.batch.is_some(),
        has_sessions: work.has_long_sessions(),
    })
}

pub fn other_input(first: &Measured, second: &Measured) -> Option<Unfair> {
    if_apart(first.mean_lengths(second, |request| request.input_tokens)?).map(Unfair::Input)
}

fn other_output(first: &Measured, second: &Measured) -> Option<Unfair> {
    if_apart(first.mean_lengths(second, |request| request.output_tokens)?).map(Unfair::Output)
}

fn if_apart([first, second]: [f64; 2]) -> Option<[f64; 2]> {
    let are_apart = (first - second).abs() > MAX_LENGTH_GAP * first.max(second);
    are_apart.then_some([first, second])
}

fn other_cache(cells: [&CellResult; 2]) -> Option<Unfair> {
    let [first_rate, second_rate] = cells.map(|cell| cell.figures.cache_hit_rate.unwrap_or(0.0));
    // Cache hits of later turns depend on the server, so they are part of what is compared.
    let hits_differ = cells[0].turns.is_empty() && (first_rate - second_rate).abs() > MAX_CACHE_GAP;
    let settings_differ = cells[0].settings.work.cache != cells[1].settings.work.cache;
    (hits_differ || settings_differ).then_some(Unfair::Cache([first_rate, second_rate]))
}

fn other_tokenizer(first: &Measured, second: &Measured) -> Option<Unfair> {
    if !first.has_the_prompts_of(second)
        || first.share_equal(second, are_counted_alike)? >= MIN_COUNTED_ALIKE
    {
        return None;
    }
    Some(Unfair::Tokenizer)
}

fn are_counted_alike(first: &Answered, second: &Answered) -> bool {
    // A later turn's prompt holds the earlier replies, which may differ.
    if first.key.turn > 1 {
        return true;
    }
    let counts = first.input_tokens.zip(second.input_tokens);
    counts.is_none_or(|(a, b)| a.abs_diff(b) <= a / COUNT_PARTS)
}

fn other_round_trip(cells: [&CellResult; 2]) -> Option<Unfair> {
    let [first, second] = [cells[0].client.round_trip_ms?, cells[1].client.round_trip_ms?];
    let matters = cells.iter().any(|cell| network::matters((first - second).abs(), cell));
    matters.then_some(Unfair::RoundTrip([first, second]))
}

fn other_generation(cells: [&CellResult; 2]) -> Option<Unfair> {
    let changed = differences(&cells, |aspect| matches!(aspect, Aspect::Work(_)));
    let names: Vec<&str> = GENERATION
        .into_iter()
        .filter(|name| changed.iter().any(|difference| difference.name == *name))
        .collect();
    (!names.is_empty()).then_some(Unfair::Generation(names))
}

fn other_load(cells: [&CellResult; 2]) -> Option<Unfair> {
    let changed = differences(&cells, Aspect::is_manner_of_load);
    (!changed.is_empty()).then_some(Unfair::Load(changed))
}

fn distorting_warnings(cells: [&CellResult; 2]) -> Vec<Unfair> {
    let mut found = Vec::new();
    for (cell, is_of_baseline) in cells.into_iter().zip([true, false]) {
        let warnings = cell.warnings.iter().filter(|warning| DISTORTING.contains(&warning.code()));
        found.extend(warnings.map(|warning| Unfair::Cell {
            warning: warning.clone(),
            is_of_baseline,
            load: cell.settings.load.describe(),
        }));
    }
    found
}

impl Unfair {
    /// Equal for two findings that say the same thing about different levels.
    pub fn kind(&self) -> impl Eq + Hash + use<> {
        let code = if let Self::Cell { warning, .. } = self { Some(warning.code()) } else { None };
        (discriminant(self), code)
    }
}
