//! Plan files: defaults, scenarios and matrices, as the settings of each server start.

pub mod flags;
mod node;
mod slips;

use super::settings::Settings;
use crate::model::cell::{Labels, SCENARIO_LABEL};
use crate::model::launch::{Launch, PORT};
use crate::model::numeral;
use anyhow::Result;
use flags::Flags;
use node::{Content, Node};
use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

const MOST_STARTS: usize = 10_000;

/// The keys of each kind of table that are not flags.
const TOP_KEYS: [&str; 5] = ["scenario", "vars", "server", "matrix", "exclude"];
const SCENARIO_KEYS: [&str; 5] = ["name", "vars", "server", "matrix", "exclude"];
const VALUE_KEYS: [&str; 5] = ["name", "vars", "server", "args", "env"];
const SERVER_KEYS: [&str; 5] = ["command", "args", "env", "stop", "min-free-memory-gb"];

/// One combination of one scenario's matrix.
pub struct Arm {
    pub labels: Labels,
    pub settings: Settings,
    pub launch: Option<Launch>,
}

#[derive(Default)]
pub struct Variables(BTreeMap<String, String>);

impl Variables {
    /// Replaces each `{{name}}`, except the port. Other braces are left alone, since arguments hold JSON.
    fn fill(&self, text: &str, at: &Node) -> Result<String> {
        self.fill_within(text, at, 8)
    }

    fn fill_within(&self, mut text: &str, at: &Node, depth: u8) -> Result<String> {
        let mut filled = String::new();
        while let Some(start) = text.find("{{") {
            let name = text[start + 2..].split_once("}}").map(|(name, _)| name).filter(|name| {
                !name.is_empty() && name.chars().all(|c| c.is_alphanumeric() || "_- ".contains(c))
            });
            filled += &text[..start];
            text = &text[start + name.map_or(1, |name| name.len() + 4)..];
            filled += &match name.map(|name| (name.trim(), self.0.get(name.trim()))) {
                None => "{".to_owned(),
                Some(("port", _)) => PORT.to_owned(),
                Some((name, _)) if depth == 0 || filled.len() > 1 << 16 => {
                    return Err(at.error(format!(
                        "the variable {name} is defined by itself, or is too long"
                    )));
                }
                Some((_, Some(value))) => self.fill_within(value, at, depth - 1)?,
                Some((name, None)) => {
                    return Err(at.error(format!(
                        "the variable {name} has no value; set it under [vars], or with --var \
                         {name}=…"
                    )));
                }
            };
        }
        Ok(filled + text)
    }
}

/// `typed` and `given` are the flags and the variables of the command line, which win.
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
    if let Some((name, _)) = given.iter().find(|(name, _)| !slips::uses_variable(text, name)) {
        return Err(crate::error::usage!(
            "--var {name}: {} has no {{{{{name}}}}}; check the name",
            path.display()
        ));
    }
    let (mut command, folder) = (flags::command(), path.parent().unwrap_or(Path::new("")));
    let scenarios =
        top.get("scenario").map_or(vec![None], |list| list.items().iter().map(Some).collect());
    let mut arms = Vec::new();
    let mut names = BTreeSet::new();
    let mut checked_variables = BTreeSet::new();
    for (scenario, number) in scenarios.into_iter().zip(1..) {
        let name = scenario
            .map(|table| table.get("name").map_or(Ok(format!("scenario-{number}")), Node::text))
            .transpose()?;
        let is_new = names.insert(name.clone());
        if !is_new && let Some(table) = scenario {
            return Err(table.error("an earlier scenario has this name too; rename one"));
        }
        let setting = |key| scenario.and_then(|table| table.get(key)).or(top.get(key));
        for combination in combinations(setting("matrix"), setting("exclude"), &command)? {
            let mut labels: Labels = combination
                .iter()
                .map(|&(axis, value)| Ok((axis.to_owned(), name_of(value)?)))
                .collect::<Result<_>>()?;
            labels.extend(name.clone().map(|name| (SCENARIO_LABEL.to_owned(), name)));
            let values = combination
                .iter()
                .filter(|(_, value)| matches!(value.content, Content::Table(_)))
                .map(|&(_, value)| (value, &VALUE_KEYS));
            let layers: Vec<(&Node, &[&str; 5])> = [(&top, &TOP_KEYS)]
                .into_iter()
                .chain(scenario.map(|table| (table, &SCENARIO_KEYS)))
                .chain(values)
                .collect();
            let mut variables = Variables(labels.clone());
            variables.0.insert("inferload".into(), std::env::current_exe()?.display().to_string());
            for (name, value) in layers
                .iter()
                .filter_map(|(table, _)| table.get("vars"))
                .map(Node::entries)
                .collect::<Result<Vec<_>>>()?
                .concat()
            {
                if checked_variables.insert(name.clone()) {
                    slips::check_variable(&name, &value, text, &command)?;
                }
                variables.0.insert(name, value.text()?);
            }
            variables.0.extend(given.iter().cloned());
            let mut flags = Flags::default();
            for (table, own) in &layers {
                flags.overlay(&Flags::of_table(table, *own, &variables, folder, &mut command)?);
            }
            let launch =
                launch(&layers, &variables, &mut flags)?.filter(|_| !typed.names_a_server());
            flags.overlay(typed);
            arms.push(Arm { settings: flags.settings(&mut command)?, labels, launch });
        }
        if arms.len() > MOST_STARTS {
            break;
        }
    }
    if arms.is_empty() || arms.len() > MOST_STARTS {
        return Err(top.error(format!(
            "the plan must have from 1 to {MOST_STARTS} combinations; check its scenarios and \
             exclusions"
        )));
    }
    slips::check_baseline(path, &arms)?;
    Ok(arms)
}

fn name_of(value: &Node) -> Result<String> {
    match &value.content {
        Content::Table(_) => {
            value.get("name").ok_or_else(|| value.error("a table in a matrix needs a name"))?.text()
        }
        _ => value.text(),
    }
}

fn combinations<'a>(
    matrix: Option<&'a Node>,
    exclude: Option<&Node>,
    command: &clap::Command,
) -> Result<Vec<Vec<(&'a str, &'a Node)>>> {
    let (axes, mut all) = (matrix.map_or(Ok(&[][..]), Node::entries)?, vec![Vec::new()]);
    for (axis, values) in axes {
        if axis != "model"
            && command.get_arguments().any(|argument| argument.get_long() == Some(axis))
        {
            return Err(values.error(format!(
                "{axis} is a setting, and a matrix only names variables; give it a list outside \
                 the matrix"
            )));
        }
        let names: BTreeSet<String> = values.items().iter().map(name_of).collect::<Result<_>>()?;
        if names.len() != values.items().len()
            || !(1..=MOST_STARTS).contains(&(all.len() * names.len()))
        {
            return Err(values.error(format!(
                "{axis} needs values that all differ, and the matrix at most {MOST_STARTS} \
                 combinations"
            )));
        }
        all = all
            .iter()
            .flat_map(|so_far| {
                values
                    .items()
                    .iter()
                    .map(move |value| [&so_far[..], &[(axis.as_str(), value)]].concat())
            })
            .collect();
    }
    for rule in exclude.map_or(&[][..], Node::items) {
        let mut banned = Vec::new();
        for (axis, values) in rule.entries()? {
            let known = &axes
                .iter()
                .find(|known| known.0 == *axis)
                .ok_or_else(|| values.unknown(axis, axes.iter().map(|known| known.0.as_str())))?
                .1;
            let (known, names): (Vec<String>, Vec<String>) = (
                known.items().iter().map(name_of).collect::<Result<_>>()?,
                values.items().iter().map(Node::text).collect::<Result<_>>()?,
            );
            if let Some(name) = names.iter().find(|name| !known.contains(name)) {
                return Err(values.unknown(name, known.iter().map(String::as_str)));
            }
            banned.push((axis, names));
        }
        let has = |combination: &[(&str, &Node)], (axis, names): &(&String, Vec<String>)| {
            combination.iter().any(|(its, value)| {
                its == axis && name_of(value).is_ok_and(|name| names.contains(&name))
            })
        };
        all.retain(|combination| !banned.iter().all(|ban| has(combination, ban)));
    }
    Ok(all)
}

/// The server that the layers describe: the last command, with the arguments and environment of all.
fn launch(
    layers: &[(&Node, &[&str; 5])],
    variables: &Variables,
    flags: &mut Flags,
) -> Result<Option<Launch>> {
    let (mut launch, mut args, mut described) = (Launch::default(), Vec::new(), None);
    let words = |node: &Node| match &node.content {
        Content::List(items) => {
            items.iter().map(|item| variables.fill(&item.text()?, item)).collect::<Result<Vec<_>>>()
        }
        _ => {
            Err(node
                .error("no shell is used, so write a list of words, such as [\"vllm\", \"serve\"]"))
        }
    };
    for (table, _) in layers {
        let direct = table.entries()?.iter().filter(|(key, _)| key == "args" || key == "env");
        for (key, node) in
            table.get("server").map_or(Ok(&[][..]), Node::entries)?.iter().chain(direct)
        {
            described = described.filter(|_| key != "command").or(Some(node));
            match key.as_str() {
                "command" => launch.command = words(node)?,
                "args" => args.extend(words(node)?),
                "stop" => launch.stop = words(node)?,
                "env" => {
                    for (name, value) in node.entries()? {
                        launch.env.insert(name.clone(), variables.fill(&value.text()?, value)?);
                    }
                }
                "min-free-memory-gb" => {
                    launch.min_free_memory_gb = Some(
                        numeral::positive(&node.text()?).map_err(|remedy| node.error(remedy))?,
                    )
                }
                _ => return Err(node.unknown(key, SERVER_KEYS.into_iter())),
            }
        }
    }
    let Some(node) = described else { return Ok(None) };
    if launch.command.is_empty() {
        return Err(
            node.error("the server has no command; give one under [server] or [scenario.server]")
        );
    }
    launch.command.extend(args);
    let has_port = launch.command.iter().chain(launch.env.values()).any(|word| word.contains(PORT));
    let mut urls = flags.take_urls();
    if urls.len() > 1 {
        return Err(node.error("this starts one server, and url lists several; give it one"));
    }
    let url = urls.pop().or(has_port.then(|| format!("127.0.0.1:{PORT}")));
    launch.url = url.ok_or_else(|| {
        node.error(
            "nothing says where the server will listen; put {{port}} in its command, or set url",
        )
    })?;
    Ok(Some(launch))
}
