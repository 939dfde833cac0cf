//! A plan's keys as flags, so that both have one definition and one parser.

use super::Variables;
use super::node::{Content, Node};
use crate::error::usage;
use crate::plan::settings::Settings;
use anyhow::Result;
use clap::parser::ValueSource;
use clap::{ArgMatches, Args, Command, FromArgMatches};
use std::collections::BTreeMap;
use std::path::Path;

/// The words of each flag that is set, by its name. Later layers replace earlier ones.
#[derive(Clone, Default)]
pub struct Flags(BTreeMap<String, Vec<String>>);

pub fn command() -> Command {
    Settings::augment_args(
        Command::new("plan").no_binary_name(true).disable_help_flag(true).args_override_self(true),
    )
}

/// The first line of clap's message, which is the one about the value.
pub fn first_line(error: &clap::Error) -> String {
    let message = error.to_string();
    message.lines().next().unwrap_or_default().trim_start_matches("error: ").to_owned()
}

/// A plan's keys have no dashes in front.
fn complaint(error: &clap::Error) -> String {
    first_line(error).replace("'--", "'")
}

impl Flags {
    /// Those that were typed on the command line.
    pub fn typed(matches: &ArgMatches) -> Self {
        let mut flags = Self::default();
        for argument in command().get_arguments().filter(|argument| {
            matches.value_source(argument.get_id().as_str()) == Some(ValueSource::CommandLine)
        }) {
            let (name, values) = (
                argument.get_long().unwrap_or_default(),
                matches.get_raw(argument.get_id().as_str()).into_iter().flatten(),
            );
            let word = |value: &std::ffi::OsStr| {
                if argument.get_action().takes_values() {
                    format!("--{name}={}", value.to_string_lossy())
                } else {
                    format!("--{name}")
                }
            };
            flags.0.insert(name.to_owned(), values.map(word).collect());
        }
        flags
    }

    pub fn names_a_server(&self) -> bool {
        self.0.contains_key("url") || self.0.get("sim").is_some_and(|words| !words.is_empty())
    }

    pub fn take_urls(&mut self) -> Vec<String> {
        let words = self.0.remove("url").unwrap_or_default();
        words.iter().filter_map(|word| word.strip_prefix("--url=")).map(str::to_owned).collect()
    }

    pub fn overlay(&mut self, later: &Self) {
        if later.names_a_server() {
            self.0.retain(|name, _| name != "url" && name != "sim");
        }
        for (name, words) in &later.0 {
            let earlier = self
                .0
                .remove(name)
                .filter(|_| name == "label" || name == "header")
                .unwrap_or_default();
            self.0.insert(name.clone(), [earlier, words.clone()].concat());
        }
    }

    /// The keys of a table, other than its `own`. Files are found from the plan's `folder`.
    pub fn of_table(
        table: &Node,
        own: &[&str],
        variables: &Variables,
        folder: &Path,
        command: &mut Command,
    ) -> Result<Self> {
        let mut flags = Self::default();
        for (key, node) in table.entries()?.iter().filter(|(key, _)| !own.contains(&key.as_str())) {
            let Some(argument) =
                command.get_arguments().find(|argument| argument.get_long() == Some(key))
            else {
                return Err(node.unknown(
                    key,
                    command
                        .get_arguments()
                        .filter_map(clap::Arg::get_long)
                        .chain(own.iter().copied()),
                ));
            };
            let repeats = matches!(argument.get_action(), clap::ArgAction::Append);
            let pairs = |joint: &str| {
                node.entries()?
                    .iter()
                    .map(|(name, value)| Ok(format!("{name}{joint}{}", value.text()?)))
                    .collect::<Result<Vec<_>>>()
            };
            let mut values = match (&node.content, key.as_str()) {
                (Content::Table(_), "extra-body") => vec![node.json().to_string()],
                (Content::Table(_), "label") => pairs("=")?,
                (Content::Table(_), "header") => pairs(": ")?,
                (Content::List(items), _) if items.is_empty() => {
                    return Err(
                        node.error(format!("{key} is an empty list; give it a value or remove it"))
                    );
                }
                (Content::List(_), _) if repeats || ["cpus", "gpus"].contains(&key.as_str()) => {
                    node.items().iter().map(Node::text).collect::<Result<_>>()?
                }
                _ => vec![node.text()?],
            };
            if !repeats {
                values = vec![values.join(",")];
            }
            let word = |value: &String| {
                let value = variables.fill(value, node)?;
                let beside = folder.join(&value);
                let is_file = ["trace", "corpus", "ca-file"].contains(&key.as_str())
                    || (key == "dataset" && value != "builtin")
                    || (key == "tokenizer" && beside.exists());
                Ok(format!(
                    "--{key}={}",
                    if is_file { beside.display().to_string() } else { value }
                ))
            };
            let words = match (argument.get_action().takes_values(), node.json().as_bool()) {
                (true, _) => values.iter().map(word).collect::<Result<_>>()?,
                (false, Some(on)) => on.then(|| format!("--{key}")).into_iter().collect::<Vec<_>>(),
                (false, None) => {
                    return Err(node.error(format!("write {key} = true or false, without quotes")));
                }
            };
            command
                .try_get_matches_from_mut(&words)
                .map_err(|error| node.error(complaint(&error)))?;
            flags.0.insert(key.clone(), words);
        }
        Ok(flags)
    }

    pub fn settings(&self, command: &mut Command) -> Result<Settings> {
        let matches = command.try_get_matches_from_mut(self.0.values().flatten());
        matches
            .and_then(|matches| Settings::from_arg_matches(&matches))
            .map_err(|error| usage!("{}", complaint(&error)))
    }
}
