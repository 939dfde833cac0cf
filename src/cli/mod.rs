//! The command line: arguments in, text and an exit code out.

mod calibrate;
mod check;
mod compare;
mod examples;
mod measure;
mod output;
mod plan;
mod plans;
mod progress;
mod report;
mod run;
mod schema;
mod short_help;
mod tune;
mod vllm_result;

use crate::error::{Usage, usage};
use crate::launch::supervisor;
use crate::plan::vllm::{self, Translation};
use crate::report::text::paragraph;
use crate::secret::names_a_secret;
use crate::{interrupt, sim};
use anyhow::Result;
use clap::{Args, CommandFactory, FromArgMatches, Parser, Subcommand};
use itertools::Itertools;
use output::{Exit, print};
use std::ffi::OsString;
use std::io::Write;
use std::process::ExitCode;

/// A load generator for LLM inference servers: vLLM, llama.cpp, SGLang, and anything else that
/// speaks OpenAI's API
#[derive(Parser)]
#[command(
    name = "inferload",
    version,
    max_term_width = 100,
    after_help = examples::TOP
)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Measure a server. Lists of values make a sweep
    #[command(after_help = examples::RUN)]
    Run(Box<run::Args>),
    /// Find faster settings for a server's command, and prove the gain
    #[command(after_help = examples::TUNE, override_usage = "inferload tune [OPTIONS] [PLAN] -- <COMMAND>...")]
    Tune(Box<tune::Args>),
    /// Identify a server, and test it with one real request
    #[command(after_help = examples::CHECK)]
    Check(Box<check::Args>),
    /// Rebuild the results of a run, or join partial sweeps and shards
    #[command(after_help = examples::REPORT)]
    Report(report::Args),
    /// Compare runs with a baseline run
    #[command(after_help = examples::COMPARE)]
    Compare(compare::Args),
    /// List the plans that come with inferload, or print one
    #[command(after_help = examples::PLANS)]
    Plans(plans::Args),
    /// Print the JSON Schema of results.json or of a plan
    Schema(schema::Args),
    /// Measure inferload's own timing error and highest load on this host, in under 30 s
    Calibrate(calibrate::Args),
    /// Start a simulated server on 127.0.0.1
    #[command(after_help = examples::SIM)]
    Sim(sim::Settings),
    /// Print a shell's completion script
    #[command(after_help = examples::COMPLETIONS)]
    Completions { shell: clap_complete::Shell },
    /// The process that watches over a server which a plan starts
    #[command(hide = true)]
    Supervise,
}

pub fn main() -> ExitCode {
    ExitCode::from(match execute() {
        Ok(Exit::Done) => 0,
        Ok(Exit::Failed) => 1,
        Ok(Exit::Inconclusive) => 3,
        Ok(Exit::Interrupted) => interrupt::EXIT_CODE,
        Err(error) => {
            let lines: String = format!("error: {error:#}").lines().map(paragraph).collect();
            let _ = std::io::stderr().write_all(lines.as_bytes());
            if error.is::<Usage>() { 2 } else { 1 }
        }
    })
}

fn execute() -> Result<Exit> {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    // The words after `--` are a server's command.
    let server_command =
        words.split_off(words.iter().position(|word| word == "--").unwrap_or(words.len()));
    refuse_split_header(&words)?;
    let vllm = vllm_line(&words)?;
    if let Some(translation) = &vllm {
        words.splice(2.., translation.words.iter().map(OsString::from));
    }
    let wants_short_help =
        words.get(1).is_some_and(|it| it == "run") && words.iter().any(|it| it == "-h");
    words.extend(server_command);
    let matches = match Cli::command().try_get_matches_from(words) {
        Err(error) if error.kind() == clap::error::ErrorKind::DisplayHelp && wants_short_help => {
            print(&short_help::text(&run::Args::augment_args(clap::Command::new("run"))))?;
            return Ok(Exit::Done);
        }
        outcome => outcome.unwrap_or_else(|error| error.exit()),
    };
    let cli = Cli::from_arg_matches(&matches).unwrap_or_else(|error| error.exit());
    match cli.command {
        Command::Run(args) => {
            let matches = matches.subcommand_matches("run").unwrap_or(&matches);
            run::execute(&args, matches, vllm.as_ref())
        }
        Command::Tune(args) => {
            tune::execute(&args, matches.subcommand_matches("tune").unwrap_or(&matches))
        }
        Command::Check(args) => check::execute(&args),
        Command::Report(args) => report::execute(&args),
        Command::Compare(args) => compare::execute(&args),
        Command::Plans(args) => plans::execute(&args),
        Command::Schema(args) => schema::execute(&args),
        Command::Calibrate(args) => calibrate::execute(&args),
        Command::Sim(settings) => {
            sim::serve(settings, |url| print(&format!("Simulated server listening on {url}\n")))?;
            Ok(Exit::Done)
        }
        Command::Completions { shell } => {
            print(&completions(shell))?;
            Ok(Exit::Done)
        }
        Command::Supervise => {
            let ending = supervisor::supervise()?;
            print(&ending)?;
            Ok(Exit::Done)
        }
    }
}

/// Refuses an unquoted secret header. Its key would be a separate argument, which a later error could print.
fn refuse_split_header(words: &[OsString]) -> Result<()> {
    for (flag, value) in words.iter().tuple_windows() {
        if flag == "--header"
            && let Some(name) = value.to_str().and_then(|header| header.strip_suffix(':'))
            && names_a_secret(name)
        {
            return Err(usage!("--header {name}: put quotes around it, as in '{name}: value'"));
        }
    }
    Ok(())
}

/// Translates the arguments of `run` into inferload's flags. None unless they were written for
/// `vllm bench serve`.
fn vllm_line(words: &[OsString]) -> Result<Option<Translation>> {
    let texts: Option<Vec<String>> =
        words.iter().skip(1).map(|word| word.to_str().map(str::to_owned)).collect();
    match texts.as_deref() {
        Some([command, arguments @ ..]) if command == "run" => {
            let run = run::Args::augment_args(clap::Command::new("run"));
            vllm::translate(arguments, &run)
        }
        _ => Ok(None),
    }
}

fn completions(shell: clap_complete::Shell) -> String {
    let cli = Cli::command();
    // The generators would offer hidden commands too.
    let shown = cli.get_subcommands().filter(|command| !command.is_hide_set()).cloned();
    let mut command =
        clap::Command::new("inferload").version(env!("CARGO_PKG_VERSION")).subcommands(shown);
    let mut script = Vec::new();
    clap_complete::generate(shell, &mut command, "inferload", &mut script);
    String::from_utf8_lossy(&script).into_owned()
}
