//! Reading a plan file: its defaults, scenarios and matrices become the settings of each server start.

mod arm;
mod classes;
mod copies;
pub mod flags;
mod layer;
mod matrix;
mod mistakes;
mod node;
pub mod schema;
mod server;
mod variables;

pub use arm::Arm;

use crate::error::require;
use crate::model::cell::{Labels, SCENARIO_LABEL};
use anyhow::Result;
use flags::Flags;
use layer::Layer;
use matrix::{Choice, MAX_ARMS};
use node::Node;
use std::collections::BTreeSet;
use std::path::Path;
use variables::Variables;

/// The keys of each kind of table that are not flags.
const TOP_KEYS: [&str; 7] = ["title", "scenario", "vars", "server", "matrix", "exclude", "mix"];
const SCENARIO_KEYS: [&str; 6] = ["name", "vars", "server", "matrix", "exclude", "mix"];
const MATRIX_VALUE_KEYS: [&str; 5] = ["name", "vars", "server", "args", "env"];

/// A `[[scenario]]` table.
struct ScenarioTable<'a> {
    name: String,
    table: &'a Node,
}

/// A plan file and its command line. All the arms are built from these two.
struct PlanFile<'a> {
    top: &'a Node,
    text: &'a str,
    /// The plan's folder. File paths in the plan are relative to it.
    folder: &'a Path,
    typed: &'a Flags,
    given: &'a [(String, String)],
    parser: clap::Command,
    /// The variables that have been checked. A check reads the whole text, so it is not repeated for every
    /// arm.
    checked_variables: BTreeSet<String>,
}

/// Reads the arms of a plan. `typed` and `given` are the flags and the variables from the command line. They
/// override the plan.
pub fn arms(
    path: &Path,
    text: &str,
    typed: &Flags,
    given: &[(String, String)],
) -> Result<Vec<Arm>> {
    let top = Node::parse(&path.display().to_string(), text)?;
    if top.entries()?.is_empty() {
        return Err(top.error("the plan is empty; check that it was saved"));
    }
    for (name, _) in given {
        require!(
            mistakes::uses_variable(text, name),
            "--var {name}: {} has no {{{{{name}}}}}; check the name",
            path.display()
        );
    }
    let mut file = PlanFile {
        top: &top,
        text,
        folder: path.parent().unwrap_or(Path::new("")),
        typed,
        given,
        parser: flags::command(),
        checked_variables: BTreeSet::new(),
    };
    let arms = file.arms()?;
    if arms.is_empty() || arms.len() > MAX_ARMS {
        return Err(top.error(format!(
            "the plan must have from 1 to {MAX_ARMS} combinations; check its scenarios and \
             exclusions"
        )));
    }
    mistakes::check_baseline(path, &arms)?;
    Ok(arms)
}

impl PlanFile<'_> {
    /// The arms of all the scenarios. Stops early when there are more than `MAX_ARMS`.
    fn arms(&mut self) -> Result<Vec<Arm>> {
        let Some(scenarios) = self.top.get("scenario") else { return self.arms_of(None) };
        let mut arms = Vec::new();
        let mut names = BTreeSet::new();
        for (table, number) in scenarios.items().iter().zip(1..) {
            let name = match table.get("name") {
                Some(name) => name.text()?,
                None => format!("scenario-{number}"),
            };
            if !names.insert(name.clone()) {
                return Err(
                    table.error("an earlier scenario has the same name; rename one of them")
                );
            }
            arms.extend(self.arms_of(Some(&ScenarioTable { name, table }))?);
            if arms.len() > MAX_ARMS {
                break;
            }
        }
        Ok(arms)
    }

    /// The arms of one scenario. `scenario` is None for a plan without scenarios.
    fn arms_of(&mut self, scenario: Option<&ScenarioTable>) -> Result<Vec<Arm>> {
        let top = self.top;
        let innermost = |key| scenario.and_then(|it| it.table.get(key)).or(top.get(key));
        let combinations = matrix::combinations(
            innermost("matrix"),
            innermost("exclude"),
            self.text,
            &self.parser,
        )?;
        let mut arms = Vec::new();
        for combination in combinations {
            arms.push(self.arm(scenario, &combination)?);
        }
        let tables = Vec::from_iter(scenario.map(|it| it.table).into_iter().chain([top]));
        for (axis, values) in innermost("matrix").map_or(Ok(&[][..]), Node::entries)? {
            mistakes::check_axis(axis, values, &tables)?;
        }
        Ok(arms)
    }

    fn arm(&mut self, scenario: Option<&ScenarioTable>, combination: &[Choice]) -> Result<Arm> {
        let labels = labels(scenario, combination)?;
        let layers = layers(self.top, scenario, combination);
        let variables = self.variables(&labels, &layers)?;
        let mut flags = Flags::default();
        for layer in &layers {
            flags.overlay(&Flags::of_layer(layer, &variables, self.folder, &mut self.parser)?);
        }
        let described = server::launches(&layers, &variables, &mut flags)?;
        let launches = if self.typed.names_a_server() { Vec::new() } else { described };
        flags.overlay(self.typed);
        let mix = match layers.iter().rev().find_map(|layer| layer.table.get("mix")) {
            Some(mix) => classes::settings(mix, &flags, &variables, self.folder, &mut self.parser)?,
            None => Vec::new(),
        };
        let title =
            self.top.get("title").map(|node| variables.fill(&node.text()?, node)).transpose()?;
        Ok(Arm { labels, settings: flags.settings(&mut self.parser)?, launches, mix, title })
    }

    /// An arm's variables: its labels, then each layer's `vars`, then the command line's `--var`. Later
    /// values override earlier values.
    fn variables(&mut self, labels: &Labels, layers: &[Layer]) -> Result<Variables> {
        let mut values = labels.clone();
        values.insert("inferload".into(), std::env::current_exe()?.display().to_string());
        let mut definitions = Vec::new();
        for layer in layers {
            definitions.extend(layer.table.entries_under("vars")?);
        }
        for (name, value) in definitions {
            if self.checked_variables.insert(name.clone()) {
                mistakes::check_variable(name, value, self.text, &self.parser)?;
            }
            values.insert(name.clone(), value.text()?);
        }
        values.extend(self.given.iter().cloned());
        Ok(Variables(values))
    }
}

fn labels(scenario: Option<&ScenarioTable>, combination: &[Choice]) -> Result<Labels> {
    let mut labels = Labels::new();
    for choice in combination {
        labels.insert(choice.axis.to_owned(), matrix::name_of(choice.value)?);
    }
    if let Some(scenario) = scenario {
        labels.insert(SCENARIO_LABEL.to_owned(), scenario.name.clone());
    }
    Ok(labels)
}

fn layers<'a>(
    top: &'a Node,
    scenario: Option<&ScenarioTable<'a>>,
    combination: &[Choice<'a>],
) -> Vec<Layer<'a>> {
    let mut layers = vec![Layer { table: top, own_keys: &TOP_KEYS }];
    if let Some(scenario) = scenario {
        layers.push(Layer { table: scenario.table, own_keys: &SCENARIO_KEYS });
    }
    for choice in combination {
        if choice.value.is_table() {
            layers.push(Layer { table: choice.value, own_keys: &MATRIX_VALUE_KEYS });
        }
    }
    layers
}
