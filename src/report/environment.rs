//! The set-up of a run as names and values, for the workbook and the page.

use crate::model::dimension::{Aspect, Dimensions};
use crate::model::folder::RunFile;
use crate::model::results::cell::CellResult;
use itertools::Itertools;
use std::collections::{BTreeMap, BTreeSet};

/// The properties of the run, and then each set-up property with all the values that it had in the cells.
pub fn of(run: &RunFile, cells: &[CellResult]) -> Vec<(String, String)> {
    let host = &run.host;
    let client = format!("{}, {}, {} cores", host.name, host.system, host.cores);
    let mut environment = vec![
        ("inferload".to_owned(), run.version.clone()),
        ("started".to_owned(), run.started_at.clone()),
        ("run by".to_owned(), run.command.join(" ")),
        ("client host".to_owned(), client),
    ];
    for (name, values) in values_by_name(run, cells) {
        let separator = if name == "command" { "\n" } else { ", " };
        environment.push((name, values.iter().join(separator)));
    }
    environment
}

fn values_by_name(run: &RunFile, cells: &[CellResult]) -> BTreeMap<String, BTreeSet<String>> {
    let mut all: BTreeMap<String, BTreeSet<String>> = BTreeMap::new();
    let mut add = |name: &str, value: &str| {
        all.entry(name.to_owned()).or_default().insert(value.to_owned());
    };
    for cell in cells.iter().filter(|cell| cell.started_at.is_some()) {
        for (name, value) in Dimensions::of(cell, Aspect::is_set_up).by_name() {
            add(&name, &value);
        }
    }
    for gpus in &run.gpus {
        if let Some(cuda) = &gpus.cuda {
            add("CUDA", cuda);
        }
        if let Some(firmware) = gpus.devices.first().and_then(|gpu| gpu.vbios.as_ref()) {
            add("GPU firmware", firmware);
        }
    }
    all
}
