//! The rules that raise warnings about a cell.

mod client;
mod connections;
mod inside;
mod load;
mod replies;

use crate::model::results::cell::CellResult;
use crate::model::results::warning::{Code, Warning};
use crate::model::text::shorten;
pub use client::held_back_the_load;
pub use connections::own_limit;
use replies::some_replies;

/// With fewer requests than this, p99 is little more than the maximum.
const ENOUGH_FOR_P99: u64 = 100;

type Rule = fn(&CellResult) -> Option<String>;

const RULES: &[(Code, Rule)] = &[
    (Code::RequestsFailed, requests_failed),
    (Code::ClientBound, client::client_bound),
    (Code::LoadNotReached, load::load_not_reached),
    (Code::Backlog, load::backlog),
    (Code::Censored, load::censored),
    (Code::Buffered, replies::buffered),
    (Code::TokensEstimated, replies::tokens_estimated),
    (Code::ShortOutput, replies::short_output),
    (Code::NoAnswer, replies::no_answer),
    (Code::Repetition, replies::repetition),
    (Code::CacheHits, cache_hits),
    (Code::CacheMisses, cache_misses),
    (Code::InputLength, input_length),
    (Code::RowsUnsendable, rows_unsendable),
    (Code::OtherTraffic, inside::other_traffic),
    (Code::CountersDiffer, inside::counters_differ),
    (Code::Throttled, inside::throttled),
    (Code::GpuLost, inside::gpu_lost),
    (Code::GpusUnread, inside::gpus_unread),
    (Code::GpusIdle, inside::gpus_idle),
    (Code::SentAgain, connections::sent_again),
    (Code::ClientBound, connections::own_limit),
    (Code::Drift, inside::drift),
    (Code::SyntheticSpeculation, replies::synthetic_speculation),
    (Code::FieldsLeftOut, fields_left_out),
    (Code::FewSamples, few_samples),
];

const VERDICT_RULES: &[(Code, Rule)] =
    &[(Code::NotSustained, load::not_sustained), (Code::Inconclusive, load::inconclusive)];

/// Brings the warnings that follow from a cell's verdicts into line with them.
pub fn renew_for_verdicts(cell: &mut CellResult) {
    for &(code, rule) in VERDICT_RULES {
        cell.warnings.retain(|warning| warning.code != code);
        cell.warnings.extend(rule(cell).map(|message| Warning { code, message }));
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

fn requests_failed(cell: &CellResult) -> Option<String> {
    let (requests, commonest) = (cell.figures.requests, cell.figures.errors.first()?);
    let (failed, total) = (requests.failed, requests.total());
    let which = if commonest.count == failed {
        String::new()
    } else {
        format!(", {} of them", commonest.count)
    };
    let message = shorten(&commonest.example.to_string(), 240);
    Some(format!(
        "{failed} of {total} requests failed and are left out of the latencies{which}: {message}"
    ))
}

fn cache_hits(cell: &CellResult) -> Option<String> {
    let by_counters = cell.figures.cache_hits_by_counters.then(|| "Requests".to_owned());
    let which = some_replies(cell.figures.replies.cache_hits, cell)
        .or(by_counters)
        .filter(|_| !cell.workload.shares_prefixes)?;
    Some(format!(
        "{which} found more than the chat template in the server's cache ({:.0}% of all input), \
         so TTFT is too low. Either --salt was used before, a gateway drops cache_salt, or the \
         template puts shared tools first.",
        cell.figures.cache_hit_rate? * 100.0
    ))
}

fn cache_misses(cell: &CellResult) -> Option<String> {
    let work = &cell.settings.work;
    let mean_input =
        (cell.figures.totals.input.checked_div(cell.figures.requests.ok)? as u32).max(1);
    let shared =
        work.shared_prefix().map(|prefix| f64::from(prefix.of(mean_input)) / f64::from(mean_input));
    let expected = (work.cache == crate::model::work::Cache::Warm).then_some(1.0).or(shared)?;
    match cell.figures.cache_hit_rate {
        None => Some(
            "The server does not report cached tokens, so nothing shows that the cache was hit. \
             On vLLM, add --enable-prompt-tokens-details."
                .to_owned(),
        ),
        Some(rate) => (rate < expected / 2.0).then(|| {
            format!(
                "{:.0}% of the input was meant to be cached, and the server found {:.0}%. Its \
                 prefix cache is off, too small, or in blocks longer than the prefix.",
                expected * 100.0,
                rate * 100.0
            )
        }),
    }
}

fn input_length(cell: &CellResult) -> Option<String> {
    let which = some_replies(cell.figures.replies.off_length, cell)?;
    Some(format!(
        "{which} had a prompt that the server counted over 1% off the asked length; the figures \
         use its counts. If --tokenizer was given, it is not this model's."
    ))
}

fn rows_unsendable(cell: &CellResult) -> Option<String> {
    let reasons = cell.workload.unsendable();
    (!reasons.is_empty()).then(|| {
        format!(
            "Rows of the trace were left out, so the load is lighter than recorded: {}.",
            reasons
        )
    })
}

/// For a cell that began while its GPUs could not be found.
pub fn gpus_not_found(reason: &str) -> Warning {
    let message = format!(
        "The GPUs could not be read as the cell began, so their figures are missing or cover only \
         its later part: {reason}."
    );
    Warning { code: Code::GpusUnread, message }
}

fn fields_left_out(cell: &CellResult) -> Option<String> {
    let names: Vec<&str> = cell.server.left_out.iter().map(|field| field.name()).collect();
    (!names.is_empty()).then(|| {
        format!("The server rejects these fields, so requests left them out: {}.", names.join(", "))
    })
}

fn few_samples(cell: &CellResult) -> Option<String> {
    let ok = cell.figures.requests.ok;
    let which = if ok < 20 { "p95 and p99 are" } else { "p99 is" };
    let noun = if ok == 1 { "request" } else { "requests" };
    (1..ENOUGH_FOR_P99).contains(&ok).then(|| {
        format!(
            "With {ok} {noun}, {which} little more than the slowest one. Use --requests \
             {ENOUGH_FOR_P99} or more."
        )
    })
}
