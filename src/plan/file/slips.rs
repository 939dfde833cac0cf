//! Plans that are valid, but cannot be what their authors meant.

use super::node::Node;
use super::{Arm, flags};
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

/// In TOML, a setting that is written below `[vars]` belongs to that table.
pub fn check_variable(name: &str, at: &Node, text: &str, parser: &clap::Command) -> Result<()> {
    if flags::setting(parser, name).is_some() && !uses_variable(text, name) {
        return Err(at.error(format!(
            "{name} is under vars, and no {{{{{name}}}}} uses it; if it is meant as a setting, \
             move it above [vars]"
        )));
    }
    Ok(())
}

/// A baseline that is none of the arms would leave every speed-up out.
pub fn check_baseline(path: &Path, arms: &[Arm]) -> Result<()> {
    if arms.len() < 2 {
        return Ok(());
    }
    let mut labels = HashSet::new();
    for arm in arms {
        let notes = arm.settings.telemetry.label.iter().map(|(key, value)| (key, value));
        let own = arm.labels.iter().chain(notes);
        labels.extend(own.map(|(key, value)| (key, value.to_ascii_lowercase())));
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
