//! The settings that tell the rows of a summary apart.

use crate::model::length::Length;
use crate::model::results::cell::CellResult;
use crate::model::text::count;
use std::collections::BTreeSet;

/// A setting that may differ from cell to cell.
pub struct RowKey {
    pub title: String,
    pub values: Vec<Option<String>>,
}

impl RowKey {
    pub fn varies(&self) -> bool {
        self.values.windows(2).any(|pair| pair[0] != pair[1])
    }
}

fn length(length: Option<&Length>) -> Option<String> {
    length.map(
        |length| {
            if length.is_fixed() { count(length.most().into()) } else { length.to_string() }
        },
    )
}

/// The settings in which a row differs from others, apart from its load.
pub fn name(row: usize, row_keys: &[RowKey]) -> Vec<String> {
    let varying = row_keys.iter().filter(|key| key.varies());
    varying.filter_map(|key| Some(format!("{} {}", key.title, key.values[row].as_ref()?))).collect()
}

pub fn of(cells: &[CellResult]) -> Vec<RowKey> {
    let of = |title: &str, value: &dyn Fn(&CellResult) -> Option<String>| RowKey {
        title: title.to_owned(),
        values: cells.iter().map(value).collect(),
    };
    // Notes on the set-up tell rows apart only where runs were joined.
    let labels: BTreeSet<&String> = cells
        .iter()
        .flat_map(|cell| {
            if cell.source.is_some() { cell.labels.keys() } else { cell.settings.labels.keys() }
        })
        .collect();
    let mut row_keys: Vec<_> =
        labels.into_iter().map(|key| of(key, &|cell| cell.labels.get(key).cloned())).collect();
    // Where no label names the model, the servers' own names for it may be what differs.
    let served = || cells.iter().filter_map(|cell| cell.server.identity.model.as_ref());
    let differs_unlabelled = cells.iter().all(|cell| !cell.labels.contains_key("model"))
        && served().zip(served().skip(1)).any(|(one, next)| one != next);
    row_keys.push(of("model", &|cell| {
        if differs_unlabelled { &cell.server.identity.model } else { &cell.settings.work.model }
            .clone()
    }));
    row_keys.push(of("thinking", &|cell| {
        cell.settings.work.generation.thinking.map(|on| if on { "on" } else { "off" }.to_owned())
    }));
    row_keys.push(of("prompts", &|cell| {
        cell.settings.work.dataset().map(str::to_owned).or(cell
            .settings
            .work
            .trace()
            .map(str::to_owned))
    }));
    row_keys.push(of("in", &|cell| length(cell.settings.work.input_tokens())));
    row_keys.push(of("out", &|cell| length(cell.settings.work.output_tokens.as_ref())));
    row_keys
}
