//! `inferload run`.

use super::progress::Display;
use super::{Outcome, print, print_json, report};
use crate::campaign::{self, Progress};
use crate::interrupt::Interrupt;
use crate::plan::Plan;
use crate::plan::settings::Settings;
use crate::report::{terminal, text};
use crate::store::format::CellStatus;
use anyhow::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    #[command(flatten)]
    settings: Settings,

    /// The folder for the records and results [default: a new one under results/]
    #[arg(short, long, value_name = "DIR", help_heading = "Output")]
    out: Option<PathBuf>,

    /// Write the requests to this file, to be replayed, instead of sending them
    #[arg(long, value_name = "FILE", help_heading = "Output", conflicts_with_all = ["out", "json"])]
    export: Option<PathBuf>,

    /// Print results.json instead of the table
    #[arg(long, help_heading = "Output")]
    json: bool,
}

pub fn execute(args: &Args) -> Result<Outcome> {
    let plan = Plan::new(&args.settings)?;
    let (interrupt, mut display) = (Interrupt::on_signals()?, Display::new());
    if let Some(path) = &args.export {
        let flags = campaign::export::run(&plan, path, &interrupt, &mut display);
        display.clear();
        print(&format!("Replay it with: inferload run --url URL {}\n", text::plain(&flags?)))?;
        return Ok(Outcome::Done);
    }
    let command: Vec<String> =
        std::env::args_os().map(|word| word.to_string_lossy().into()).collect();
    let finished = campaign::run(&plan, args.out.as_deref(), &command, &interrupt, &mut display);
    display.clear();
    let finished = finished?;
    match &finished.refusal {
        Some(check) => {
            let saved = finished.folder.path.join("servers/1/check.json");
            let words = format!(
                "{}Saved in {}\n",
                terminal::check(check),
                text::plain(&saved.to_string_lossy())
            );
            if args.json {
                words.lines().for_each(|line| display.notice(line));
                print_json(&finished.results)?;
            } else {
                print(&words)?;
            }
        }
        None => report::show(&finished.results, &finished.folder, args.json)?,
    }
    let statuses = || finished.results.cells.iter().map(|cell| cell.status);
    Ok(if interrupt.is_raised() {
        Outcome::Interrupted
    } else if statuses().any(|status| status == CellStatus::Failed)
        || !statuses().any(|status| status == CellStatus::Ok)
    {
        Outcome::Failed
    } else {
        Outcome::Done
    })
}
