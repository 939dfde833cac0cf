//! Converting a plan's keys to flags, so that keys and flags share one definition and one parser.

use super::layer::Layer;
use super::node::{Node, Shape};
use super::variables::Variables;
use crate::error::usage;
use crate::model::agents;
use crate::plan::settings::Settings;
use anyhow::Result;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use std::collections::BTreeMap;
use std::path::Path;

/// For these flags, a later layer adds values. For all other flags, a later layer replaces the values.
const ACCUMULATING: [&str; 2] = ["label", "header"];

/// Each of these flags takes a single comma-separated value, so a plan may write the value as a list.
const COMMA_LISTS: [&str; 2] = ["cpus", "gpus"];

/// The command-line arguments for each flag that is set, by the flag's name.
#[derive(Clone, Default)]
pub struct Flags(BTreeMap<String, Vec<String>>);

impl Flags {
    /// The flags that were typed on the command line.
    pub fn typed(matches: &ArgMatches) -> Self {
        let mut flags = Self::default();
        for argument in command().get_arguments() {
            let id = argument.get_id().as_str();
            if matches.value_source(id) != Some(ValueSource::CommandLine) {
                continue;
            }
            let name = argument.get_long().unwrap_or_default();
            let mut words = Vec::new();
            for value in matches.get_raw(id).into_iter().flatten() {
                if argument.get_action().takes_values() {
                    words.push(format!("--{name}={}", value.to_string_lossy()));
                } else {
                    words.push(format!("--{name}"));
                }
            }
            flags.0.insert(name.to_owned(), words);
        }
        flags
    }

    /// The flags in one table of a plan. File paths are relative to `folder`, which is the plan's folder.
    pub(super) fn of_layer(
        layer: &Layer,
        variables: &Variables,
        folder: &Path,
        parser: &mut Command,
    ) -> Result<Self> {
        let mut flags = Self::default();
        for (key, node) in layer.table.entries()? {
            if layer.own_keys.contains(&key.as_str()) {
                continue;
            }
            let Some(argument) = setting(parser, key) else {
                let settings = parser.get_arguments().filter_map(Arg::get_long);
                return Err(node.unknown(key, settings.chain(layer.own_keys.iter().copied())));
            };
            let words = words(key, node, argument, variables, folder)?;
            // Each key is parsed by itself first, so that an error can name its line.
            if let Err(error) = parser.try_get_matches_from_mut(&words) {
                return Err(node.error(plan_error_message(&error)));
            }
            flags.0.insert(key.clone(), words);
        }
        Ok(flags)
    }

    pub(super) fn names_a_server(&self) -> bool {
        self.0.contains_key("url") || self.0.get("sim").is_some_and(|words| !words.is_empty())
    }

    pub(super) fn take_urls(&mut self) -> Vec<String> {
        let words = self.0.remove("url").unwrap_or_default();
        words.iter().filter_map(|word| word.strip_prefix("--url=")).map(str::to_owned).collect()
    }

    pub(super) fn without(&self, name: &str) -> Self {
        let mut flags = self.clone();
        flags.0.remove(name);
        flags
    }

    pub(super) fn overlay(&mut self, later: &Self) {
        if later.names_a_server() {
            self.0.remove("url");
            self.0.remove("sim");
        }
        for (name, later_words) in &later.0 {
            let words = self.0.entry(name.clone()).or_default();
            if !ACCUMULATING.contains(&name.as_str()) {
                words.clear();
            }
            words.extend_from_slice(later_words);
        }
    }

    /// Sets a repeatable flag to the values of both layers.
    pub(super) fn merge(&mut self, name: &str, earlier: &Self, later: &Self) {
        let words = [earlier, later].into_iter().filter_map(|flags| flags.0.get(name)).flatten();
        self.0.insert(name.to_owned(), words.cloned().collect());
    }

    pub(super) fn settings(&self, parser: &mut Command) -> Result<Settings> {
        let matches = parser.try_get_matches_from_mut(self.0.values().flatten());
        matches
            .and_then(|matches| Settings::from_arg_matches(&matches))
            .map_err(|error| usage!("{}", plan_error_message(&error)))
    }
}

/// A parser for only the settings, without the other arguments of `run`.
pub fn command() -> Command {
    Settings::augment_args(
        Command::new("plan").no_binary_name(true).disable_help_flag(true).args_override_self(true),
    )
}

/// The flag with this long name.
pub(super) fn setting<'a>(parser: &'a Command, name: &str) -> Option<&'a Arg> {
    parser.get_arguments().find(|argument| argument.get_long() == Some(name))
}

/// The first line of clap's error message. That line describes the bad value.
pub fn first_line(error: &clap::Error) -> String {
    let message = error.to_string();
    message.lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned()
}

/// The error message without the leading dashes of flags, because a plan's keys have none.
fn plan_error_message(error: &clap::Error) -> String {
    first_line(error).replace("'--", "'")
}

/// The command-line arguments for one key. A switch that is off gives no arguments.
fn words(
    key: &str,
    node: &Node,
    flag: &Arg,
    variables: &Variables,
    folder: &Path,
) -> Result<Vec<String>> {
    let values = values(key, node, flag)?;
    if !flag.get_action().takes_values() {
        return match node.json().as_bool() {
            Some(true) => Ok(vec![format!("--{key}")]),
            Some(false) => Ok(Vec::new()),
            None => Err(node.error(format!("write {key} = true or false, without quotes"))),
        };
    }
    let mut words = Vec::new();
    for value in values {
        let value = variables.fill(&value, node)?;
        words.push(format!("--{key}={}", resolve_path(key, value, folder)));
    }
    Ok(words)
}

fn repeats(flag: &Arg) -> bool {
    matches!(flag.get_action(), ArgAction::Append)
}

pub(super) fn takes_a_list(flag: &Arg) -> bool {
    repeats(flag) || flag.get_long().is_some_and(|key| COMMA_LISTS.contains(&key))
}

pub(super) fn takes_a_table(flag: &Arg) -> bool {
    matches!(flag.get_long(), Some("extra-body" | "label" | "header"))
}

/// A key's values: one value for each time that the flag would be typed.
fn values(key: &str, node: &Node, flag: &Arg) -> Result<Vec<String>> {
    match &node.shape {
        Shape::Table(entries) if takes_a_table(flag) => match key {
            "label" => pairs(entries, "="),
            "header" => pairs(entries, ": "),
            _ => Ok(vec![node.json().to_string()]),
        },
        Shape::List(items) if items.is_empty() => {
            Err(node.error(format!("{key} is an empty list; give it a value or remove it")))
        }
        Shape::List(_) if repeats(flag) => node.texts(),
        Shape::List(_) if takes_a_list(flag) => Ok(vec![node.texts()?.join(",")]),
        _ => Ok(vec![node.text()?]),
    }
}

fn pairs(entries: &[(String, Node)], separator: &str) -> Result<Vec<String>> {
    entries.iter().map(|(name, value)| Ok(format!("{name}{separator}{}", value.text()?))).collect()
}

/// Resolves a file name relative to the plan's folder. Any other value is returned unchanged.
fn resolve_path(key: &str, value: String, folder: &Path) -> String {
    let path = folder.join(&value);
    let is_file = match key {
        "trace" | "corpus" | "ca-file" | "image-dir" => true,
        "dataset" => value != "builtin" && (value != agents::PRESET || path.is_file()),
        // If no such path exists, the value is a model name on Hugging Face.
        "tokenizer" => path.exists(),
        _ => false,
    };
    if is_file { path.display().to_string() } else { value }
}
