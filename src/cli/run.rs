//! `inferload run`.

use super::measure::{measure, read_inputs};
use super::output::{Exit, print, print_json};
use super::plan::{DryRun, PlanArgs};
use super::progress::Display;
use super::report::OutputFlags;
use super::vllm_result;
use crate::analysis::saved::analyse;
use crate::campaign::Destination;
use crate::error::require;
use crate::interrupt::Interrupt;
use crate::model::folder::CellStatus;
use crate::model::goals::Goals;
use crate::model::results::cell::CellResult;
use crate::plan::shard::{self, ShardSettings};
use crate::plan::vllm::Translation;
use crate::plan::{Plan, Scenario};
use crate::progress::Progress;
use crate::report::text;
use crate::store::Folder;
use crate::{answers, export};
use anyhow::Result;
use itertools::Itertools;
use std::collections::HashSet;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
#[command(args_override_self = true)]
pub struct Args {
    #[command(flatten)]
    plan: PlanArgs,

    /// Check the input files, and list the cells and server starts. No request is sent
    #[arg(long, help_heading = "Plans")]
    dry_run: bool,

    /// With --dry-run, estimate the time from the results of this earlier run
    #[arg(long, value_name = "DIR", requires = "dry_run", help_heading = "Plans")]
    like: Option<PathBuf>,

    /// Run only each model's best configurations in this earlier run, by throughput per GPU within the SLO
    #[arg(long, value_name = "DIR", requires = "plan", help_heading = "Plans")]
    best_of: Option<PathBuf>,

    /// With --best-of, the number of configurations to run for each model
    #[arg(
        long,
        value_name = "N",
        default_value = "2",
        requires = "best_of",
        help_heading = "Plans"
    )]
    top: NonZeroUsize,

    /// Continue the run in --out. Finished cells are not repeated
    #[arg(long, requires = "out", help_heading = "Plans")]
    resume: bool,

    /// With --resume, try failed and skipped cells again
    #[arg(long, requires = "resume", help_heading = "Plans")]
    retry_failed: bool,

    #[command(flatten)]
    shards: ShardSettings,

    /// The folder for the records and results [default: a new folder under results/]
    #[arg(short, long, value_name = "DIR", help_heading = "Output")]
    out: Option<PathBuf>,

    /// Write the requests to this file, for a later replay, and do not send them
    #[arg(long, value_name = "FILE", help_heading = "Output", conflicts_with_all = ["out", "json"])]
    export: Option<PathBuf>,

    #[command(flatten)]
    output: OutputFlags,
}

/// `vllm` is None unless the flags were written for `vllm bench serve`.
pub fn execute(
    args: &Args,
    matches: &clap::ArgMatches,
    vllm: Option<&Translation>,
) -> Result<Exit> {
    require!(
        vllm.is_none() || !args.plan.has_plan(),
        "the flags of vllm bench serve have their own defaults, so they cannot be used with a \
         plan file; use the flags that `inferload run --help` lists"
    );
    let mut plan = args.plan.plan(matches)?;
    plan.title = args.output.title.clone().or(plan.title);
    if let Some(path) = &args.best_of {
        keep_the_best(&mut plan, path, args.top.get())?;
    }
    for scenario in plan.selected() {
        args.output.check_gate(&scenario.goals)?;
        require!(
            !args.output.require_slo || scenario.search.is_none(),
            "--require-slo: a search continues until a level fails the SLO; give the load that \
             must meet the SLO"
        );
    }
    args.shards.apply(&mut plan, &environment_variable)?;
    if args.dry_run {
        read_inputs(&plan)?;
        let earlier = args
            .like
            .as_deref()
            .map(|path| earlier_cells("--like", path, |_| ()))
            .transpose()?
            .unwrap_or_default();
        let listing = DryRun::new(&plan, &earlier);
        if args.output.json {
            print_json(&listing.json())?;
        } else {
            print(&listing.text())?;
        }
        return Ok(Exit::Done);
    }
    if let Some(path) = &args.export {
        return write_requests(&plan, path);
    }
    // Shards would overwrite each other's file, and each shard has only part of the figures.
    let result_file =
        vllm.and_then(|line| line.result_file.as_ref()).filter(|_| plan.shard.is_none());
    give_notices(&plan, vllm, &Display::new());
    if let Some(file) = result_file {
        vllm_result::check(file, args.out.as_deref())?;
    }
    let out = match args.out.as_deref() {
        Some(path) if args.resume => Destination::Resume { path, retry_failed: args.retry_failed },
        path => Destination::New(path),
    };
    measure(&plan, out, &args.output, result_file)
}

/// Refuses an unfinished run, because a configuration that it never measured may be the best.
fn require_finished(path: &Path, cells: &[CellResult]) -> Result<()> {
    let (_, run) = Folder::open(path)?;
    let ended = cells.iter().filter(|cell| cell.status != CellStatus::Interrupted);
    let ended: HashSet<&String> = ended.map(|cell| &cell.id).collect();
    let missing = run.cells.iter().filter(|planned| !ended.contains(&planned.id));
    // A search plans only its first cell.
    let interrupted = cells.iter().filter(|cell| !ended.contains(&cell.id));
    let unfinished =
        missing.map(|planned| &planned.cell).chain(interrupted.map(|cell| &cell.settings));
    let names = unfinished.map(|cell| cell.labels.values().join("-")).unique().join(", ");
    require!(
        names.is_empty(),
        "--best-of {}: that run has not measured all of {names}, which may be the best; finish it with --resume",
        path.display()
    );
    Ok(())
}

/// Keeps only the earlier run's best configurations. That run is judged by this plan's SLO, or by its own SLO
/// if this plan has none.
fn keep_the_best(plan: &mut Plan, path: &Path, top: usize) -> Result<()> {
    let slo = plan.selected().map(|scenario| &scenario.goals.slo).find(|slo| !slo.is_empty());
    let with_slo = |goals: &mut Goals| goals.slo = slo.unwrap_or(&goals.slo).clone();
    let cells = earlier_cells("--best-of", path, with_slo)?;
    require_finished(path, &cells)?;
    let ranking = answers::results(cells).ranking;
    let best = answers::ranking::best(&ranking, top);
    require!(
        !best.is_empty(),
        "--best-of {}: that run ranks no configurations; it needs a matrix, and a level that meets \
         any SLO. `inferload report` shows what it has",
        path.display()
    );
    let missing = plan.keep_only(&best);
    require!(
        plan.selected().next().is_some(),
        "--best-of {}: the plan has none of its best configurations, such as {}; give both plans \
         the same labels and matrix",
        path.display(),
        missing.first().map_or("the configurations that --only excludes", String::as_str)
    );
    let display = Display::new();
    display.notice(&format!(
        "Running the best of {}: {}.",
        path.display(),
        plan.selected().map(Scenario::name).join("; ")
    ));
    if !missing.is_empty() {
        display
            .notice(&format!("These configurations are not in the plan: {}.", missing.join("; ")));
    }
    Ok(())
}

/// The cells of the run that `flag` names. `change` is applied to their goals.
fn earlier_cells(flag: &str, path: &Path, change: impl Fn(&mut Goals)) -> Result<Vec<CellResult>> {
    let (folder, _) = Folder::open(path)?;
    let mut cells = Vec::new();
    for mut file in folder.cells()? {
        change(&mut file.goals);
        cells.push(analyse(&folder, &file, None)?);
    }
    require!(
        cells.iter().any(|cell| cell.figures.requests.ok > 0),
        "{flag} {}: no request of that run succeeded; choose another run",
        path.display()
    );
    Ok(cells)
}

fn environment_variable(name: &str) -> Option<String> {
    std::env::var(name).ok()
}

fn write_requests(plan: &Plan, path: &Path) -> Result<Exit> {
    let interrupt = Interrupt::on_signals()?;
    let display = Display::new();
    let flags = export::run(plan, path, &interrupt, &display);
    display.clear();
    if flags.is_err() && interrupt.is_raised() {
        display.notice("Interrupted; nothing was written.");
        return Ok(Exit::Interrupted);
    }
    print(&format!("Replay it with: inferload run --url URL {}\n", text::plain(&flags?)))?;
    Ok(Exit::Done)
}

/// Warns where the run will not do what the user may expect.
fn give_notices(plan: &Plan, vllm: Option<&Translation>, display: &Display) {
    if plan.shard.is_none()
        && let Some(rank) = shard::launched_as(&environment_variable)
        && rank.count > 1
    {
        display.notice(&format!(
            "This is rank {rank} of a launcher, but it sends the whole load. To split the load, \
             add --shard auto."
        ));
    }
    for notice in vllm.iter().flat_map(|line| &line.notices) {
        display.notice(notice);
    }
}
