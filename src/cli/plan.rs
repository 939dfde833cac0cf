//! Making the plan of `inferload run`, and `--dry-run`.

use super::{print, print_json};
use crate::error::require;
use crate::input::text::File;
use crate::model::folder::Planned;
use crate::plan::file::flags::Flags;
use crate::plan::file::{self, Arm};
use crate::plan::settings::Settings;
use crate::plan::target::Location;
use crate::plan::{Plan, units};
use crate::report::text::plain;
use crate::secret;
use anyhow::Result;
use serde_json::json;
use std::io::Read;
use std::path::PathBuf;

const LARGEST_PLAN: u64 = 1 << 20;

#[derive(clap::Args)]
pub struct PlanArgs {
    /// A plan file. Its keys are these flags, and flags override it
    #[arg(value_name = "PLAN.toml")]
    plan: Option<PathBuf>,

    #[command(flatten)]
    settings: Settings,

    /// Set one of the plan's variables; may be repeated
    #[arg(long, value_name = "NAME=VALUE", value_parser = units::pair, requires = "plan", help_heading = "Plans")]
    var: Vec<(String, String)>,

    /// Run only the scenarios of this name, or with this label, such as precision=FP8
    #[arg(
        long,
        value_name = "LIST",
        value_delimiter = ',',
        requires = "plan",
        help_heading = "Plans"
    )]
    only: Vec<String>,
}

impl PlanArgs {
    pub fn is_file(&self) -> bool {
        self.plan.is_some()
    }

    pub fn plan(&self, matches: &clap::ArgMatches) -> Result<Plan> {
        let Some(path) = &self.plan else {
            return Plan::new(
                vec![Arm {
                    labels: Default::default(),
                    settings: self.settings.clone(),
                    launch: None,
                }],
                &[],
            );
        };
        let (file, mut text) =
            (File::new("the plan", path.clone(), None, &mut Vec::new())?, String::new());
        file.open()?
            .take(LARGEST_PLAN + 1)
            .read_to_string(&mut text)
            .map_err(|error| file.error(error))?;
        require!(
            text.len() as u64 <= LARGEST_PLAN,
            "the plan {} is over 1 MiB; use a matrix",
            path.display()
        );
        let text = text.replace("\r\n", "\n").replace('\r', "\n");
        let mut plan = Plan::new(
            file::arms(path, text.trim_end_matches('\x1a'), &Flags::typed(matches), &self.var)?,
            &self.only,
        )?;
        self.var
            .iter()
            .filter(|(name, _)| crate::secret::names_a_secret(name))
            .for_each(|(_, value)| plan.secrets.add(value));
        Ok(plan)
    }
}

pub fn dry_run(plan: &Plan, as_json: bool) -> Result<()> {
    let (mut cells, mut servers, mut text) = (Vec::new(), Vec::new(), String::new());
    for (scenario, target) in plan
        .selected()
        .flat_map(|scenario| scenario.targets.iter().map(move |target| (scenario, target)))
    {
        let own = scenario.cells_for(target);
        text += &plain(&match &target.location {
            Location::Launch(launch) => {
                let launch = secret::launch::public(launch, &plan.secrets);
                servers.push(json!({
                    "labels": own[0].labels,
                    "command": launch.command,
                    "env": launch.env,
                    "stop": launch.stop,
                    "cells": own.len(),
                }));
                format!("Start: {}", launch.line())
            }
            Location::Url(address) => format!("On {address}:"),
            Location::Sim => "On the simulator:".to_owned(),
        });
        let searches = if scenario.search.is_some() { ", and a search from there" } else { "" };
        for cell in &own {
            let prompts = match cell.work.dataset() {
                Some(name) if scenario.sources.len() > 1 => format!(" with {}", plain(name)),
                _ => String::new(),
            };
            text += &format!("\n  {}{prompts}{searches}", cell.id());
        }
        text.push('\n');
        cells.extend(own.into_iter().map(|cell| Planned { id: cell.id(), cell }));
    }
    if as_json {
        print_json(&json!({ "cells": cells, "servers": servers }))
    } else {
        print(&format!("{text}{} cells, {} server starts\n", cells.len(), servers.len()))
    }
}
