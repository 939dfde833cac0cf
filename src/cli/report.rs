//! `inferload report`.

use super::{Outcome, print, print_json};
use crate::analysis::result::Results;
use crate::campaign::outputs;
use crate::report::summary::Summary;
use crate::report::{terminal, text};
use crate::store::Folder;
use anyhow::Result;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// A folder that `inferload run` wrote
    #[arg(value_name = "DIR")]
    folder: PathBuf,

    /// Write the results here, and leave the run's folder as it is
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Print results.json instead of the table
    #[arg(long)]
    json: bool,
}

pub fn execute(args: &Args) -> Result<Outcome> {
    let (folder, _) = Folder::open(&args.folder)?;
    let out = args.out.as_deref().map_or(Ok(folder.clone()), |path| Folder::create(Some(path)))?;
    let results = outputs::rebuild(&folder, Some(&out))?;
    outputs::write(&out, &results)?;
    show(&results, &out, args.json)?;
    Ok(Outcome::Done)
}

pub fn show(results: &Results, folder: &Folder, json: bool) -> Result<()> {
    if json {
        return print_json(results);
    }
    let summary = if results.cells.is_empty() {
        "No cell was measured.\n".to_owned()
    } else {
        terminal::summary(&Summary::new(results))
    };
    print(&format!(
        "{summary}Results: {}\n",
        text::plain(&folder.path.join("results.json").to_string_lossy())
    ))
}
