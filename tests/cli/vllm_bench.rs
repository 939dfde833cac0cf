//! Command lines of `vllm bench serve`.
