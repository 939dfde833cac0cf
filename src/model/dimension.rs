//! The ways in which two cells can differ. The code selects some of these dimensions to group cells into
//! curves, to match cells, and to distinguish set-ups.

use super::cell::{Cell, SERVER_LABELS};
use super::launch::Started;
use super::results::cell::CellResult;
use super::work::{Class, Work};
use indexmap::IndexMap;
use itertools::Itertools;
use schemars::JsonSchema;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeSet;
use std::fmt;

/// The name of the dimension that holds the command of a server that inferload started.
pub const COMMAND: &str = "command";

/// What a dimension is about.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Aspect {
    /// A label in the cell's settings, such as the scenario or a matrix value.
    Label,
    /// A label that only describes the set-up.
    Note,
    Work(OfWork),
    Load(OfLoad),
    Timeout,
    Repeat,
    Server(OfServer),
    /// The command and the environment of a server that a plan started.
    Launch,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OfWork {
    Model,
    Thinking,
    /// Whether the throughput counts input tokens or output tokens.
    Counted,
    Dataset,
    Length,
    Other,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OfLoad {
    Level,
    /// An open loop's limit on requests in flight.
    Limit,
    Arrival,
    /// How the load begins and ends.
    Extent,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum OfServer {
    /// The server's kind and model.
    Identity,
    Detail,
}

impl Aspect {
    /// Whether the aspect is part of a cell's id.
    pub fn is_setting(self) -> bool {
        !matches!(self, Self::Note | Self::Server(_) | Self::Launch)
    }

    pub fn is_label_or_work(self) -> bool {
        matches!(self, Self::Label | Self::Work(_))
    }

    /// Whether the aspect describes the server or the content of the requests.
    pub fn is_set_up(self) -> bool {
        !matches!(self, Self::Load(_) | Self::Timeout | Self::Repeat)
    }

    /// Whether the aspect describes how the load was sent, apart from the load level.
    pub fn is_manner_of_load(self) -> bool {
        matches!(self, Self::Load(OfLoad::Arrival | OfLoad::Extent) | Self::Timeout)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
struct Dimension {
    aspect: Aspect,
    name: String,
    value: String,
}

/// The selected dimensions of a cell. Two cells have equal `Dimensions` if they agree in the selected
/// aspects.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Dimensions(Vec<Dimension>);

impl Dimensions {
    pub fn of(cell: &CellResult, wanted: impl Fn(Aspect) -> bool) -> Self {
        let mut all = Self::default();
        all.add_work(&cell.settings.work);
        all.add_load(&cell.settings);
        all.add_server(cell);
        for (name, value) in &cell.labels {
            let is_setting = cell.settings.labels.contains_key(name);
            all.add(if is_setting { Aspect::Label } else { Aspect::Note }, name, value);
        }
        if let Some(Started { launch, .. }) = &cell.server.launch {
            for (name, value) in &launch.env {
                all.add(Aspect::Launch, &format!("${name}"), value);
            }
            all.add(Aspect::Launch, COMMAND, launch.command.join(" "));
        }
        all.0.retain(|dimension| wanted(dimension.aspect));
        all
    }

    pub fn without(mut self, name: &str) -> Self {
        self.0.retain(|dimension| dimension.name != name);
        self
    }

    pub fn into_values(self) -> impl Iterator<Item = String> {
        self.0.into_iter().map(|dimension| dimension.value)
    }

    /// The value of each dimension, by name. Several dimensions can have the same name, such as `model`. A
    /// label then overrides the value that the server reports, and that value overrides the requested value.
    pub fn by_name(self) -> IndexMap<String, String> {
        self.0.into_iter().map(|dimension| (dimension.name, dimension.value)).collect()
    }

    /// Adds a dimension, unless its value is null.
    fn add(&mut self, aspect: Aspect, name: &str, value: impl Serialize) {
        let value = match json!(value) {
            Value::Null => return,
            Value::String(text) => text,
            other => other.to_string(),
        };
        self.0.push(Dimension { aspect, name: name.to_owned(), value });
    }

    /// Adds the workload's settings. They are read from the serialised form, so that no setting can be
    /// forgotten.
    fn add_work(&mut self, work: &Work) {
        for (name, value) in json!(work).as_object().into_iter().flatten() {
            let part = match name.as_str() {
                "model" => OfWork::Model,
                "thinking" => OfWork::Thinking,
                "counted" => OfWork::Counted,
                "dataset" => OfWork::Dataset,
                "batch" | "images" | "image_size" => OfWork::Length,
                "input_tokens" | "output_tokens" | "depth" | "agents" | "pace" => OfWork::Length,
                _ => OfWork::Other,
            };
            match (name.as_str(), value) {
                ("agents" | "pace", Value::Object(settings)) => {
                    settings
                        .iter()
                        .for_each(|(name, value)| self.add(Aspect::Work(part), name, value));
                }
                ("mix", _) => work.classes().iter().for_each(|class| self.add_class(class)),
                _ => self.add(Aspect::Work(part), name, value),
            }
        }
    }

    fn add_class(&mut self, class: &Class) {
        let mut class_dimensions = Self::default();
        class_dimensions.add(Aspect::Work(OfWork::Other), "weight", class.weight);
        class_dimensions.add_work(&class.work);
        for Dimension { name, value, .. } in class_dimensions.0 {
            self.add(Aspect::Work(OfWork::Other), &format!("{}.{name}", class.name), value);
        }
    }

    fn add_load(&mut self, settings: &Cell) {
        let load = &settings.load;
        self.add(Aspect::Load(OfLoad::Level), "load", load.describe());
        if load.is_open() {
            self.add(Aspect::Load(OfLoad::Limit), "limit", load.concurrency().unwrap_or(u32::MAX));
        }
        self.add(Aspect::Load(OfLoad::Arrival), "arrival", load.arrival());

        let extent = Aspect::Load(OfLoad::Extent);
        if load.ramp.0 > 0 {
            self.add(extent, "ramp", load.ramp);
        }
        match load.warmup {
            Some(warmup) => self.add(extent, "warmup", warmup),
            None => self.add(extent, "warmup", "the default"),
        }
        self.add(extent, "requests", load.requests);
        self.add(extent, "duration", load.duration);
        self.add(extent, "drain", load.drain);
        self.add(extent, "within", load.within);
        self.add(extent, "min-requests", load.min_requests);

        self.add(Aspect::Timeout, "timeout", settings.timeout);
        self.add(Aspect::Timeout, "stall-timeout", settings.stall_timeout);
        self.add(Aspect::Timeout, "watchdog", settings.watchdog);
        self.add(Aspect::Repeat, "repeat", settings.repeat);
    }

    fn add_server(&mut self, cell: &CellResult) {
        let server = &cell.server.identity;
        self.add(Aspect::Server(OfServer::Identity), "server", server.kind.name());
        self.add(Aspect::Server(OfServer::Identity), "model", &server.model);

        let detail = Aspect::Server(OfServer::Detail);
        self.add(detail, "version", &server.version);
        self.add(detail, "slots", server.slots);
        self.add(detail, "context", server.context);
        if server.simulated {
            self.add(detail, "simulated", true);
        }
        self.add(detail, "cache_control", cell.workload.cache_control);
        if !cell.workload.session_headers.is_empty() {
            self.add(detail, "session-header", cell.workload.session_headers.join(", "));
        }
        if cell.speculation.is_some() {
            self.add(detail, "speculation", "on");
        }
        let kv_type =
            cell.server.metrics.as_ref().and_then(|metrics| metrics.kv_cache_dtype.as_ref());
        self.add(detail, "kv_cache_dtype", kv_type.filter(|&name| name != "auto"));
        self.add(detail, "http", cell.client.http);
        self.add(detail, "multiplex", cell.client.streams_per_connection.filter(|&most| most > 1));
        if let Some(gpus) = &cell.gpu {
            let name = gpus.devices.first().and_then(|first| first.device.name.as_deref());
            self.add(detail, "gpus", format!("{} × {}", gpus.count, name.unwrap_or("GPU")));
            self.add(detail, "driver", &gpus.driver);
        }
    }
}

/// A cell's dimensions, without the label that distinguishes the servers that were measured at the same time.
pub fn on_any_server(cell: &CellResult, wanted: fn(Aspect) -> bool) -> Dimensions {
    SERVER_LABELS.into_iter().fold(Dimensions::of(cell, wanted), Dimensions::without)
}

/// A dimension whose value is not the same in all set-ups.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Difference {
    pub name: String,
    /// The value in each set-up. A value is None if the set-up does not have this dimension.
    pub values: Vec<Option<String>>,
}

impl Difference {
    /// Whether a server may have this setting without reporting it. Any other absent setting was not given.
    pub fn is_partly_unreported(&self) -> bool {
        const FROM_THE_SERVER: [&str; 5] =
            ["slots", "context", "version", "speculation", "kv_cache_dtype"];
        FROM_THE_SERVER.contains(&self.name.as_str()) && self.values.contains(&None)
    }

    pub fn joined(&self, joint: &str) -> String {
        let absent = if self.is_partly_unreported() { "unknown" } else { "not set" };
        self.values.iter().map(|value| value.as_deref().unwrap_or(absent)).join(joint)
    }
}

impl fmt::Display for Difference {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match &self.values[..] {
            [Some(before), Some(after)] if self.name == COMMAND => {
                write!(f, "{COMMAND} ({})", changed_words(before, after).join(" → "))
            }
            _ => write!(f, "{} ({})", self.name, self.joined(" → ")),
        }
    }
}

/// Shortens two commands by removing the words that both start with and end with. A flag stays with its
/// value.
fn changed_words(before: &str, after: &str) -> [String; 2] {
    let [old_words, new_words] = [before, after].map(|command| command.split(' ').collect_vec());
    let mut start = old_words.iter().zip(&new_words).take_while(|(a, b)| a == b).count();
    let from_the_end = old_words[start..].iter().rev().zip(new_words[start..].iter().rev());
    let end = from_the_end.take_while(|(a, b)| a == b).count();
    let is_a_value = |words: &[&str]| words.get(start).is_some_and(|word| !word.starts_with('-'));
    if start > 0 && is_a_value(&old_words) && is_a_value(&new_words) {
        start -= 1;
    }
    [old_words, new_words].map(|words| {
        let changed = words[start..words.len() - end].iter().copied();
        let [opening, closing] = [start, end].map(|left_out| (left_out > 0).then_some("…"));
        opening
            .into_iter()
            .chain(changed)
            .chain(closing)
            .dedup_by(|a, b| a == b && *a == "…")
            .join(" ")
    })
}

/// The dimensions that differ between the cells, in alphabetical order.
pub fn differences(cells: &[&CellResult], wanted: fn(Aspect) -> bool) -> Vec<Difference> {
    let all: Vec<_> = cells.iter().map(|cell| Dimensions::of(cell, wanted).by_name()).collect();
    let names: BTreeSet<&String> = all.iter().flat_map(IndexMap::keys).collect();
    let mut differences = Vec::new();
    for name in names {
        let values: Vec<_> = all.iter().map(|one| one.get(name).cloned()).collect();
        if !values.iter().all_equal() {
            differences.push(Difference { name: name.clone(), values });
        }
    }
    differences
}

#[cfg(test)]
mod tests {
    use super::changed_words;

    #[test]
    fn commands_are_shown_by_the_words_in_which_they_differ() {
        assert_eq!(changed_words("serve -n 3 -v", "serve -n 8 -v"), ["… -n 3 …", "… -n 8 …"]);
        assert_eq!(changed_words("serve -v", "serve -v -n 8"), ["…", "… -n 8"]);
        assert_eq!(changed_words("one -v", "other -v"), ["one …", "other …"]);
    }
}
