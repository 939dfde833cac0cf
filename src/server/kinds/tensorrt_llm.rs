//! TensorRT-LLM's `trtllm-serve`.

use super::{ServerKind, UNKNOWN, short_text};

pub const KIND: ServerKind = ServerKind {
    key: "tensor_rt_llm",
    name: "TensorRT-LLM",
    slots_setting: "--max_batch_size",
    is_it: |owner, _| owner == "tensorrt_llm",
    describe: |pages, server| server.version = short_text(&pages.json("/version")["version"]),
    tokenize: None,
    ..UNKNOWN
};
