//! The product, tested through its binary. One test binary, so that it links once.

mod answers;
mod calibrate;
mod check;
mod client;
mod connections;
mod datasets;
mod dialects;
mod failures;
mod folder;
mod golden;
mod help;
mod load;
mod mock;
mod operations;
mod plans;
mod real;
mod recorded;
mod repeated;
mod secrets;
mod shards;
mod simulator;
mod support;
mod telemetry;
mod verdicts;
mod vllm_bench;
mod workloads;
