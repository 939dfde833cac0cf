//! `inferload plans`: lists the shipped plans, or prints one.

use super::output::{Exit, print};
use crate::plan::shipped;
use anyhow::Result;
use clap::builder::PossibleValuesParser;

#[derive(clap::Args)]
pub struct Args {
    /// The plan to print [default: list all plans]
    #[arg(hide_possible_values = true)]
    #[arg(value_parser = PossibleValuesParser::new(shipped::ALL.iter().map(|plan| plan.name)))]
    name: Option<String>,
}

pub fn execute(args: &Args) -> Result<Exit> {
    match args.name.as_deref().and_then(shipped::find) {
        Some(plan) => print(plan.text)?,
        None => print(&list())?,
    }
    Ok(Exit::Done)
}

fn list() -> String {
    let width = shipped::ALL.iter().map(|plan| plan.name.len()).max().unwrap_or(0);
    let mut text = String::new();
    for plan in shipped::ALL {
        text += &format!("{:width$}  {}\n", plan.name, plan.summary());
    }
    text + "\nRun a plan:   inferload run NAME\nEdit a copy:  inferload plans NAME > plan.toml\n"
}
