//! `inferload run`.

use super::progress::Display;
use super::{Outcome, print, report, vllm_result};
use crate::campaign::{self, Destination};
use crate::error::require;
use crate::export;
use crate::interrupt::Interrupt;
use crate::plan::shard::{self, ShardSettings};
use crate::plan::vllm::Translation;
use crate::progress::Progress;
use crate::report::{terminal, text};
use anyhow::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    #[command(flatten)]
    plan: super::plan::PlanArgs,

    /// List the cells and the server starts, and do nothing
    #[arg(long, help_heading = "Plans")]
    dry_run: bool,

    /// Go on with the run in --out, repeating no finished cell
    #[arg(long, requires = "out", help_heading = "Plans")]
    resume: bool,

    /// With --resume, try failed and skipped cells again
    #[arg(long, requires = "resume", help_heading = "Plans")]
    retry_failed: bool,

    #[command(flatten)]
    shards: ShardSettings,

    /// The folder for the records and results [default: a new one under results/]
    #[arg(short, long, value_name = "DIR", help_heading = "Output")]
    out: Option<PathBuf>,

    /// Write the requests to this file, to be replayed, instead of sending them
    #[arg(long, value_name = "FILE", help_heading = "Output", conflicts_with_all = ["out", "json"])]
    export: Option<PathBuf>,

    #[command(flatten)]
    output: report::OutputFlags,
}

/// `vllm` is there if the flags were those of `vllm bench serve`.
pub fn execute(
    args: &Args,
    matches: &clap::ArgMatches,
    vllm: Option<&Translation>,
) -> Result<Outcome> {
    require!(
        vllm.is_none() || !args.plan.is_file(),
        "the flags of vllm bench serve bring their own defaults, and do not go with a plan file; \
         use the flags that `inferload run --help` lists"
    );
    let (mut plan, environment) = (args.plan.plan(matches)?, |name: &str| std::env::var(name).ok());
    args.shards.apply(&mut plan, &environment)?;
    if args.dry_run {
        return super::plan::dry_run(&plan, args.output.json).map(|()| Outcome::Done);
    }
    let (interrupt, display) = (Interrupt::on_signals()?, Display::new());
    if let Some(path) = &args.export {
        let flags = export::run(&plan, path, &interrupt, &display);
        display.clear();
        print(&format!("Replay it with: inferload run --url URL {}\n", text::plain(&flags?)))?;
        return Ok(Outcome::Done);
    }
    if let Some(rank) =
        shard::launched_as(&environment).filter(|rank| rank.count > 1 && plan.shard.is_none())
    {
        display.notice(&format!(
            "This is rank {rank} of a launcher, and sends the whole load; \
             --shard auto would split it."
        ));
    }
    for notice in vllm.iter().flat_map(|line| &line.notices) {
        display.notice(notice);
    }
    // Shards would write over one another, each with a part of the figures.
    let result_file = match plan.shard {
        Some(_) => None,
        None => vllm.and_then(|line| line.result_file.as_ref()),
    };
    if let Some(file) = result_file {
        vllm_result::check(file)?;
    }
    let command: Vec<String> =
        std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
    let out = match args.out.as_deref() {
        Some(path) if args.resume => Destination::Resume { path, retry_failed: args.retry_failed },
        path => Destination::New(path),
    };
    let finished = campaign::run(&plan, out, &command, &interrupt, &display);
    display.clear();
    let finished = finished?;
    let refusals = finished.refusals.iter().filter(|_| !interrupt.is_raised());
    let words: String = refusals
        .map(|(check, saved)| {
            format!(
                "{}Saved in {}\n",
                terminal::check(check),
                text::plain(&saved.to_string_lossy())
            )
        })
        .collect();
    // If no server passed its check there is nothing to put in a table.
    if !words.is_empty()
        && !args.output.json
        && finished.results.cells.iter().all(|cell| cell.started_at.is_none())
    {
        print(&words)?;
    } else {
        words.lines().for_each(|line| display.notice(line));
        args.output.show(&finished.results, &finished.folder)?;
    }
    if let Some(file) = result_file {
        vllm_result::save(file, &finished.results)?;
    }
    Ok(if interrupt.is_raised() { Outcome::Interrupted } else { Outcome::of(&finished.results) })
}
