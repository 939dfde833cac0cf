//! The product, tested through its binary. One test binary, so that it links once.

mod answers;
mod calibrate;
mod check;
mod connections;
mod failures;
mod folder;
mod help;
mod load;
mod mock;
mod plans;
mod real;
mod shards;
mod simulator;
mod support;
mod telemetry;
mod workloads;
