//! `inferload report`, and showing results, which `run` does too.

use super::{Outcome, print, print_json};
use crate::analysis::result::Results;
use crate::campaign::outputs;
use crate::plan::settings::GoalSettings;
use crate::report::summary::Summary;
use crate::report::{terminal, text, vllm};
use crate::store::Folder;
use anyhow::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// Folders that `inferload run` wrote. Several are joined, as parts of one sweep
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
    let (folders, runs): (Vec<_>, Vec<_>) =
        args.folders.iter().map(|path| Folder::open(path)).collect::<Result<_>>()?;
    let out = match (&args.out, &folders[..]) {
        (None, [only]) => only.clone(),
        (out, _) => Folder::for_results(out.as_deref())?,
    };
    let results = outputs::rebuild(&folders, &args.goals, &out)?;
    outputs::write(&out, &runs[0], &results)?;
    args.output.show(&results, &out)?;
    Ok(Outcome::Done)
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
