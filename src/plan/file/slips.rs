//! Plans that are valid, but cannot be what their authors meant.

use super::Arm;
use super::node::Node;
use crate::error::usage;
use anyhow::Result;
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
pub fn check_variable(name: &str, at: &Node, text: &str, settings: &clap::Command) -> Result<()> {
    let is_setting = settings.get_arguments().any(|setting| setting.get_long() == Some(name));
    if is_setting && !uses_variable(text, name) {
        return Err(at.error(format!(
            "{name} is under vars, and no {{{{{name}}}}} uses it; if it is meant as a setting, \
             move it above [vars]"
        )));
    }
    Ok(())
}

/// A baseline that is none of the arms would leave every speed-up out.
pub fn check_baseline(path: &Path, arms: &[Arm]) -> Result<()> {
    let [first, _, ..] = arms else { return Ok(()) };
    let Some((key, value)) = &first.settings.goals.baseline else { return Ok(()) };
    let is_baseline = |arm: &Arm| {
        let notes = arm.settings.telemetry.label.iter().map(|(key, value)| (key, value));
        let mut labels = arm.labels.iter().chain(notes);
        labels.any(|label| label.0 == key && label.1.eq_ignore_ascii_case(value))
    };
    if arms.iter().any(is_baseline) {
        return Ok(());
    }
    Err(usage!(
        "{}: the baseline is {key}={value}, and nothing in the plan has that label; correct or \
         remove it",
        path.display()
    ))
}
