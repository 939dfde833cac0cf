//! `inferload schema`: prints a JSON Schema.

use super::output::{Exit, print_json};
use crate::{plan, report};
use anyhow::Result;

#[derive(clap::Args)]
pub struct Args {
    /// The kind of file to describe
    #[arg(value_name = "results|plan")]
    file: FileKind,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum FileKind {
    /// A run's results.json
    Results,
    /// A plan
    Plan,
}

pub fn execute(args: &Args) -> Result<Exit> {
    match args.file {
        FileKind::Results => print_json(&report::schema::of_results())?,
        FileKind::Plan => print_json(&plan::file::schema::of_plans())?,
    }
    Ok(Exit::Done)
}
