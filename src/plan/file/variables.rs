//! A plan's `{{variables}}`.

use super::node::Node;
use crate::model::launch::PORT;
use anyhow::Result;
use std::collections::BTreeMap;

/// The deepest that variables may refer to other variables. A longer chain is treated as a cycle.
const DEEPEST_NESTING: u8 = 8;

/// The size limit for an expanded text, in bytes. Variables that each use the next variable several times
/// grow exponentially.
const LONGEST_TEXT: usize = 64 << 10;

/// The value of each variable, by its name.
pub struct Variables(pub BTreeMap<String, String>);

impl Variables {
    /// Replaces each `{{name}}` with its value, except the port. Other braces are kept, because arguments may
    /// hold JSON. Errors give the line of `at`.
    pub fn fill(&self, text: &str, at: &Node) -> Result<String> {
        self.fill_within(text, at, DEEPEST_NESTING)
    }

    fn fill_within(&self, text: &str, at: &Node, depth_left: u8) -> Result<String> {
        let mut filled = String::new();
        let mut rest = text;
        while let Some(start) = rest.find("{{") {
            filled += &rest[..start];
            let Some((name, after)) = split_variable(&rest[start..]) else {
                // The second brace may still open a variable, as in `{{{name}}}`.
                filled.push('{');
                rest = &rest[start + 1..];
                continue;
            };
            rest = after;
            if name == "port" {
                filled += PORT;
                continue;
            }
            if depth_left == 0 || filled.len() > LONGEST_TEXT {
                return Err(at.error(format!(
                    "the variable {name} refers to itself, or its value is too long"
                )));
            }
            let Some(value) = self.0.get(name) else {
                return Err(at.error(format!(
                    "the variable {name} has no value; set it under [vars], or with --var {name}=…"
                )));
            };
            filled += &self.fill_within(value, at, depth_left - 1)?;
        }
        Ok(filled + rest)
    }
}

/// Splits a text that starts with `{{name}}` into the name and the remaining text.
fn split_variable(text: &str) -> Option<(&str, &str)> {
    let (name, after) = text.strip_prefix("{{")?.split_once("}}")?;
    let is_in_name = |letter: char| letter.is_alphanumeric() || "_- ".contains(letter);
    if name.is_empty() || !name.chars().all(is_in_name) {
        return None;
    }
    Some((name.trim(), after))
}
