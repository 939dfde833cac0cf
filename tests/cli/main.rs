//! The product, tested through its binary. One test binary, so that it links once.

mod answers;
mod check;
mod connections;
mod failures;
mod folder;
mod load;
mod mock;
mod plans;
mod real;
mod simulator;
mod support;
mod telemetry;
mod workloads;
