//! What differed between the set-ups of cells.

use super::result::CellResult;
use crate::model::cell::Cell;
use serde::Serialize;
use serde_json::{Value, json};
use std::collections::BTreeMap;

#[derive(Clone, Debug, Serialize)]
pub struct Difference {
    pub name: String,
    /// One for each set-up.
    pub values: Vec<Option<String>>,
}

impl Difference {
    pub fn joined(&self, joint: &str) -> String {
        self.values
            .iter()
            .map(|value| value.as_deref().unwrap_or("none"))
            .collect::<Vec<_>>()
            .join(joint)
    }
}

impl std::fmt::Display for Difference {
    fn fmt(&self, f: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(f, "{} ({})", self.name, self.joined(" → "))
    }
}

pub fn describe(cell: &CellResult) -> BTreeMap<String, String> {
    let (server, gpu) = (&cell.server.identity, cell.gpu.as_ref());
    let known = json!({
        "server": server.kind.name(),
        "version": server.version,
        "model": server.model,
        "slots": server.slots,
        "context": server.context,
        "simulated": server.simulated.then_some(true),
        "cache_control": cell.workload.cache_control,
        "speculation": cell.speculation.as_ref().map(|_| "on"),
        "http": cell.client.http,
        "gpus": gpu.map(|gpu| format!("{} × {}", gpu.count, gpu.devices.first().and_then(|first| first.device.name.as_deref()).unwrap_or("GPU"))),
        "driver": gpu.map(|gpu| &gpu.driver),
    });
    let launch = cell.server.launch.as_ref().map(|started| &started.launch);
    let mut started: Value = launch
        .into_iter()
        .flat_map(|launch| &launch.env)
        .map(|(name, value)| (format!("${name}"), value.as_str()))
        .collect();
    started["command"] = json!(launch.map(|launch| launch.command.join(" ")));
    let parts = [json!(cell.settings.work), known, json!(cell.labels), started];
    let fields =
        parts.iter().filter_map(Value::as_object).flatten().filter(|(_, value)| !value.is_null());
    fields
        .map(|(name, value)| {
            (name.clone(), value.as_str().map_or_else(|| value.to_string(), str::to_owned))
        })
        .collect()
}

/// How the load was sent, other than its level.
fn describe_load(cell: &CellResult) -> BTreeMap<String, String> {
    let Cell { load, timeout, stall_timeout, watchdog, .. } = &cell.settings;
    let settings = [
        ("arrival", load.arrival().map(|arrival| arrival.to_string())),
        ("ramp", (load.ramp.0 > 0).then(|| load.ramp.to_string())),
        ("warmup", Some(load.warmup.map_or("the default".to_owned(), |given| given.to_string()))),
        ("requests", load.requests.map(|count| count.to_string())),
        ("duration", load.duration.map(|time| time.to_string())),
        ("drain", load.drain.map(|time| time.to_string())),
        ("timeout", Some(timeout.to_string())),
        ("stall-timeout", Some(stall_timeout.to_string())),
        ("watchdog", watchdog.map(|time| time.to_string())),
    ];
    settings.into_iter().filter_map(|(name, value)| Some((name.to_owned(), value?))).collect()
}

/// In the server and in what it was sent.
pub fn differences(cells: &[&CellResult]) -> Vec<Difference> {
    between(&cells.iter().map(|cell| describe(cell)).collect::<Vec<_>>())
}

pub fn load_differences(cells: &[&CellResult]) -> Vec<Difference> {
    between(&cells.iter().map(|cell| describe_load(cell)).collect::<Vec<_>>())
}

fn between(setups: &[BTreeMap<String, String>]) -> Vec<Difference> {
    let names: std::collections::BTreeSet<&String> =
        setups.iter().flat_map(BTreeMap::keys).collect();
    let of = |name: &String| Difference {
        name: name.clone(),
        values: setups.iter().map(|setup| setup.get(name).cloned()).collect(),
    };
    names
        .into_iter()
        .map(of)
        .filter(|difference| difference.values.windows(2).any(|pair| pair[0] != pair[1]))
        .collect()
}
