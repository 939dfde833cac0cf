//! `inferload run`.

use super::progress::Display;
use super::{Outcome, print, report};
use crate::campaign::{self, Destination, Progress};
use crate::interrupt::Interrupt;

use crate::report::{terminal, text};
use crate::store::format::CellStatus;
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

    /// The folder for the records and results [default: a new one under results/]
    #[arg(short, long, value_name = "DIR", help_heading = "Output")]
    out: Option<PathBuf>,

    /// Write the requests to this file, to be replayed, instead of sending them
    #[arg(long, value_name = "FILE", help_heading = "Output", conflicts_with_all = ["out", "json"])]
    export: Option<PathBuf>,

    #[command(flatten)]
    output: report::Output,
}

pub fn execute(args: &Args, matches: &clap::ArgMatches) -> Result<Outcome> {
    let plan = args.plan.plan(matches)?;
    if args.dry_run {
        return super::plan::dry_run(&plan, args.output.json).map(|()| Outcome::Done);
    }
    let (interrupt, display) = (Interrupt::on_signals()?, Display::new());
    if let Some(path) = &args.export {
        let flags = campaign::export::run(&plan, path, &interrupt, &display);
        display.clear();
        print(&format!("Replay it with: inferload run --url URL {}\n", text::plain(&flags?)))?;
        return Ok(Outcome::Done);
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
    let statuses = || finished.results.cells.iter().map(|cell| cell.status);
    Ok(if interrupt.is_raised() {
        Outcome::Interrupted
    } else if statuses().any(CellStatus::is_failure)
        || !statuses().any(|status| status == CellStatus::Ok)
    {
        Outcome::Failed
    } else {
        Outcome::Done
    })
}
