//! `inferload report`, and showing results, which `run` does too.

use super::{Outcome, print, print_json};
use crate::answers;
use crate::model::folder::RunFile;
use crate::model::results::Results;
use crate::plan::settings::GoalSettings;
use crate::report::summary::Summary;
use crate::report::{files, terminal, text, vllm};
use crate::store::merge::{self, Shards};
use crate::store::{Folder, shards_in};
use anyhow::{Result, ensure};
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
    output: OutputFlags,
}

#[derive(clap::Args)]
#[command(next_help_heading = "Output")]
pub struct OutputFlags {
    /// Print results.json instead of the table
    #[arg(long)]
    pub json: bool,

    /// Also save each cell as vLLM's result JSON, in cells/ID/vllm.json
    #[arg(long, alias = "save-result")]
    vllm_json: bool,
}

pub fn execute(args: &Args) -> Result<Outcome> {
    let mut opened = merge::open_all(&args.folders)?;
    // Its shards may have got further since.
    if let [(folder, RunFile { is_partial: true, .. })] = &opened[..]
        && let shards @ [_, ..] = &shards_in(&folder.path)[..]
    {
        opened = merge::open_all(shards)?;
    }
    let only = args.folders.first().filter(|_| args.folders.len() == 1);
    let (folders, run, out) = if opened.iter().any(|(_, run)| run.shard.is_some()) {
        let shards = Shards::new(opened)?;
        let common = only.filter(|path| !shards_in(path).is_empty());
        let out = shards.destination(args.out.as_ref().or(common).map(PathBuf::as_path))?;
        (vec![out.clone()], shards.merge_into(&out)?, out)
    } else {
        let (folders, mut runs): (Vec<_>, Vec<_>) = opened.into_iter().unzip();
        let out = match (&args.out, only) {
            (None, Some(_)) => folders[0].clone(),
            (out, _) => Folder::for_results(out.as_deref())?,
        };
        (folders, runs.swap_remove(0), out)
    };
    let results = answers::of_folders(&folders, |saved| args.goals.over(saved), &out)?;
    files::write(&out, &run, &results)?;
    args.output.show(&results, &out)?;
    if folders.len() > 1 || run.shard_hosts.is_empty() {
        return Ok(Outcome::Done);
    }
    // This is where a sharded run ends, so like `run` it tells of a failed cell by its exit code.
    ensure!(
        !run.is_partial,
        "a shard has not measured all its cells, so only those that every shard finished have \
         figures; if it is still running or being copied, merge again afterwards"
    );
    Ok(Outcome::of(&results))
}

impl OutputFlags {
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
