//! `inferload compare`.

use super::{Exit, print, print_json, report_line};
use crate::answers::compare::gate::Gate;
use crate::answers::compare::{self, Comparison, Measured};
use crate::error::require;
use crate::model::folder::{CellStatus, FORMAT};
use crate::model::numeral;
use crate::model::results::warning::{Code, Warning};
use crate::report::summary::Summary;
use crate::report::{comparison, html, markdown, terminal};
use crate::store::{Folder, merge};
use anyhow::{Result, ensure};
use itertools::Itertools;
use serde_json::json;
use std::path::{Path, PathBuf};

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

/// One of the things compared: a run, or an arm of one.
struct Contender {
    name: String,
    cells: Vec<Measured>,
}

/// How each of the others did against the baseline.
#[derive(Default)]
struct Findings {
    comparisons: Vec<Comparison>,
    summaries: Vec<Summary>,
    /// Empty without `--threshold`.
    gates: Vec<Gate>,
}

pub fn execute(args: &Args) -> Result<Exit> {
    let mut contenders;
    let mut failed = Vec::new();
    if let [only] = &args.folders[..] {
        contenders = arms(only)?;
        // A plan goes on past an arm that fails, and so does the comparison of its arms.
        failed.extend(contenders.extract_if(.., |arm| arm.has_failed()));
    } else {
        contenders = runs(&args.folders)?;
    }
    let left_out = format!(
        "these arms have no successful cell, and are left out: {}; `inferload report` says why",
        failed.iter().map(|arm| &arm.name).join(", ")
    );
    ensure!(contenders.len() > 1, "{left_out}");

    let mut findings = Findings::default();
    for other in &contenders[1..] {
        findings.add(&contenders[0], other, args.threshold)?;
    }
    let out = Folder::for_results(args.out.as_deref())?;
    let page = html::comparison(&findings.comparisons, &findings.summaries);
    out.write("report.html", page.as_bytes())?;
    if args.json {
        print_json(&findings.json())?;
    } else if args.markdown {
        print(&findings.summaries.iter().map(markdown::summary).join("\n"))?;
    } else {
        print(&findings.summaries.iter().map(terminal::summary).join("\n"))?;
        print(&report_line(&out))?;
    }
    ensure!(failed.is_empty(), "{left_out}");
    Ok(findings.exit())
}

/// The arms of one plan's run, with the baseline first.
fn arms(folder: &Path) -> Result<Vec<Contender>> {
    let arms = compare::arms(open(folder)?);
    require!(
        arms.len() > 1,
        "{} has one set-up; give a second folder, or the folder of a plan with several scenarios \
         or a matrix",
        folder.display()
    );
    Ok(arms.into_iter().map(|(name, cells)| Contender { name, cells }).collect())
}

/// Each goes by its folder's name, or by its path if two folders have one name.
fn runs(folders: &[PathBuf]) -> Result<Vec<Contender>> {
    let names_clash = !folders.iter().map(|path| folder_name(path)).all_unique();
    let mut runs = Vec::new();
    for path in folders {
        let name = if names_clash { path.display().to_string() } else { folder_name(path) };
        runs.push(Contender { name, cells: open(path)? });
    }
    Ok(runs)
}

fn folder_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

fn open(path: &Path) -> Result<Vec<Measured>> {
    let opened = merge::open_all(&[path.to_owned()])?;
    let (folder, run) = &opened[0];
    require!(
        run.shard.is_none(),
        "{} holds shards, and not yet a whole run; merge them with `inferload report`",
        path.display()
    );
    compare::read(folder)
}

impl Contender {
    fn has_failed(&self) -> bool {
        self.cells.iter().all(|measured| measured.cell.status != CellStatus::Ok)
    }
}

impl Findings {
    fn add(
        &mut self,
        baseline: &Contender,
        other: &Contender,
        threshold: Option<f64>,
    ) -> Result<()> {
        let mut comparison =
            Comparison::new([&baseline.name, &other.name], &baseline.cells, &other.cells);
        let gate = threshold.map(|allowed| Gate::new(&comparison, allowed));
        // To a gate, a cell that has no match is a finding in itself.
        let gate_has_findings = gate.is_some() && !comparison.unmatched.is_empty();
        require!(
            !comparison.cells.is_empty() || gate_has_findings,
            "{} and {} have no successful cell at the same load; run both with the same \
             --concurrency or --rate",
            comparison.baseline,
            comparison.other
        );
        self.summaries.push(comparison::summary(&comparison, gate.as_ref()));
        if let Some(gate) = gate {
            if gate.passes().is_none() {
                let message = comparison::gate_sentence(&gate);
                comparison.warnings.push(Warning { code: Code::Inconclusive, message });
            }
            self.gates.push(gate);
        }
        self.comparisons.push(comparison);
        Ok(())
    }

    fn regressions(&self) -> Vec<&String> {
        self.gates.iter().flat_map(|gate| &gate.regressions).collect()
    }

    fn exit(&self) -> Exit {
        if !self.regressions().is_empty() {
            Exit::Failed
        } else if self.gates.iter().any(|gate| gate.passes().is_none()) {
            Exit::Inconclusive
        } else {
            Exit::Done
        }
    }

    fn json(&self) -> serde_json::Value {
        let passed = match self.exit() {
            Exit::Failed => Some(false),
            Exit::Done if !self.gates.is_empty() => Some(true),
            _ => None,
        };
        json!({
            "format": FORMAT,
            "comparisons": self.comparisons,
            "regressions": self.regressions(),
            "passed": passed,
            "repeats_needed": self.gates.iter().filter_map(|gate| gate.repeats_needed).max(),
        })
    }
}
