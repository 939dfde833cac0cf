//! The rules that raise warnings about a cell.

mod client;
mod inside;
mod load;
mod output;
mod prompts;
mod replies;
mod stability;

pub use client::{own_limit, reduced_the_load};
pub use inside::{by_kind, gpu_health};
pub use stability::throughput_change;

use crate::model::results::cell::CellResult;
use crate::model::results::warning::{Affected, Code, Warning};

/// With fewer requests than this, p99 is little more than the maximum.
const ENOUGH_FOR_P99: u64 = 100;
const ENOUGH_FOR_P95: u64 = 20;

type Rule = fn(&CellResult) -> Option<Warning>;

const RULES: &[Rule] = &[
    requests_failed,
    warmup_failed,
    replies::invalid,
    replies::truncated,
    client::client_bound,
    load::load_not_reached,
    load::backlog,
    load::censored,
    replies::buffered,
    replies::tokens_estimated,
    replies::short_output,
    replies::silent_tail,
    replies::no_answer,
    replies::thinking_ignored,
    replies::repetition,
    prompts::cache_hits,
    prompts::cache_misses,
    prompts::input_length,
    prompts::rows_unsendable,
    inside::other_traffic,
    inside::not_freed,
    inside::counters_differ,
    inside::gpu_counts_differ,
    inside::above_hardware_limit,
    inside::gpus_unread,
    inside::gpus_idle,
    client::sent_again,
    client::stamps_shared,
    client::network_delay,
    client::own_limit,
    replies::synthetic_speculation,
    fields_left_out,
    few_samples,
];

/// The codes that `VERDICT_RULES` can produce.
const VERDICT_CODES: [Code; 8] = [
    Code::CorruptOutput,
    Code::OutputUnchecked,
    Code::Drift,
    Code::ServerChanged,
    Code::Pauses,
    Code::NotSustained,
    Code::Inconclusive,
    Code::Imprecise,
];

const VERDICT_RULES: &[Rule] = &[
    output::corrupt,
    output::unchecked,
    stability::drift,
    stability::server_changed,
    stability::pauses,
    load::not_sustained,
    load::inconclusive,
    load::imprecise,
];

/// Recomputes the warnings that depend on a cell's verdicts.
pub fn renew_for_verdicts(cell: &mut CellResult) {
    cell.warnings.retain(|warning| !VERDICT_CODES.contains(&warning.code()));
    let renewed: Vec<Warning> = VERDICT_RULES.iter().filter_map(|rule| rule(cell)).collect();
    cell.warnings.extend(renewed);
    cell.warnings.extend(stability::of_soak(cell));
}

/// The warnings about a cell's figures.
pub fn of_cell(cell: &CellResult) -> Vec<Warning> {
    match cell.shard {
        Some(shard) => vec![Warning::OneShard(shard)],
        None => {
            let of_gpus = cell.gpu.iter().flat_map(gpu_health);
            RULES.iter().filter_map(|rule| rule(cell)).chain(of_gpus).collect()
        }
    }
}

fn requests_failed(cell: &CellResult) -> Option<Warning> {
    let commonest = cell.figures.errors.first()?;
    let requests = cell.figures.requests;
    Some(Warning::RequestsFailed {
        requests: Affected { count: requests.failed, total: requests.total() },
        commonest_error: commonest.example.clone(),
        with_that_error: commonest.count,
    })
}

fn warmup_failed(cell: &CellResult) -> Option<Warning> {
    let failures = &cell.warmup_failures;
    Some(Warning::WarmupFailed { requests: failures.count, error: failures.error.clone()? })
}

fn fields_left_out(cell: &CellResult) -> Option<Warning> {
    if cell.server.left_out.is_empty() {
        return None;
    }
    Some(Warning::FieldsLeftOut(cell.server.left_out.clone()))
}

fn few_samples(cell: &CellResult) -> Option<Warning> {
    let ok = cell.figures.requests.ok;
    // A cell that runs to a target margin of error does not aim to measure tail latencies.
    if ok == 0 || ok >= ENOUGH_FOR_P99 || cell.purpose.is_some() {
        return None;
    }
    Some(Warning::FewSamples {
        requests: ok,
        supports_p95: ok >= ENOUGH_FOR_P95,
        has_sessions: cell.settings.load.session_slots().is_some(),
    })
}
