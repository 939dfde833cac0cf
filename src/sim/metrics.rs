//! The simulator's `/metrics` page.

use super::batch::Totals;
use super::settings::{Dialect, MODEL, Settings};
use crate::model::time::seconds;

/// The KV cache bytes per token of an 8B model.
const KV_BYTES_PER_TOKEN: u64 = 128 << 10;

pub fn page(settings: &Settings, totals: &Totals) -> String {
    let engine_metrics = match settings.dialect {
        Dialect::LlamaCpp => llama_cpp(totals),
        Dialect::Vllm => vllm(settings, totals),
    };
    // No real engine reports this metric. It is the true time of the stalls that `stall_share` estimates.
    format!("{engine_metrics}sim:stalled_seconds_total {}\n", seconds(totals.stalled))
}

fn count(value: u64) -> f64 {
    value as f64
}

fn llama_cpp(totals: &Totals) -> String {
    let series = [
        ("requests_processing", count(totals.running)),
        ("requests_deferred", count(totals.waiting)),
        ("prompt_tokens_total", count(totals.input - totals.cached)),
        ("prompt_tokens_cached_total", count(totals.cached)),
        ("prompt_seconds_total", seconds(totals.prefill)),
        ("tokens_predicted_total", count(totals.output)),
        ("tokens_predicted_seconds_total", seconds(totals.decode)),
    ];
    series.map(|(name, value)| format!("llamacpp:{name} {value}\n")).concat()
}

fn vllm(settings: &Settings, totals: &Totals) -> String {
    let line = |name: &str, labels: &str, value: f64| {
        format!("vllm:{name}{{engine=\"0\",model_name=\"{MODEL}\"{labels}}} {value}\n")
    };
    let mut series = vec![
        ("num_requests_running", count(totals.running)),
        ("num_requests_waiting", count(totals.waiting)),
        ("kv_cache_usage_perc", count(totals.kv_tokens) / f64::from(settings.kv_tokens)),
        ("prompt_tokens_total", count(totals.input)),
        ("generation_tokens_total", count(totals.output)),
        ("prefix_cache_queries_total", count(totals.input)),
        ("prefix_cache_hits_total", count(totals.cached)),
        ("num_preemptions_total", count(totals.preemptions)),
        ("request_queue_time_seconds_sum", seconds(totals.queue)),
        ("request_queue_time_seconds_count", count(totals.admitted)),
        ("request_prefill_time_seconds_sum", seconds(totals.prefill)),
        ("request_decode_time_seconds_sum", seconds(totals.decode)),
    ];
    if settings.draft_tokens > 0 {
        series.push(("spec_decode_num_drafts_total", count(totals.draft_steps)));
        series.push(("spec_decode_num_draft_tokens_total", count(totals.drafted)));
        series.push((
            "spec_decode_num_accepted_tokens_total",
            count(totals.accepted_at.iter().sum()),
        ));
    }
    let mut page: String = series.into_iter().map(|(name, value)| line(name, "", value)).collect();
    for (position, &accepted) in totals.accepted_at.iter().enumerate() {
        page += &line(
            "spec_decode_num_accepted_tokens_per_pos_total",
            &format!(",position=\"{position}\""),
            count(accepted),
        );
    }
    let tokens = settings.kv_tokens;
    let bytes = u64::from(tokens) * KV_BYTES_PER_TOKEN;
    page +=
        &line("prompt_tokens_cached_by_source_total", ",source=\"device\"", count(totals.cached));
    page + &line(
        "cache_config_info",
        &format!(",kv_cache_size_tokens=\"{tokens}\",kv_cache_memory_bytes=\"{bytes}\""),
        1.0,
    )
}
