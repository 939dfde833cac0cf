//! inferload, a load generator for LLM inference servers.
//!
//! The product is the command line and the files that it writes; [`main`] is the only public item.
//! `docs/architecture.md` describes the modules and how data flows through them.

mod analysis;
mod answers;
mod calibrate;
mod campaign;
mod cli;
mod engine;
mod error;
mod export;
mod input;
mod interrupt;
mod kinds;
mod launch;
mod model;
mod plan;
mod progress;
mod protocol;
mod random;
mod report;
mod schedule;
mod secret;
mod server;
mod sim;
mod stats;
mod store;
mod sys;
mod telemetry;
mod transport;
mod workload;

#[cfg(feature = "internals")]
pub mod internals;

/// Runs the `inferload` command with this process's arguments.
pub fn main() -> std::process::ExitCode {
    cli::main()
}

/// Property tests draw the same cases on every run.
#[cfg(test)]
fn seeded() -> proptest::test_runner::Config {
    use proptest::test_runner::{Config, RngSeed};
    Config {
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        cases: 1000,
        ..Config::default()
    }
}
