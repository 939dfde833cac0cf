//! The settings that tell the rows of a summary apart.

use crate::model::agents::Pace;
use crate::model::cell::{Labels, MODEL_LABEL};
use crate::model::length::Length;
use crate::model::results::cell::CellResult;
use crate::model::text::count;
use itertools::Itertools;
use std::collections::BTreeSet;

/// A setting that may differ from cell to cell.
pub struct RowKey {
    pub title: String,
    pub values: Vec<Option<String>>,
}

impl RowKey {
    pub fn varies(&self) -> bool {
        !self.values.iter().all_equal()
    }
}

pub fn of(cells: &[CellResult]) -> Vec<RowKey> {
    let key = |title: &str, value: &dyn Fn(&CellResult) -> Option<String>| RowKey {
        title: title.to_owned(),
        values: cells.iter().map(value).collect(),
    };
    let labels: BTreeSet<&String> =
        cells.iter().flat_map(|cell| telling_labels(cell).keys()).collect();
    let mut row_keys = Vec::new();
    for label in labels {
        row_keys.push(key(label, &|cell| cell.labels.get(label).cloned()));
    }
    if only_servers_tell_models_apart(cells) {
        row_keys.push(key("model", &|cell| cell.server.identity.model.clone()));
    } else {
        row_keys.push(key("model", &|cell| cell.settings.work.model.clone()));
    }
    row_keys.push(key("thinking", &thinking));
    row_keys.push(key("prompts", &prompts_file));
    row_keys.push(key("speed", &|cell| cell.settings.work.pace().map(Pace::speed)));
    row_keys.push(key("depth", &|cell| Some(count(cell.settings.work.depth.into()))));
    row_keys.push(key("batch", &|cell| cell.settings.work.batch.map(|texts| count(texts.into()))));
    row_keys.push(key("images", &images));
    row_keys.push(key("in", &|cell| cell.settings.work.first_tokens().map(length)));
    row_keys.push(key("out", &|cell| cell.settings.work.output_tokens.as_ref().map(length)));
    row_keys
}

/// The settings in which a row differs from others, apart from its load.
pub fn name(row: usize, row_keys: &[RowKey]) -> Vec<String> {
    let varying = row_keys.iter().filter(|key| key.varies());
    varying.filter_map(|key| Some(format!("{} {}", key.title, key.values[row].as_ref()?))).collect()
}

/// Notes on the set-up tell rows apart only where runs were joined.
fn telling_labels(cell: &CellResult) -> &Labels {
    if cell.source.is_some() { &cell.labels } else { &cell.settings.labels }
}

/// Where no label names the model, the servers' own names for it may be what differs.
fn only_servers_tell_models_apart(cells: &[CellResult]) -> bool {
    let is_labelled = cells.iter().any(|cell| cell.labels.contains_key(MODEL_LABEL));
    let mut served = cells.iter().filter_map(|cell| cell.server.identity.model.as_ref());
    !is_labelled && !served.all_equal()
}

fn thinking(cell: &CellResult) -> Option<String> {
    let word = if cell.settings.work.generation.thinking? { "on" } else { "off" };
    Some(word.to_owned())
}

fn images(cell: &CellResult) -> Option<String> {
    Some(
        cell.settings
            .work
            .images
            .map_or("0".to_owned(), |it| format!("{} × {}", it.count, it.size)),
    )
}

fn prompts_file(cell: &CellResult) -> Option<String> {
    cell.settings.work.source().map(str::to_owned)
}

fn length(length: &Length) -> String {
    if length.is_fixed() { count(length.most().into()) } else { length.to_string() }
}
