//! `inferload report`, and showing results, which `run` does too.

use super::{Outcome, print, print_json};
use crate::analysis::result::Results;
use crate::campaign::merge::{self, Shards};
use crate::campaign::outputs;
use crate::plan::settings::GoalSettings;
use crate::report::summary::Summary;
use crate::report::{terminal, text, vllm};
use crate::store::Folder;
use crate::store::format::RunFile;
use anyhow::{Result, anyhow};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// Folders that `inferload run` wrote. Several are joined, as parts of one sweep or shards of one run
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,

    /// Write the results here [default: the run's folder; for several, a new one under results/]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,

    #[command(flatten)]
    goals: GoalSettings,

    #[command(flatten)]
    output: Output,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct Output {
    /// Print results.json instead of the table
    #[arg(long)]
    pub json: bool,

    /// Also save each cell as vLLM's result JSON, in cells/ID/vllm.json
    #[arg(long, alias = "save-result")]
    vllm_json: bool,
}

pub fn execute(args: &Args) -> Result<Outcome> {
    let opened = merge::open_all(&args.folders)?;
    if opened.iter().any(|(_, run)| run.shard.is_some()) {
        return merge_shards(args, &Shards::new(opened)?);
    }
    let (folders, runs): (Vec<_>, Vec<_>) = opened.into_iter().unzip();
    let out = match (&args.out, &folders[..]) {
        (None, [only]) => only.clone(),
        (out, _) => Folder::for_results(out.as_deref())?,
    };
    args.rebuild(&folders, &runs[0], &out).map(|_| Outcome::Done)
}

/// This is where a sharded run ends, so like `run` it tells of a failed cell by its exit code.
fn merge_shards(args: &Args, shards: &Shards) -> Result<Outcome> {
    let (out, holds_shards) = match (&args.out, &args.folders[..]) {
        (None, [common]) if !common.join("run.json").exists() => {
            (Folder { path: common.clone() }, true)
        }
        (out, _) => (Folder::create(out.as_deref())?, false),
    };
    let (run, unfinished) = (shards.merge_into(&out)?, shards.unfinished());
    // Until it has this file, the shards' common folder is merged afresh each time.
    if unfinished.is_none() || !holds_shards {
        out.write_json("run.json", &run)?;
    }
    let results = args.rebuild(std::slice::from_ref(&out), &run, &out)?;
    match unfinished {
        Some(shard) => Err(anyhow!(
            "{} has not measured all its cells, so only those that every shard finished have \
             figures; if it is still running, merge again when it has ended",
            shard.display()
        )),
        None => Ok(Outcome::of(&results)),
    }
}

impl Args {
    fn rebuild(&self, folders: &[Folder], run: &RunFile, out: &Folder) -> Result<Results> {
        let results = outputs::rebuild(folders, &self.goals, out)?;
        outputs::write(out, run, &results)?;
        self.output.show(&results, out).map(|()| results)
    }
}

impl Output {
    pub fn show(&self, results: &Results, folder: &Folder) -> Result<()> {
        for cell in results.cells.iter().filter(|cell| self.vllm_json && cell.started_at.is_some())
        {
            folder.write_json(format!("cells/{}/vllm.json", cell.id), &vllm::result(cell))?;
        }
        if self.json {
            return print_json(results);
        }
        if let Some(shard) = results.cells.first().and_then(|cell| cell.shard) {
            return print(&terminal::shard(
                shard,
                results,
                folder.path.parent().unwrap_or(&folder.path),
            ));
        }
        let summary = if results.cells.is_empty() {
            "No cell was measured.\n".to_owned()
        } else {
            terminal::summary(&Summary::new(results))
        };
        print(&format!(
            "{summary}Report: {}\n",
            text::plain(&folder.path.join("report.html").to_string_lossy())
        ))
    }
}
