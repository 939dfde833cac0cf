//! TensorRT-LLM's `trtllm-serve`.

use super::kind::{ServerKind, UNKNOWN, short_text};
use super::page::{MetricsPage, Names};
use crate::model::sample::{EngineReading, Quantity};
use crate::model::server::SettingNames;

pub const KIND: ServerKind = ServerKind {
    key: "tensor_rt_llm",
    name: "TensorRT-LLM",
    settings: SettingNames::TENSORRT_LLM,
    matches: |owner, _| owner == "tensorrt_llm",
    describe: |pages, server| server.version = short_text(&pages.json("/version")["version"]),
    tokenize: None,
    // TensorRT-LLM's /metrics page is JSON, not Prometheus text.
    metrics_path: |_| "/prometheus/metrics".to_owned(),
    read_metrics,
    ..UNKNOWN
};

const NAMES: &Names = &[
    (Quantity::RUNNING, &["num_requests_running"]),
    (Quantity::WAITING, &["num_requests_waiting"]),
    (Quantity::KV_USAGE, &["kv_cache_utilization"]),
    // The remaining metrics need `return_perf_metrics`. They are updated when a request ends.
    (Quantity::INPUT, &["prompt_tokens_total"]),
    (Quantity::OUTPUT, &["generation_tokens_total"]),
    (Quantity::TIMED_INPUT, &["prompt_tokens_total"]),
    (Quantity::TIMED_OUTPUT, &["generation_tokens_total"]),
    (Quantity::CACHED, &["prompt_cached_tokens_total"]),
    (Quantity::QUEUE_SECONDS, &["request_queue_time_seconds_sum"]),
    (Quantity::QUEUED, &["request_queue_time_seconds_count"]),
    (Quantity::PREFILL_SECONDS, &["request_prefill_time_seconds_sum"]),
    (Quantity::DECODE_SECONDS, &["request_decode_time_seconds_sum"]),
    (Quantity::DRAFTED, &[DRAFTED]),
    (Quantity::ACCEPTED, &[ACCEPTED]),
];

/// These two metrics have a series for each position in a draft.
const DRAFTED: &str = "spec_decode_drafted_tokens_total";
const ACCEPTED: &str = "spec_decode_accepted_tokens_total";
const POSITION: &str = "token_position";

fn read_metrics(page: &str, model: Option<&str>) -> EngineReading {
    let page = MetricsPage::new(page, &["trtllm_"]).of_model("model_name", model);
    let mut reading = page.read(NAMES);
    page.read_parts(&mut reading, Quantity::ACCEPTED_BY_POSITION, ACCEPTED, POSITION);
    for series in page.named(DRAFTED) {
        let Some(position) = series.label(POSITION) else { continue };
        // A position has no series of accepted tokens until a token is accepted there.
        reading.add_part(Quantity::ACCEPTED_BY_POSITION, position, 0.0);
        reading.add(Quantity::ACCEPTED, 0.0);
        if position == "0" {
            reading.add(Quantity::DRAFT_STEPS, series.value);
        }
    }
    reading
}
