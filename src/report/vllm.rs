//! A cell in the shape of `vllm bench serve --save-result`, for dashboards that read it.

use crate::model::cell::slug;
use crate::model::load::Arrival;
use crate::model::metric::{E2E, TPOT, TTFT};
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::Distribution;
use crate::model::results::speculation::Speculation;
use jiff::Timestamp;
use serde_json::{Value, json};
use std::path::PathBuf;

/// Where `--save-result` writes its file, and the command-line values that the file repeats.
pub struct ResultFile {
    pub folder: PathBuf,
    pub name: Option<PathBuf>,
    pub appends: bool,
    pub label: Option<String>,
    pub backend: Option<String>,
    pub model: Option<String>,
    pub has_concurrency_limit: bool,
}

pub fn result(cell: &CellResult) -> Value {
    let mut result = json!(cell.labels);
    add(&mut result, settings(cell));
    add(&mut result, totals(cell));
    let figures = &cell.figures;
    add_latency(&mut result, "ttft", figures.of(&TTFT));
    add_latency(&mut result, "tpot", figures.of(&TPOT));
    add_latency(&mut result, "itl", figures.stream.itl_ms);
    add_latency(&mut result, "e2el", figures.of(&E2E));
    if let Some(speculation) = &cell.speculation {
        add(&mut result, drafts(speculation));
    }
    result
}

/// The result, with the command-line values that vLLM's own file repeats.
pub fn result_of_line(cell: &CellResult, file: &ResultFile) -> Value {
    let mut result = result(cell);
    result["label"] = json!(file.label);
    if let Some(backend) = &file.backend {
        result["backend"] = json!(backend);
        result["endpoint_type"] = json!(backend);
    }
    if let Some(model) = &file.model {
        result["model_id"] = json!(model);
        result["tokenizer_id"] = json!(model);
    }
    if !file.has_concurrency_limit {
        result["max_concurrency"] = Value::Null;
    }
    result
}

/// vLLM's name for the file, such as `openai-4.0qps-concurrency8-Otter-8B-20260102-030405.json`.
pub fn file_name(result: &Value) -> String {
    let text = |name: &str| result[name].as_str().unwrap_or_default();
    let label = result["label"].as_str().unwrap_or(text("backend"));
    let rate = result["request_rate"].as_f64().unwrap_or(f64::INFINITY);
    let limit = match result["max_concurrency"].as_u64() {
        Some(limit) => format!("-concurrency{limit}"),
        None => String::new(),
    };
    let model = text("model_id").rsplit('/').next().unwrap_or_default();
    // The model's name may come from the server, so `slug` makes it safe for a file name.
    format!("{}-{rate:?}qps{limit}-{}-{}.json", slug(label), slug(model), text("date"))
}

fn add(result: &mut Value, fields: Value) {
    if let (Value::Object(result), Value::Object(fields)) = (result, fields) {
        result.extend(fields);
    }
}

fn settings(cell: &CellResult) -> Value {
    let model = &cell.server.identity.model;
    let backend = match cell.settings.work.api.name() {
        "chat" => "openai-chat",
        "completions" => "openai",
        other => other,
    };
    let started = cell.started_at.as_deref().and_then(|time| time.parse::<Timestamp>().ok());
    let burstiness = match cell.settings.load.arrival().unwrap_or_default() {
        Arrival::Poisson => json!(1.0),
        Arrival::Constant => json!("inf"),
        Arrival::Gamma(shape) => json!(shape),
    };
    json!({
        "date": started.map(|time| time.strftime("%Y%m%d-%H%M%S").to_string()),
        "endpoint_type": backend,
        "backend": backend,
        "label": null,
        "model_id": model,
        "tokenizer_id": model,
        "num_prompts": cell.figures.requests.total(),
        "request_rate": cell.point.rate.map_or(json!("inf"), Value::from),
        "burstiness": burstiness,
        "max_concurrency": cell.point.concurrency,
    })
}

fn totals(cell: &CellResult) -> Value {
    let figures = &cell.figures;
    let full_bins = cell.detail.series.iter().filter(|bin| bin.duration_s >= 1.0);
    let peak_tokens_per_s = full_bins.map(|bin| bin.tokens_per_s).reduce(f64::max);
    json!({
        "duration": figures.rates.duration_s,
        "completed": figures.requests.ok,
        "failed": figures.requests.failed,
        "total_input_tokens": figures.totals.input,
        "total_output_tokens": figures.totals.output,
        "request_throughput": figures.rates.requests_per_s,
        "request_goodput": cell.verdicts.slo.as_ref().map(|slo| slo.goodput_per_s),
        "output_throughput": figures.rates.output_tokens_per_s,
        "total_token_throughput": figures.rates.total_tokens_per_s(),
        "max_output_tokens_per_s": peak_tokens_per_s,
        "max_concurrent_requests": cell.peak_in_flight,
    })
}

/// A latency that was not measured still has its fields, as nulls.
fn add_latency(result: &mut Value, name: &str, latency: Option<Distribution>) {
    let mut add_statistic = |statistic: &str, value: fn(Distribution) -> f64| {
        result[format!("{statistic}_{name}_ms")] = json!(latency.map(value));
    };
    add_statistic("mean", |all| all.mean);
    add_statistic("median", |all| all.p50);
    add_statistic("std", |all| all.std);
    add_statistic("p50", |all| all.p50);
    add_statistic("p90", |all| all.p90);
    add_statistic("p95", |all| all.p95);
    add_statistic("p99", |all| all.p99);
}

fn drafts(speculation: &Speculation) -> Value {
    json!({
        "spec_decode_acceptance_rate": speculation.acceptance_rate.map(|rate| rate * 100.0),
        "spec_decode_acceptance_length": speculation.acceptance_length,
        "spec_decode_num_drafts": speculation.draft_steps,
        "spec_decode_draft_tokens": speculation.drafted_tokens,
        "spec_decode_accepted_tokens": speculation.accepted_tokens,
        "spec_decode_per_position_acceptance_rates": speculation.acceptance_by_position,
    })
}
