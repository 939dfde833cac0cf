//! Checks for plans that are valid, but are clearly not what their authors meant.

use super::arm::Arm;
use super::flags;
use super::node::{Node, Shape};
use crate::error::require;
use anyhow::Result;
use std::collections::HashSet;
use std::path::Path;

/// Whether the plan has `{{name}}` anywhere.
pub fn uses_variable(text: &str, name: &str) -> bool {
    text.split("{{").skip(1).any(|rest| {
        rest.trim_start_matches(['{', ' '])
            .strip_prefix(name)
            .is_some_and(|end| end.trim_start().starts_with("}}"))
    })
}

/// Refuses an unused axis, which would compare identical servers. `tables` holds the tables that all its
/// combinations share.
pub fn check_axis(axis: &str, values: &Node, tables: &[&Node]) -> Result<()> {
    let has_own_keys = |value: &Node| value.entries().is_ok_and(|keys| keys.len() > 1);
    let is_used = tables.iter().any(|table| is_used_in(table, axis));
    if values.items().len() > 1 && !is_used && !values.items().iter().any(has_own_keys) {
        return Err(values.error(format!(
            "matrix.{axis} is not used, so all its combinations would be the same; use \
             {{{{{axis}}}}} in the server's command or in a setting, or remove it"
        )));
    }
    Ok(())
}

/// Whether a node uses the variable `name`. Nested `scenario` tables are not searched.
fn is_used_in(node: &Node, name: &str) -> bool {
    match &node.shape {
        Shape::Scalar(value) => value.as_str().is_some_and(|text| uses_variable(text, name)),
        Shape::List(items) => items.iter().any(|item| is_used_in(item, name)),
        Shape::Table(entries) => {
            entries.iter().any(|(key, node)| key != "scenario" && is_used_in(node, name))
        }
    }
}

/// Refuses an unused variable that has the name of a setting. In TOML, a setting that is written below
/// `[vars]` becomes part of that table.
pub fn check_variable(name: &str, at: &Node, text: &str, parser: &clap::Command) -> Result<()> {
    if flags::setting(parser, name).is_some() && !uses_variable(text, name) {
        return Err(at.error(format!(
            "{name} is under vars, but {{{{{name}}}}} is never used; if it is a setting, move \
             it above [vars]"
        )));
    }
    Ok(())
}

/// Refuses a baseline that matches no arm, because the results would then have no speed-ups.
pub fn check_baseline(path: &Path, arms: &[Arm]) -> Result<()> {
    if arms.len() < 2 {
        return Ok(());
    }
    let mut labels = HashSet::new();
    for arm in arms {
        let notes = arm.settings.telemetry.label.iter().map(|(key, value)| (key, value));
        let arm_labels = arm.labels.iter().chain(notes);
        labels.extend(arm_labels.map(|(key, value)| (key, value.to_ascii_lowercase())));
    }
    for (key, value) in arms.iter().filter_map(|arm| arm.settings.goals.baseline.as_ref()) {
        require!(
            labels.contains(&(key, value.to_ascii_lowercase())),
            "{}: the baseline is {key}={value}, and nothing in the plan has that label; correct or \
             remove it",
            path.display()
        );
    }
    Ok(())
}
