//! The server that an arm starts, put together from the layers of a plan.

use super::copies::{self, Copies};
use super::flags::Flags;
use super::layer::Layer;
use super::node::{Node, Shape};
use super::variables::Variables;
use crate::model::launch::{Launch, PORT};
use crate::model::numeral;
use anyhow::Result;
use itertools::Itertools;

pub(super) const SERVER_KEYS: [&str; 7] =
    ["command", "args", "env", "stop", "min-free-memory-gb", "copies", "gpus-per-copy"];

/// The server settings from the layers that have been read so far.
#[derive(Default)]
struct Description<'a> {
    launch: Launch,
    /// The `args` of all the layers. They are appended to the last `command`.
    args: Vec<String>,
    /// The node that errors refer to: the last `command`, or else the first server key. None if there is no
    /// server key.
    origin: Option<&'a Node>,
    copies: Copies<'a>,
}

/// The servers that the layers describe: none, one, or one for each copy. Any `url` is removed from the flags, and
/// becomes the address of the server.
pub fn launches(layers: &[Layer], variables: &Variables, flags: &mut Flags) -> Result<Vec<Launch>> {
    // This first reading only finds the copies, so any values will do for a copy's own variables.
    let outline = Description::read(layers, &copies::variables_of(0, "0", variables))?;
    let Some(origin) = outline.origin else { return Ok(Vec::new()) };
    let urls = flags.take_urls();
    let launch =
        |variables: &Variables| Description::read(layers, variables)?.finish(&urls, origin);
    let groups = outline.copies.gpu_groups(variables, outline.launch.visible_devices())?;
    if groups.is_empty() {
        return Ok(vec![launch(variables)?]);
    }
    let mut all = Vec::new();
    for (number, gpus) in groups.into_iter().enumerate() {
        all.push(copies::on_gpus(launch(&copies::variables_of(number, &gpus, variables))?, gpus));
    }
    if !all.iter().map(|launch| &launch.url).filter(|url| !url.contains(PORT)).all_unique() {
        return Err(origin.error(
            "each copy needs its own port; put {{port}} in the command, and in url if you set it",
        ));
    }
    Ok(all)
}

impl<'a> Description<'a> {
    fn read(layers: &[Layer<'a>], variables: &Variables) -> Result<Self> {
        let mut description = Self::default();
        for Layer { table, .. } in layers {
            let direct = table.entries()?.iter().filter(|(key, _)| key == "args" || key == "env");
            for (key, node) in table.entries_under("server")?.iter().chain(direct) {
                description.add(key, node, variables)?;
            }
        }
        Ok(description)
    }

    /// Builds the launch from the last `command`, and the arguments and environment of all the layers.
    fn finish(self, urls: &[String], origin: &Node) -> Result<Launch> {
        let Self { mut launch, args, .. } = self;
        if launch.command.is_empty() {
            return Err(origin
                .error("the server has no command; give one under [server] or [scenario.server]"));
        }
        launch.command.extend(args);
        launch.url = url(&launch, urls).map_err(|problem| origin.error(problem))?;
        Ok(launch)
    }

    fn add(&mut self, key: &str, node: &'a Node, variables: &Variables) -> Result<()> {
        if key == "command" || self.origin.is_none() {
            self.origin = Some(node);
        }
        match key {
            "command" => self.launch.command = words(node, variables)?,
            "args" => self.args.extend(words(node, variables)?),
            "stop" => self.launch.stop = words(node, variables)?,
            "copies" => self.copies.count = Some(node),
            "gpus-per-copy" => self.copies.gpus_each = Some(node),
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
