//! `inferload compare`.

use super::{Outcome, print, print_json};
use crate::answers::compare::gate::Gate;
use crate::answers::compare::{self, Comparison, Measured};
use crate::error::require;
use crate::model::folder::{CellStatus, FORMAT};
use crate::model::numeral;
use crate::model::results::warning::{Code, Warning};
use crate::report::{comparison, html, markdown, terminal};
use crate::store::{Folder, merge};
use anyhow::{Result, ensure};
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The baseline's folder, then those to compare with it; or one folder, to compare a plan's arms
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,

    /// Exit with 1 if throughput, TTFT or TPOT is worse by more than this, such as 5%; with 3 if that cannot be told
    #[arg(long, value_name = "SHARE", value_parser = numeral::share)]
    threshold: Option<f64>,

    /// The folder for report.html [default: a new one under results/]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// Print Markdown
    #[arg(long, conflicts_with = "json")]
    markdown: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

fn open(path: &PathBuf) -> Result<Vec<Measured>> {
    let opened = merge::open_all(std::slice::from_ref(path))?;
    require!(
        opened[0].1.shard.is_none(),
        "{} holds shards, and not yet a whole run; merge them with `inferload report`",
        path.display()
    );
    compare::read(&opened[0].0)
}

/// What is to be compared, each with its name, and the baseline first.
fn runs(folders: &[PathBuf]) -> Result<Vec<(String, Vec<Measured>)>> {
    if let [only] = folders {
        let arms = compare::arms(open(only)?);
        require!(
            arms.len() > 1,
            "{} has one set-up; give a second folder, or the folder of a plan with several \
             scenarios or a matrix",
            only.display()
        );
        return Ok(arms);
    }
    let short = |path: &PathBuf| {
        path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
    };
    let clash = folders[1..].iter().any(|path| short(path) == short(&folders[0]));
    let name = |path: &PathBuf| if clash { path.display().to_string() } else { short(path) };
    folders.iter().map(|path| Ok((name(path), open(path)?))).collect()
}

pub fn execute(args: &Args) -> Result<Outcome> {
    let mut runs = runs(&args.folders)?;
    // A plan goes on past an arm that fails, and so does the comparison of its arms.
    let has_failed = |(_, cells): &mut (String, Vec<Measured>)| {
        args.folders.len() == 1
            && cells.iter().all(|measured| measured.cell.status != CellStatus::Ok)
    };
    let failed: Vec<String> = runs.extract_if(.., has_failed).map(|(name, _)| name).collect();
    let left_out = format!(
        "these arms have no successful cell, and are left out: {}; `inferload report` says why",
        failed.join(", ")
    );
    ensure!(runs.len() > 1, "{left_out}");
    let (names, runs): (Vec<_>, Vec<_>) = runs.into_iter().unzip();
    let mut comparisons: Vec<_> = names
        .iter()
        .zip(&runs)
        .skip(1)
        .map(|(name, run)| Comparison::new([&names[0], name], &runs[0], run))
        .collect();
    let mut summaries = Vec::new();
    let mut gates = Vec::new();
    for comparison in &mut comparisons {
        let gate = args.threshold.map(|allowed| Gate::new(comparison, allowed));
        require!(
            !comparison.cells.is_empty() || (gate.is_some() && !comparison.unmatched.is_empty()),
            "{} and {} have no successful cell at the same load; run both with the same \
             --concurrency or --rate",
            comparison.baseline,
            comparison.other
        );
        summaries.push(comparison::summary(comparison, gate.as_ref()));
        if let Some(gate) = gate.as_ref().filter(|gate| gate.passes().is_none()) {
            let message = comparison::gate_sentence(gate);
            comparison.warnings.push(Warning { code: Code::Inconclusive, message });
        }
        gates.extend(gate);
    }
    let regressions: Vec<&String> = gates.iter().flat_map(|gate| &gate.regressions).collect();
    let (outcome, passed) = if !regressions.is_empty() {
        (Outcome::Failed, Some(false))
    } else if gates.iter().any(|gate| gate.passes().is_none()) {
        (Outcome::Inconclusive, None)
    } else {
        (Outcome::Done, args.threshold.map(|_| true))
    };
    let out = Folder::for_results(args.out.as_deref())?;
    out.write("report.html", html::comparison(&comparisons, &summaries).as_bytes())?;
    if args.json {
        print_json(&serde_json::json!({
            "format": FORMAT,
            "comparisons": comparisons,
            "regressions": regressions,
            "passed": passed,
            "repeats_needed": gates.iter().filter_map(|gate| gate.repeats_needed).max(),
        }))?;
    } else {
        print(
            &summaries
                .iter()
                .map(if args.markdown { markdown::summary } else { terminal::summary })
                .collect::<Vec<_>>()
                .join("\n"),
        )?;
    }
    if !args.json && !args.markdown {
        print(&format!(
            "Report: {}\n",
            crate::report::text::plain(&out.path.join("report.html").to_string_lossy())
        ))?;
    }
    ensure!(failed.is_empty(), "{left_out}");
    Ok(outcome)
}
