//! A cell in the shape of `vllm bench serve --save-result`, for dashboards that read it.

use crate::model::cell::slug;
use crate::model::load::Arrival;
use crate::model::metric::{E2E, TPOT, TTFT};
use crate::model::results::cell::CellResult;
use serde_json::{Value, json};
use std::path::PathBuf;

/// Where `--save-result` writes, and what the file repeats of the line.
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
    let (figures, model) = (&cell.figures, &cell.server.identity.model);
    let backend = match cell.settings.work.api.name() {
        "chat" => "openai-chat",
        "completions" => "openai",
        other => other,
    };
    let started = cell.started_at.as_deref().and_then(|time| time.parse::<jiff::Timestamp>().ok());
    let mut result = json!(cell.labels);
    let fields = json!({
        "date": started.map(|time| time.strftime("%Y%m%d-%H%M%S").to_string()),
        "endpoint_type": backend,
        "backend": backend,
        "label": null,
        "model_id": model,
        "tokenizer_id": model,
        "num_prompts": figures.requests.total(),
        "request_rate": cell.point.rate.map_or(json!("inf"), Value::from),
        "burstiness": match cell.settings.load.arrival().unwrap_or_default() { Arrival::Poisson => json!(1.0), Arrival::Constant => json!("inf"), Arrival::Gamma(shape) => json!(shape) },
        "max_concurrency": cell.point.concurrency,
        "duration": figures.rates.duration_s,
        "completed": figures.requests.ok,
        "failed": figures.requests.failed,
        "total_input_tokens": figures.totals.input,
        "total_output_tokens": figures.totals.output,
        "request_throughput": figures.rates.requests_per_s,
        "request_goodput": cell.verdicts.slo.as_ref().map(|slo| slo.goodput_per_s),
        "output_throughput": figures.rates.output_tokens_per_s,
        "total_token_throughput": figures.rates.input_tokens_per_s.zip(figures.rates.output_tokens_per_s).map(|(input, output)| input + output),
        "max_output_tokens_per_s": cell.detail.series.iter().filter(|bin| bin.duration_s >= 1.0).map(|bin| bin.tokens_per_s).reduce(f64::max),
        "max_concurrent_requests": cell.peak_in_flight,
    });
    fields.as_object().into_iter().flatten().for_each(|(name, value)| result[name] = value.clone());
    for (name, figure) in [
        ("ttft", figures.of(&TTFT)),
        ("tpot", figures.of(&TPOT)),
        ("itl", figures.stream.itl_ms),
        ("e2el", figures.of(&E2E)),
    ] {
        let values = figure.map(|figure| {
            [figure.mean, figure.p50, figure.std, figure.p50, figure.p90, figure.p95, figure.p99]
        });
        for (place, statistic) in
            ["mean", "median", "std", "p50", "p90", "p95", "p99"].into_iter().enumerate()
        {
            result[format!("{statistic}_{name}_ms")] = json!(values.map(|values| values[place]));
        }
    }
    if let Some(speculation) = &cell.speculation {
        result["spec_decode_acceptance_rate"] =
            json!(speculation.acceptance_rate.map(|rate| rate * 100.0));
        result["spec_decode_acceptance_length"] = json!(speculation.acceptance_length);
        result["spec_decode_num_drafts"] = json!(speculation.draft_steps);
        result["spec_decode_draft_tokens"] = json!(speculation.drafted_tokens);
        result["spec_decode_accepted_tokens"] = json!(speculation.accepted_tokens);
        result["spec_decode_per_position_acceptance_rates"] =
            json!(speculation.acceptance_by_position);
    }
    result
}

/// The result with what vLLM's own file repeats of the command line.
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
    // The model's name may be the server's, so it is made safe.
    format!("{}-{rate:?}qps{limit}-{}-{}.json", slug(label), slug(model), text("date"))
}
