//! TensorRT-LLM's `trtllm-serve`.

use super::page::{MetricsPage, Names};
use super::{ServerKind, UNKNOWN, short_text};
use crate::model::sample::Quantity;
use crate::model::server::SettingNames;

pub const KIND: ServerKind = ServerKind {
    key: "tensor_rt_llm",
    name: "TensorRT-LLM",
    settings: SettingNames::TENSORRT_LLM,
    is_it: |owner, _| owner == "tensorrt_llm",
    describe: |pages, server| server.version = short_text(&pages.json("/version")["version"]),
    tokenize: None,
    // Its /metrics is JSON, of another kind.
    metrics_path: |_| "/prometheus/metrics".to_owned(),
    read_metrics: |page, model| {
        MetricsPage::new(page, &["trtllm_"]).of_model("model_name", model).read(NAMES)
    },
    ..UNKNOWN
};

const NAMES: &Names = &[
    (Quantity::RUNNING, &["num_requests_running"]),
    (Quantity::WAITING, &["num_requests_waiting"]),
    (Quantity::KV_USAGE, &["kv_cache_utilization"]),
];
