//! `inferload run`.

use super::plan::{DryRun, PlanArgs};
use super::progress::Display;
use super::report::OutputFlags;
use super::{Exit, print, print_json, vllm_result};
use crate::analysis::saved::analyse;
use crate::campaign::{self, Destination, Finished};
use crate::error::require;
use crate::export;
use crate::interrupt::Interrupt;
use crate::model::results::cell::CellResult;
use crate::plan::Plan;
use crate::plan::shard::{self, ShardSettings};
use crate::plan::vllm::Translation;
use crate::progress::Progress;
use crate::report::{terminal, text};
use crate::store::Folder;
use anyhow::Result;
use itertools::Itertools;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    #[command(flatten)]
    plan: PlanArgs,

    /// List the cells, their lengths and the server starts, and do nothing
    #[arg(long, help_heading = "Plans")]
    dry_run: bool,

    /// With --dry-run, tell the time from the results of this earlier run
    #[arg(long, value_name = "DIR", requires = "dry_run", help_heading = "Plans")]
    like: Option<PathBuf>,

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
    output: OutputFlags,
}

/// `vllm` is there if the flags were those of `vllm bench serve`.
pub fn execute(
    args: &Args,
    matches: &clap::ArgMatches,
    vllm: Option<&Translation>,
) -> Result<Exit> {
    require!(
        vllm.is_none() || !args.plan.is_file(),
        "the flags of vllm bench serve bring their own defaults, and do not go with a plan file; \
         use the flags that `inferload run --help` lists"
    );
    let mut plan = args.plan.plan(matches)?;
    args.shards.apply(&mut plan, &environment_variable)?;
    if args.dry_run {
        let earlier = args.like.as_deref().map(earlier_cells).transpose()?.unwrap_or_default();
        let listing = DryRun::new(&plan, &earlier);
        if args.output.json {
            print_json(&listing.json())?;
        } else {
            print(&listing.text())?;
        }
        return Ok(Exit::Done);
    }
    match &args.export {
        Some(path) => write_requests(&plan, path),
        None => measure(args, &plan, vllm),
    }
}

fn earlier_cells(path: &Path) -> Result<Vec<CellResult>> {
    let (folder, _) = Folder::open(path)?;
    let cells: Vec<CellResult> =
        folder.cells()?.iter().map(|cell| analyse(&folder, cell, None)).try_collect()?;
    require!(
        cells.iter().any(|cell| cell.figures.requests.ok > 0),
        "--like {}: no request of that run succeeded; name another",
        path.display()
    );
    Ok(cells)
}

fn environment_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn write_requests(plan: &Plan, path: &Path) -> Result<Exit> {
    let interrupt = Interrupt::on_signals()?;
    let display = Display::new();
    let flags = export::run(plan, path, &interrupt, &display);
    display.clear();
    if flags.is_err() && interrupt.is_raised() {
        display.notice("Interrupted; nothing was written.");
        return Ok(Exit::Interrupted);
    }
    print(&format!("Replay it with: inferload run --url URL {}\n", text::plain(&flags?)))?;
    Ok(Exit::Done)
}

fn measure(args: &Args, plan: &Plan, vllm: Option<&Translation>) -> Result<Exit> {
    let interrupt = Interrupt::on_signals()?;
    let display = Display::new();
    give_notices(plan, vllm, &display);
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
    let finished = campaign::run(plan, out, &command, &interrupt, &display);
    display.clear();
    let finished = finished?;
    let refusals = if interrupt.is_raised() { String::new() } else { refusals(&finished) };
    show(&finished, &refusals, &args.output, &display)?;
    if let Some(file) = result_file {
        vllm_result::save(file, &finished.results)?;
    }
    Ok(if interrupt.is_raised() { Exit::Interrupted } else { Exit::of(&finished.results) })
}

/// Says where the run will not do what the user may expect.
fn give_notices(plan: &Plan, vllm: Option<&Translation>, display: &Display) {
    if plan.shard.is_none()
        && let Some(rank) = shard::launched_as(&environment_variable)
        && rank.count > 1
    {
        display.notice(&format!(
            "This is rank {rank} of a launcher, and sends the whole load; \
             --shard auto would split it."
        ));
    }
    for notice in vllm.iter().flat_map(|line| &line.notices) {
        display.notice(notice);
    }
}

/// The checks that servers failed, as text.
fn refusals(finished: &Finished) -> String {
    let mut refusals = String::new();
    for (check, saved) in &finished.refusals {
        refusals += &terminal::check(check);
        refusals += &format!("Saved in {}\n", text::plain(&saved.to_string_lossy()));
    }
    refusals
}

fn show(
    finished: &Finished,
    refusals: &str,
    output: &OutputFlags,
    display: &Display,
) -> Result<()> {
    let nothing_started = finished.results.cells.iter().all(|cell| cell.started_at.is_none());
    // If no server passed its check there is nothing to put in a table.
    if nothing_started && !refusals.is_empty() && !output.json {
        return print(refusals);
    }
    for line in refusals.lines() {
        display.notice(line);
    }
    output.show(&finished.results, &finished.folder)
}
