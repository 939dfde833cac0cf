//! Expanding a plan's `matrix` into combinations, and removing the combinations that its `exclude` rules
//! match.

use super::node::Node;
use super::{flags, mistakes};
use anyhow::Result;
use itertools::{Itertools, iproduct};

/// Settings that were added later. Older plans may use one of these names for their own axis, such as the
/// `depth` of speculative decoding.
const LATER_SETTINGS: [&str; 12] = [
    "depth",
    "users",
    "turn-tokens",
    "compact-at",
    "longest-pause",
    "session-header",
    "gpu-price",
    "gpus-per-server",
    "batch",
    "images",
    "image-size",
    "cancel",
];

/// The value that a combination has on one axis.
#[derive(Clone, Copy)]
pub struct Choice<'a> {
    pub axis: &'a str,
    pub value: &'a Node,
}

/// One key of an `exclude` rule. A rule removes the combinations that match all of its keys.
struct Condition<'a> {
    axis: &'a str,
    names: Vec<String>,
}

/// All the combinations that are not excluded. The last axis varies fastest. Without a matrix, there is one
/// empty combination.
pub fn combinations<'a>(
    matrix: Option<&'a Node>,
    exclude: Option<&Node>,
    text: &str,
    parser: &clap::Command,
) -> Result<Vec<Vec<Choice<'a>>>> {
    let axes = match matrix {
        Some(matrix) => matrix.entries()?,
        None => &[],
    };
    let mut combinations = vec![Vec::new()];
    for (axis, values) in axes {
        check_name(axis, values, text, parser)?;
        check_values(axis, values, combinations.len())?;
        let mut longer = Vec::new();
        for (so_far, value) in iproduct!(&combinations, values.items()) {
            let mut combination = so_far.clone();
            combination.push(Choice { axis, value });
            longer.push(combination);
        }
        combinations = longer;
    }
    for rule in exclude.map(Node::items).unwrap_or_default() {
        let conditions = conditions(rule, axes)?;
        combinations.retain(|combination| !conditions.iter().all(|it| it.is_met_by(combination)));
    }
    Ok(combinations)
}

/// The name of an axis value, as used in labels and in `exclude` rules.
pub fn name_of(value: &Node) -> Result<String> {
    if !value.is_table() {
        return value.text();
    }
    match value.get("name") {
        Some(name) => name.text(),
        None => Err(value.error("a table in a matrix needs a name")),
    }
}

fn names_of(values: &Node) -> Result<Vec<String>> {
    values.items().iter().map(name_of).collect()
}

/// Refuses an axis that has the name of a setting. `text` is the text of the whole plan.
fn check_name(axis: &str, values: &Node, text: &str, parser: &clap::Command) -> Result<()> {
    let is_plan_variable = LATER_SETTINGS.contains(&axis)
        && (mistakes::uses_variable(text, axis) || values.items().iter().all(Node::is_table));
    if axis != "model" && !is_plan_variable && flags::setting(parser, axis).is_some() {
        return Err(values.error(format!(
            "{axis} is a setting, but a matrix holds only variables; write the setting as a \
             list outside the matrix"
        )));
    }
    Ok(())
}

/// `so_far` is the number of combinations of the earlier axes.
fn check_values(axis: &str, values: &Node, so_far: usize) -> Result<()> {
    let names = names_of(values)?;
    let combinations = so_far * names.len();
    if !names.iter().all_unique() || !(1..=MAX_ARMS).contains(&combinations) {
        return Err(values.error(format!(
            "{axis} must have distinct values, and the matrix can have at most {MAX_ARMS} \
             combinations"
        )));
    }
    Ok(())
}

/// Parses an `exclude` rule. A rule may name only axes and values that the matrix has.
fn conditions<'a>(rule: &'a Node, axes: &[(String, Node)]) -> Result<Vec<Condition<'a>>> {
    let mut conditions = Vec::new();
    for (axis, excluded) in rule.entries()? {
        let Some((_, values)) = axes.iter().find(|(name, _)| name == axis) else {
            return Err(excluded.unknown(axis, axes.iter().map(|(name, _)| name.as_str())));
        };
        let known = names_of(values)?;
        let names = excluded.texts()?;
        if let Some(name) = names.iter().find(|name| !known.contains(name)) {
            return Err(excluded.unknown(name, known.iter().map(String::as_str)));
        }
        conditions.push(Condition { axis, names });
    }
    Ok(conditions)
}

impl Condition<'_> {
    fn is_met_by(&self, combination: &[Choice]) -> bool {
        let is_named = |value| name_of(value).is_ok_and(|name| self.names.contains(&name));
        combination.iter().any(|choice| choice.axis == self.axis && is_named(choice.value))
    }
}

/// The most arms in a plan. The limit is needed because axes multiply, and every arm is held in memory.
pub(super) const MAX_ARMS: usize = 10_000;
