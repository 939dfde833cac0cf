//! A plan's `mix` tables, as the settings of each class.

use super::flags::{self, Flags};
use super::layer::Layer;
use super::node::Node;
use super::variables::Variables;
use crate::model::numeral;
use crate::plan::mix::ClassSettings;
use anyhow::Result;
use std::path::Path;

/// The most classes in a mix. A larger number is probably a mistake.
const MAX_CLASSES: usize = 64;

pub(super) const OWN_KEYS: [&str; 2] = ["name", "weight"];

/// The flags under these `--help` headings describe the requests, so they can differ between classes.
const WORKLOAD_HEADINGS: [&str; 3] = ["Prompts", "Prefix cache", "Generation"];
/// The flags under other headings that can also differ between classes.
const OTHER_KEYS: [&str; 7] =
    ["model", "header", "api-key", "extra-body", "slo", "speed", "longest-pause"];
/// The flags under `WORKLOAD_HEADINGS` that must have one value for the whole cell.
const CELL_WIDE_KEYS: [&str; 2] = ["salt", "event-counts"];

/// The settings of each class. `inherited` holds the scenario's flags, including the command line's. A
/// class's own flags override them.
pub fn settings(
    mix: &Node,
    inherited: &Flags,
    variables: &Variables,
    folder: &Path,
    parser: &mut clap::Command,
) -> Result<Vec<ClassSettings>> {
    if !(1..=MAX_CLASSES).contains(&mix.items().len()) {
        return Err(mix.error(format!("a mix must have from 1 to {MAX_CLASSES} classes")));
    }
    let mut classes: Vec<ClassSettings> = Vec::new();
    for table in mix.items() {
        refuse_cell_wide_keys(table, parser)?;
        let name =
            table.get("name").map(Node::text).transpose()?.filter(|name| !name.trim().is_empty());
        let name = name.ok_or_else(|| table.error("a class of a mix needs a name"))?;
        if classes.iter().any(|earlier| earlier.name == name) {
            return Err(table.error("an earlier class has the same name; rename one of them"));
        }
        let class_flags =
            Flags::of_layer(&Layer { table, own_keys: &OWN_KEYS }, variables, folder, parser)?;
        let mut flags = inherited.without("slo");
        flags.overlay(&class_flags);
        flags.merge("extra-body", inherited, &class_flags);
        let weight = table.get("weight").map_or(Ok(1.0), |node| weight(node, variables))?;
        classes.push(ClassSettings { name, weight, settings: flags.settings(parser)? });
    }
    Ok(classes)
}

fn weight(node: &Node, variables: &Variables) -> Result<f64> {
    /// The allowed weights. The range is limited so that no class is too rare to be chosen.
    const WEIGHTS: std::ops::RangeInclusive<f64> = 1e-3..=1e4;
    match numeral::positive(variables.fill(&node.text()?, node)?.trim_end_matches('%')) {
        Ok(weight) if WEIGHTS.contains(&weight) => Ok(weight),
        _ => Err(node.error("write a weight from 0.001 to 10000, such as 3 or 0.25")),
    }
}

/// Whether each class can have its own value of this flag.
pub(super) fn may_differ(flag: &clap::Arg) -> bool {
    let key = flag.get_long().unwrap_or_default();
    let heading = flag.get_help_heading().unwrap_or_default();
    let is_workload_key = WORKLOAD_HEADINGS.contains(&heading) || OTHER_KEYS.contains(&key);
    is_workload_key && !CELL_WIDE_KEYS.contains(&key)
}

fn refuse_cell_wide_keys(table: &Node, parser: &clap::Command) -> Result<()> {
    for (key, node) in table.entries()? {
        if flags::setting(parser, key).is_some_and(|flag| !may_differ(flag)) {
            return Err(node.error(format!(
                "{key} cannot differ between the classes of a mix; move it to the scenario"
            )));
        }
    }
    Ok(())
}
