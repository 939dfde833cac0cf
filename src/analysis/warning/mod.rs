//! The rules that raise warnings about a cell.

mod client;
mod connections;
mod inside;
mod load;
mod output;
mod prompts;
mod replies;
mod stability;

pub use client::held_back_the_load;
pub use connections::own_limit;

use crate::model::results::cell::CellResult;
use crate::model::results::warning::{Code, Warning};
use crate::model::text::{counted, shorten};
use itertools::Itertools;

/// With fewer requests than this, p99 is little more than the maximum.
const ENOUGH_FOR_P99: u64 = 100;
const ENOUGH_FOR_P95: u64 = 20;

/// The most characters of a server's error that a warning quotes.
const LONGEST_QUOTE: usize = 240;

type Rule = fn(&CellResult) -> Option<String>;

const RULES: &[(Code, Rule)] = &[
    (Code::RequestsFailed, requests_failed),
    (Code::WarmupFailed, warmup_failed),
    (Code::InvalidReplies, replies::invalid),
    (Code::TruncatedReplies, replies::truncated),
    (Code::ClientBound, client::client_bound),
    (Code::LoadNotReached, load::load_not_reached),
    (Code::Backlog, load::backlog),
    (Code::Censored, load::censored),
    (Code::Buffered, replies::buffered),
    (Code::TokensEstimated, replies::tokens_estimated),
    (Code::ShortOutput, replies::short_output),
    (Code::SilentTail, replies::silent_tail),
    (Code::NoAnswer, replies::no_answer),
    (Code::ThinkingIgnored, replies::thinking_ignored),
    (Code::Repetition, replies::repetition),
    (Code::CacheHits, prompts::cache_hits),
    (Code::CacheMisses, prompts::cache_misses),
    (Code::InputLength, prompts::input_length),
    (Code::RowsUnsendable, prompts::rows_unsendable),
    (Code::OtherTraffic, inside::other_traffic),
    (Code::NotFreed, inside::not_freed),
    (Code::CountersDiffer, inside::counters_differ),
    (Code::Throttled, inside::throttled),
    (Code::GpuLost, inside::gpu_lost),
    (Code::GpusUnread, inside::gpus_unread),
    (Code::GpusIdle, inside::gpus_idle),
    (Code::SentAgain, connections::sent_again),
    (Code::StampsShared, client::stamps_shared),
    (Code::ClientBound, connections::own_limit),
    (Code::SyntheticSpeculation, replies::synthetic_speculation),
    (Code::FieldsLeftOut, fields_left_out),
    (Code::FewSamples, few_samples),
];

const VERDICT_RULES: &[(Code, Rule)] = &[
    (Code::CorruptOutput, output::corrupt),
    (Code::OutputUnchecked, output::unchecked),
    (Code::Drift, stability::drift),
    (Code::ServerChanged, stability::server_changed),
    (Code::Pauses, stability::pauses),
    (Code::NotSustained, load::not_sustained),
    (Code::Inconclusive, load::inconclusive),
    (Code::Imprecise, load::imprecise),
];

/// Brings the warnings that follow from a cell's verdicts into line with them.
pub fn renew_for_verdicts(cell: &mut CellResult) {
    for &(code, rule) in VERDICT_RULES {
        cell.warnings.retain(|warning| warning.code != code);
        if let Some(message) = rule(cell) {
            cell.warnings.push(Warning { code, message });
        }
    }
}

/// The warnings about a cell's figures.
pub fn of_cell(cell: &CellResult) -> Vec<Warning> {
    if let Some(shard) = cell.shard {
        let message = format!(
            "These are the figures of shard {shard} alone, and not the server's. Merge \
             the shards with `inferload report`."
        );
        return vec![Warning { code: Code::OneShard, message }];
    }
    RULES.iter().filter_map(|&(code, rule)| Some(Warning { code, message: rule(cell)? })).collect()
}

/// For a cell that began while its GPUs could not be found.
pub fn gpus_not_found(reason: &str) -> Warning {
    let message = format!(
        "The GPUs could not be read as the cell began, so their figures are missing or cover only \
         its later part: {reason}."
    );
    Warning { code: Code::GpusUnread, message }
}

fn requests_failed(cell: &CellResult) -> Option<String> {
    let commonest = cell.figures.errors.first()?;
    let failed = cell.figures.requests.failed;
    let total = cell.figures.requests.total();
    let which = if commonest.count == failed {
        String::new()
    } else {
        format!(", {} of them", commonest.count)
    };
    let message = shorten(&commonest.example.to_string(), LONGEST_QUOTE);
    Some(format!(
        "{failed} of {total} requests failed and are left out of the latencies{which}: {message}"
    ))
}

fn warmup_failed(cell: &CellResult) -> Option<String> {
    let failures = &cell.warmup_failures;
    let message = shorten(&failures.error.as_ref()?.to_string(), LONGEST_QUOTE);
    Some(format!("{} failed during the warm-up: {message}", counted(failures.count, "request")))
}

fn fields_left_out(cell: &CellResult) -> Option<String> {
    if cell.server.left_out.is_empty() {
        return None;
    }
    let names = cell.server.left_out.iter().map(|field| field.name()).join(", ");
    Some(format!("The server rejects these fields, so requests left them out: {names}."))
}

fn few_samples(cell: &CellResult) -> Option<String> {
    let ok = cell.figures.requests.ok;
    // A cell that is run to a precision was not asked for tails.
    if ok == 0 || ok >= ENOUGH_FOR_P99 || cell.purpose.is_some() {
        return None;
    }
    let which = if ok < ENOUGH_FOR_P95 { "p95 and p99 are" } else { "p99 is" };
    let noun = if ok == 1 { "request" } else { "requests" };
    let remedy = match cell.settings.load.session_slots() {
        Some(_) => "Measure more sessions, or for longer".to_owned(),
        None => format!("Use --requests {ENOUGH_FOR_P99} or more"),
    };
    Some(format!("With {ok} {noun}, {which} little more than the slowest one. {remedy}."))
}
