//! `inferload compare`.

use super::output::{Exit, print, print_json, report_line};
use crate::answers::compare::lineup::Lineup;
use crate::answers::compare::speculation::Studies;
use crate::answers::compare::threshold::Threshold;
use crate::answers::compare::{self, Contender, Origin};
use crate::error::{require, usage};
use crate::model::folder::FORMAT;
use crate::model::results::warning::Code;
use crate::report::wording::gate;
use crate::report::{comparison, html, markdown, terminal};
use crate::store::{Folder, merge};
use anyhow::{Result, ensure};
use itertools::Itertools;
use serde_json::json;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The baseline's folder, then the folders to compare with it. With one folder, the set-ups of its plan are compared
    #[arg(value_name = "DIR", required = true)]
    folders: Vec<PathBuf>,

    /// The baseline, by its name or a label such as precision=BF16 [default: the first]
    #[arg(long, value_name = "NAME")]
    baseline: Option<String>,

    /// Exit with 1 if throughput, TTFT or TPOT is worse by more than this, such as 5% or 5%,ttft=20%. Exit with 3 if that is inconclusive
    #[arg(long, value_name = "SHARE[,FIGURE=SHARE…]")]
    threshold: Option<Threshold>,

    /// The folder for report.html [default: a new folder under results/]
    #[arg(short, long, value_name = "DIR")]
    out: Option<PathBuf>,

    /// The title of the report
    #[arg(long, value_name = "TEXT")]
    title: Option<String>,
    /// Print Markdown for an article: the hardware, one table and a few sentences
    #[arg(long, conflicts_with = "json")]
    markdown: bool,

    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn execute(args: &Args) -> Result<Exit> {
    let mut contenders = match &args.folders[..] {
        [only] => arms(only)?,
        several => runs(several)?,
    };
    if let Some(name) = &args.baseline {
        let index = find_baseline(name, &contenders)?;
        contenders[..=index].rotate_right(1);
    }
    // A plan continues after an arm fails, and so does the comparison of its arms.
    let failed: Vec<Contender> =
        contenders.extract_if(.., |arm| arm.origin.is_a_plan && arm.has_failed()).collect();
    let left_out = format!(
        "these set-ups have no successful cell, so they are not compared: {}; run `inferload \
         report` to see why",
        failed.iter().map(|arm| &arm.name).join(", ")
    );
    ensure!(contenders.len() > 1, "{left_out}");

    let mut lineup = Lineup::new(&contenders, args.threshold.as_ref());
    lineup.left_out = failed.iter().map(|arm| arm.name.clone()).collect();
    // One failed night must not hide the other nights.
    if lineup.history.is_none() {
        require_matches(&lineup, &contenders)?;
    }
    let out = Folder::for_results(args.out.as_deref())?;
    let summary = comparison::summary(&lineup);
    let title = args.title.as_deref().unwrap_or(&summary.heading);
    out.write("report.html", html::comparison(&lineup, &summary, title)?.as_bytes())?;
    if args.json {
        print_json(&json(&lineup))?;
    } else if args.markdown {
        print(&markdown::article(title, &comparison::what_was_tested(&lineup), &summary))?;
    } else {
        print(&(terminal::summary(&summary) + &report_line(&out)))?;
    }
    ensure!(failed.is_empty(), "{left_out}");
    Ok(exit(&lineup))
}

/// The arms of one plan's run.
fn arms(folder: &Path) -> Result<Vec<Contender>> {
    let arms = open(folder, String::new())?.into_arms();
    require!(
        arms.len() > 1,
        "{} has only one set-up; give a second folder, or the folder of a plan with several \
         scenarios or a matrix",
        folder.display()
    );
    Ok(arms)
}

/// Opens each run. Runs are named after their folders, or after their paths if two folders have the same
/// name.
fn runs(folders: &[PathBuf]) -> Result<Vec<Contender>> {
    let names_clash = !folders.iter().map(|path| folder_name(path)).all_unique();
    let name =
        |path: &Path| if names_clash { path.display().to_string() } else { folder_name(path) };
    folders.iter().map(|path| open(path, name(path))).collect()
}

fn folder_name(path: &Path) -> String {
    path.file_name().unwrap_or(path.as_os_str()).to_string_lossy().into_owned()
}

fn open(path: &Path, name: String) -> Result<Contender> {
    let opened = merge::open_all(&[path.to_owned()])?;
    let (folder, run) = &opened[0];
    require!(
        run.shard.is_none(),
        "{} holds shards that are not merged yet; merge them with `inferload report`",
        path.display()
    );
    let origin = Origin {
        folder: path.to_owned(),
        command: run.command.clone(),
        hardware: run.hardware(),
        is_a_plan: false,
    };
    Ok(Contender { name, cells: compare::read(folder)?, origin })
}

/// The index of the contender that `name` selects. A matching name takes priority over a matching label.
fn find_baseline(name: &str, contenders: &[Contender]) -> Result<usize> {
    let by_name = contenders.iter().position(|contender| contender.is_named(name));
    let indices = match by_name {
        Some(index) => vec![index],
        None => contenders.iter().positions(|contender| contender.has_label(name)).collect(),
    };
    let names = |indices: &[usize]| indices.iter().map(|&index| &contenders[index].name).join(", ");
    match indices[..] {
        [] => Err(usage!(
            "--baseline {name}: nothing has that name or label; choose from {}",
            contenders.iter().map(|contender| &contender.name).join(", ")
        )),
        [index] if contenders[index].has_failed() => Err(usage!(
            "--baseline {name} has no successful cell; run `inferload report` to see why"
        )),
        [index] => Ok(index),
        _ => Err(usage!(
            "--baseline {name} matches several set-ups; choose from {}",
            names(&indices)
        )),
    }
}

fn require_matches(lineup: &Lineup, contenders: &[Contender]) -> Result<()> {
    for (comparison, other) in lineup.comparisons.iter().zip(&contenders[1..]) {
        // For a gate, a cell without a match is itself a finding.
        let gate_has_findings = !lineup.gates.is_empty() && !comparison.unmatched.is_empty();
        let has_corrupt_levels = comparison.failed.iter().any(|level| level.corrupt_output);
        if !comparison.cells.is_empty()
            || gate_has_findings
            || has_corrupt_levels
            || comparison.outputs.replies > 0
        {
            continue;
        }
        let remedy = match [&contenders[0], other]
            .into_iter()
            .find(|contender| contender.has_failed())
        {
            Some(failed) => {
                format!("{} has no successful cell; run `inferload report` to see why", failed.name)
            }
            None => "run both with the same --concurrency or --rate, and the same kind of --api"
                .to_owned(),
        };
        return Err(usage!(
            "{} and {} have no successful cell at the same load; {remedy}",
            comparison.baseline,
            comparison.other
        ));
    }
    Ok(())
}

fn exit(lineup: &Lineup) -> Exit {
    if !lineup.regressions().is_empty() {
        Exit::Failed
    } else if lineup.gates.iter().any(|gate| gate.passes().is_none()) {
        Exit::Inconclusive
    } else {
        Exit::Done
    }
}

fn json(lineup: &Lineup) -> serde_json::Value {
    let passed = match exit(lineup) {
        Exit::Failed => Some(false),
        Exit::Done if !lineup.gates.is_empty() => Some(true),
        _ => None,
    };
    let mut comparisons = json!(lineup.comparisons);
    for (index, gate) in lineup.gates.iter().enumerate().filter(|(_, gate)| gate.passes().is_none())
    {
        if let Some(warnings) = comparisons[index]["warnings"].as_array_mut() {
            warnings.push(json!({ "code": Code::Inconclusive, "message": gate::message(gate) }));
        }
    }
    let Studies { arms, draft_advice, draft_settings, no_draft_advice } = &lineup.speculation;
    json!({
        "format": FORMAT,
        "comparisons": comparisons,
        "regressions": lineup.regressions(),
        "passed": passed,
        "repeats_needed": lineup.gates.iter().filter_map(|gate| gate.repeats_needed).max(),
        "speculation": arms,
        "draft_advice": draft_advice,
        "draft_settings": draft_settings,
        "no_draft_advice": no_draft_advice,
    })
}
