//! The command line: arguments in, text and an exit code out.

mod check;
mod compare;
mod plan;
mod progress;
mod report;
mod run;

use crate::error::Usage;
use crate::report::text::paragraph;
use anyhow::Result;
use clap::{CommandFactory, FromArgMatches, Parser, Subcommand};
use std::io::{ErrorKind, Write};
use std::process::ExitCode;

/// A load generator for LLM inference servers: vLLM, llama.cpp, SGLang, and anything else that
/// speaks OpenAI's API
#[derive(Parser)]
#[command(
    name = "inferload",
    version,
    max_term_width = 100,
    after_help = "Start with: inferload run --url localhost:8000 -c 1,8,32"
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measure a server. Lists of values make a sweep
    Run(Box<run::Args>),
    /// Say what a server is and whether a real request works
    Check(Box<check::Args>),
    /// Rebuild results from the records, or join partial sweeps
    Report(report::Args),
    /// Compare runs with the first
    Compare(compare::Args),
    /// Serve a simulated engine on loopback
    Sim(crate::sim::Settings),
    /// The process that watches over a server which a plan starts
    #[command(hide = true)]
    Supervise,
}

/// How a command that ran to its end turned out.
#[derive(Clone, Copy)]
enum Outcome {
    Done,
    Failed,
    Interrupted,
}

pub fn main() -> ExitCode {
    let matches = Cli::command().get_matches();
    let outcome = match Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit()).command
    {
        Command::Run(args) => {
            run::execute(&args, matches.subcommand_matches("run").unwrap_or(&matches))
        }
        Command::Supervise => crate::server::supervisor::supervise()
            .and_then(|ending| print(&ending))
            .map(|()| Outcome::Done),
        Command::Check(args) => check::execute(&args),
        Command::Compare(args) => compare::execute(&args),
        Command::Report(args) => report::execute(&args),
        Command::Sim(settings) => crate::sim::serve(settings, |url| {
            print(&format!("Simulated server listening on {url}\n"))
        })
        .map(|()| Outcome::Done),
    };
    ExitCode::from(match outcome {
        Ok(Outcome::Done) => 0,
        Ok(Outcome::Failed) => 1,
        Ok(Outcome::Interrupted) => crate::interrupt::EXIT_CODE,
        Err(error) => {
            let lines: String = format!("error: {error:#}").lines().map(paragraph).collect();
            let _ = std::io::stderr().write_all(lines.as_bytes());
            if error.is::<Usage>() { 2 } else { 1 }
        }
    })
}

/// Writes to standard output. A reader that has gone, such as `head`, is no error.
fn print(text: &str) -> Result<()> {
    match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => {
            Err(anyhow::Error::new(error).context("cannot write to standard output"))
        }
        _ => Ok(()),
    }
}

fn print_json(value: &impl serde::Serialize) -> Result<()> {
    print(&(serde_json::to_string_pretty(value)? + "\n"))
}
