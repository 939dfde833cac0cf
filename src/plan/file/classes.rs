//! A plan's `mix` tables, as the settings of each class.

use super::flags::{self, Flags};
use super::layer::Layer;
use super::node::Node;
use super::variables::Variables;
use crate::model::numeral;
use crate::plan::mix::ClassSettings;
use anyhow::Result;
use std::path::Path;

/// More classes than this are taken for a slip.
const MOST_CLASSES: usize = 64;

const OWN_KEYS: [&str; 2] = ["name", "weight"];

/// The flags under these headings of the help say what is sent, and so can differ between classes...
const WORKLOAD_HEADINGS: [&str; 3] = ["Prompts", "Prefix cache", "Generation"];
/// ...as these can too.
const OTHER_KEYS: [&str; 7] =
    ["model", "header", "api-key", "extra-body", "slo", "speed", "longest-pause"];
/// These are under those headings, but are one for the cell.
const KEYS_OF_THE_CELL: [&str; 2] = ["salt", "event-counts"];

/// `inherited` are the scenario's flags, with any that were typed. A class's own win over them.
pub fn settings(
    mix: &Node,
    inherited: &Flags,
    variables: &Variables,
    folder: &Path,
    parser: &mut clap::Command,
) -> Result<Vec<ClassSettings>> {
    if !(1..=MOST_CLASSES).contains(&mix.items().len()) {
        return Err(mix.error(format!("a mix must have from 1 to {MOST_CLASSES} classes")));
    }
    let mut classes: Vec<ClassSettings> = Vec::new();
    for table in mix.items() {
        refuse_keys_of_the_cell(table, parser)?;
        let name =
            table.get("name").map(Node::text).transpose()?.filter(|name| !name.trim().is_empty());
        let name = name.ok_or_else(|| table.error("a class of a mix needs a name"))?;
        if classes.iter().any(|earlier| earlier.name == name) {
            return Err(table.error("an earlier class has the same name; rename one of them"));
        }
        let own =
            Flags::of_layer(&Layer { table, own_keys: &OWN_KEYS }, variables, folder, parser)?;
        let mut flags = inherited.without("slo");
        flags.overlay(&own);
        flags.merge("extra-body", inherited, &own);
        let weight = table.get("weight").map_or(Ok(1.0), |node| weight(node, variables))?;
        classes.push(ClassSettings { name, weight, settings: flags.settings(parser)? });
    }
    Ok(classes)
}

fn weight(node: &Node, variables: &Variables) -> Result<f64> {
    /// So that no class is too rare ever to be drawn.
    const WEIGHTS: std::ops::RangeInclusive<f64> = 1e-3..=1e4;
    match numeral::positive(variables.fill(&node.text()?, node)?.trim_end_matches('%')) {
        Ok(weight) if WEIGHTS.contains(&weight) => Ok(weight),
        _ => Err(node.error("write a weight from 0.001 to 10000, such as 3 or 0.25")),
    }
}

fn refuse_keys_of_the_cell(table: &Node, parser: &clap::Command) -> Result<()> {
    for (key, node) in table.entries()? {
        let Some(flag) = flags::setting(parser, key) else { continue };
        let heading = flag.get_help_heading().unwrap_or_default();
        let is_of_workload =
            WORKLOAD_HEADINGS.contains(&heading) || OTHER_KEYS.contains(&key.as_str());
        if !is_of_workload || KEYS_OF_THE_CELL.contains(&key.as_str()) {
            return Err(node.error(format!(
                "{key} cannot differ between the classes of a mix; move it to the scenario"
            )));
        }
    }
    Ok(())
}
