//! Making the plan of `inferload run`, and `--dry-run`.

use crate::answers::forecast::{Extent, Forecast};
use crate::error::{require, usage};
use crate::input::file::File;
use crate::model::cell::Cell;
use crate::model::folder::Planned;
use crate::model::results::cell::CellResult;
use crate::model::text::{counted, rough_time};
use crate::plan::file::flags::Flags;
use crate::plan::file::{self, Arm};
use crate::plan::server_command::ServerCommand;
use crate::plan::settings::Settings;
use crate::plan::target::Location;
use crate::plan::{Plan, Scenario, shipped, units};
use crate::report::text::{paragraph, plain};
use crate::secret::{self, Secrets, names_a_secret};
use anyhow::Result;
use serde_json::{Value, json};
use std::io::Read;
use std::path::{Path, PathBuf};

/// A plan is read whole, so a file of more bytes than this is refused.
const LARGEST_PLAN: u64 = 1 << 20;

/// Ctrl-Z, with which some Windows tools end a text file.
const END_OF_FILE_MARK: char = '\x1a';

#[derive(clap::Args)]
pub struct PlanArgs {
    /// A plan file, or a name from `inferload plans`. A plan's keys have the names of these flags. A flag overrides the plan
    #[arg(value_name = "PLAN")]
    plan: Option<PathBuf>,

    #[command(flatten)]
    settings: Settings,

    /// Set one of the plan's variables; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = units::pair, requires = "plan", help_heading = "Plans")]
    var: Vec<(String, String)>,

    /// Run only the scenarios with this name, or with this label, such as precision=FP8
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        requires = "plan",
        help_heading = "Plans"
    )]
    only: Vec<String>,

    /// The command that starts the server. inferload runs it without a shell, and stops the server at the end
    #[arg(last = true, value_name = "COMMAND")]
    command: Vec<String>,
}

impl PlanArgs {
    pub fn has_plan(&self) -> bool {
        self.plan.is_some()
    }

    /// None if no command follows `--`.
    pub fn server_command(&self) -> Result<Option<ServerCommand>> {
        (!self.command.is_empty()).then(|| ServerCommand::new(&self.command)).transpose()
    }

    pub fn plan(&self, matches: &clap::ArgMatches) -> Result<Plan> {
        self.plan_of(self.arms(matches)?)
    }

    pub fn arms(&self, matches: &clap::ArgMatches) -> Result<Vec<Arm>> {
        self.check_typed_length()?;
        let mut arms = match &self.plan {
            Some(path) => file::arms(path, &text_of(path)?, &Flags::typed(matches), &self.var)?,
            None => vec![Arm::new(self.settings.clone())],
        };
        if let Some(command) = self.server_command()? {
            arms.iter_mut().try_for_each(|arm| command.add_to(arm))?;
        }
        Ok(arms)
    }

    pub fn plan_of(&self, arms: Vec<Arm>) -> Result<Plan> {
        let mut plan = Plan::new(arms, &self.only)?;
        for (name, value) in &self.var {
            if names_a_secret(name) {
                plan.secrets.add(value);
            }
        }
        Ok(plan)
    }

    /// Refuses `--min-requests` together with an exact length on the command line. A length on the command
    /// line may still replace a plan's `min-requests`.
    fn check_typed_length(&self) -> Result<()> {
        let load = &self.settings.load;
        let is_exact =
            (load.requests.is_some() || load.duration.is_some()) && load.within.is_none();
        require!(
            !(is_exact && load.min_requests.is_some()),
            "--min-requests cannot be used with an exact length; remove --requests and \
             --duration, or add --within to make them upper limits"
        );
        Ok(())
    }
}

/// The text of the plan file at `path`. If there is no such file, `path` may be the name of a shipped plan.
fn text_of(path: &Path) -> Result<String> {
    let with_extension = path.with_added_extension("toml");
    // A folder does not hide a shipped plan, because a run's output folder often has the name of its plan.
    let is_a_file = !path.is_dir() && path.symlink_metadata().is_ok();
    if let Some(plan) = path.to_str().and_then(shipped::find).filter(|_| !is_a_file) {
        require!(
            !with_extension.is_file() || read(&with_extension)? == plan.text,
            "{0} is a shipped plan, but {0}.toml in this folder differs from it; give {0}.toml to use the \
             file, or rename the file to use the shipped plan",
            plan.name
        );
        return Ok(plan.text.to_owned());
    }
    if matches!(path.try_exists(), Ok(false)) {
        let remedy = match path.file_stem().and_then(|stem| shipped::find(stem.to_str()?)) {
            _ if with_extension.is_file() => format!("give {}", with_extension.display()),
            Some(plan) => format!("write only `{}` to use the shipped plan", plan.name),
            None => "run `inferload plans` for the names of the shipped plans".to_owned(),
        };
        return Err(usage!(
            "the plan {} does not exist; check the path, or {remedy}",
            path.display()
        ));
    }
    read(path)
}

/// Reads a plan's text, and converts all line endings to `\n`.
fn read(path: &Path) -> Result<String> {
    let file = File::new("the plan", path.to_owned(), None, &mut Vec::new())?;
    let mut text = String::new();
    let mut start = file.open()?.take(LARGEST_PLAN + 1);
    start.read_to_string(&mut text).map_err(|error| file.error(error))?;
    require!(
        text.len() as u64 <= LARGEST_PLAN,
        "the plan {} is over 1 MiB; use a matrix",
        path.display()
    );
    Ok(text.trim_end_matches(END_OF_FILE_MARK).replace("\r\n", "\n").replace('\r', "\n"))
}

/// What `--dry-run` shows: the cells and the server starts, in order.
#[derive(Default)]
pub struct DryRun {
    /// The total duration. If several servers are measured at the same time, this and `seconds` count only
    /// the first server.
    extent: Extent,
    seconds: Option<f64>,
    /// Whether the totals leave out a search, or a cell whose length a file decides.
    is_partial: bool,
    estimates: Vec<Value>,
    text: String,
    cells: Vec<Planned>,
    servers: Vec<Value>,
}

impl DryRun {
    /// `earlier` are the cells of an earlier run, from which the times are estimated.
    pub fn new(plan: &Plan, earlier: &[CellResult]) -> Self {
        let forecast = Forecast::new(earlier);
        let mut listing = Self::default();
        for scenario in plan.selected() {
            for (number, target) in scenario.targets.iter().enumerate() {
                let cells = scenario.cells_for(target);
                listing.add_server(&target.location, &cells, &plan.secrets);
                for cell in cells {
                    let extent =
                        Extent::of(&cell, &scenario.goals).filter(|_| scenario.search.is_none());
                    let depth = scenario.output_check_of(&cell);
                    let check = depth
                        .map(|depth| Extent::of_output_check(&cell, depth))
                        .unwrap_or_default();
                    let seconds = extent.and_then(|_| forecast.seconds(&cell, &scenario.goals));
                    let seconds =
                        seconds.map(|seconds| seconds + forecast.check_seconds(&cell, depth));
                    let extent = extent.map(|extent| extent.plus(check));
                    if number == 0 {
                        listing.add_to_totals(extent, seconds);
                    }
                    listing.add_cell(cell, scenario, extent, seconds);
                }
            }
        }
        listing
    }

    fn add_server(&mut self, location: &Location, cells: &[Cell], secrets: &Secrets) {
        let heading = match location {
            Location::Launch(launch) => {
                let launch = secret::launch::public(launch, secrets);
                self.servers.push(json!({
                    "labels": cells[0].labels,
                    "command": launch.command,
                    "env": launch.env,
                    "stop": launch.stop,
                    "cells": cells.len(),
                }));
                format!("Start: {}", launch.line())
            }
            Location::Url(address) => format!("On {address}:"),
            Location::Sim => "On the simulator:".to_owned(),
        };
        self.text += &format!("{}\n", plain(&heading));
    }

    fn add_to_totals(&mut self, extent: Option<Extent>, seconds: Option<f64>) {
        self.is_partial |= extent.is_none();
        self.extent = self.extent.plus(extent.unwrap_or_default());
        if let Some(seconds) = seconds {
            *self.seconds.get_or_insert(0.0) += seconds;
        }
    }

    fn add_cell(
        &mut self,
        cell: Cell,
        scenario: &Scenario,
        extent: Option<Extent>,
        seconds: Option<f64>,
    ) {
        let id = cell.id();
        let prompts = match cell.work.dataset() {
            Some(name) if scenario.sources.len() > 1 => format!(" with {}", plain(name)),
            _ => String::new(),
        };
        let searches =
            if scenario.search.is_some() { ", then a search from that load" } else { "" };
        let length =
            seconds.map(|seconds| format!("  about {}", rough_time(seconds))).unwrap_or_default();
        self.text += &format!("  {id}{prompts}{searches}{length}\n");
        self.estimates.push(json!({ "id": id, "turnovers": extent.map(|extent| extent.turnovers), "fixed_s": extent.map(|extent| extent.seconds), "seconds": seconds }));
        self.cells.push(Planned { id, cell });
    }

    pub fn json(&self) -> Value {
        json!({ "cells": self.cells, "servers": self.servers, "estimates": self.estimates, "seconds": self.seconds })
    }

    pub fn text(&self) -> String {
        let counts = format!(
            "{}, {}",
            counted(self.cells.len() as u64, "cell"),
            counted(self.servers.len() as u64, "server start")
        );
        format!("{}{}{counts}\n", self.text, self.total())
    }

    fn total(&self) -> String {
        let Some(seconds) = self.seconds else {
            let fixed = (self.extent.seconds > 0.0).then(|| {
                format!("The load will take at least {}. ", rough_time(self.extent.seconds))
            });
            let depends = "The time depends on the server's speed. For an estimate, measure a few cells first, then add --like DIR with their folder.";
            return paragraph(&(fixed.unwrap_or_default() + depends));
        };
        let excluded = [
            self.is_partial.then_some("searches, sessions and whole files"),
            (!self.servers.is_empty()).then_some("the time to start the servers"),
        ];
        let excluded =
            excluded.into_iter().flatten().map(|part| format!(" This does not include {part}."));
        paragraph(&format!(
            "The load will take about {}.{}",
            rough_time(seconds),
            String::from_iter(excluded)
        ))
    }
}
