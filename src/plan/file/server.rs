//! The server that an arm starts, put together from the layers of a plan.

use super::flags::Flags;
use super::layer::Layer;
use super::node::{Node, Shape};
use super::variables::Variables;
use crate::model::launch::{Launch, PORT};
use crate::model::numeral;
use anyhow::Result;

const SERVER_KEYS: [&str; 5] = ["command", "args", "env", "stop", "min-free-memory-gb"];

/// The server settings from the layers that have been read so far.
#[derive(Default)]
struct Description<'a> {
    launch: Launch,
    /// The `args` of all the layers. They are appended to the last `command`.
    args: Vec<String>,
    /// The node that errors refer to: the last `command`, or else the first server key. None if there is no
    /// server key.
    origin: Option<&'a Node>,
}

/// Builds the server launch from the last `command`, and the arguments and environment of all the layers. Any
/// `url` is removed from the flags, and becomes the address of this server. Returns None if no layer
/// describes a server.
pub fn launch(
    layers: &[Layer],
    variables: &Variables,
    flags: &mut Flags,
) -> Result<Option<Launch>> {
    let mut description = Description::default();
    for Layer { table, .. } in layers {
        let direct = table.entries()?.iter().filter(|(key, _)| key == "args" || key == "env");
        for (key, node) in table.entries_under("server")?.iter().chain(direct) {
            description.add(key, node, variables)?;
        }
    }
    let Description { mut launch, args, origin } = description;
    let Some(origin) = origin else { return Ok(None) };
    if launch.command.is_empty() {
        return Err(
            origin.error("the server has no command; give one under [server] or [scenario.server]")
        );
    }
    launch.command.extend(args);
    launch.url = url(&launch, &flags.take_urls()).map_err(|problem| origin.error(problem))?;
    Ok(Some(launch))
}

impl<'a> Description<'a> {
    fn add(&mut self, key: &str, node: &'a Node, variables: &Variables) -> Result<()> {
        if key == "command" || self.origin.is_none() {
            self.origin = Some(node);
        }
        match key {
            "command" => self.launch.command = words(node, variables)?,
            "args" => self.args.extend(words(node, variables)?),
            "stop" => self.launch.stop = words(node, variables)?,
            "env" => {
                for (name, value) in node.entries()? {
                    self.launch.env.insert(name.clone(), variables.fill(&value.text()?, value)?);
                }
            }
            "min-free-memory-gb" => {
                let gigabytes =
                    numeral::positive(&node.text()?).map_err(|remedy| node.error(remedy))?;
                self.launch.min_free_memory_gb = Some(gigabytes);
            }
            _ => return Err(node.unknown(key, SERVER_KEYS.into_iter())),
        }
        Ok(())
    }
}

fn words(node: &Node, variables: &Variables) -> Result<Vec<String>> {
    let Shape::List(items) = &node.shape else {
        return Err(node.error(
            "the command does not run in a shell, so write it as a list of words, such as \
             [\"vllm\", \"serve\"]",
        ));
    };
    items.iter().map(|item| variables.fill(&item.text()?, item)).collect()
}

fn url(launch: &Launch, given: &[String]) -> Result<String, &'static str> {
    let has_port = launch.command.iter().chain(launch.env.values()).any(|word| word.contains(PORT));
    match given {
        [url] => Ok(url.clone()),
        [] if has_port => Ok(format!("127.0.0.1:{PORT}")),
        [] => Err("the server's port is unknown; put {{port}} in its command, or set url"),
        _ => Err("the plan starts one server, but url lists several; give one url"),
    }
}
