//! The settings that tell the rows of a summary apart.

use crate::analysis::result::CellResult;
use crate::model::length::Length;
use crate::model::text::count;
use std::collections::BTreeSet;

/// A setting that may differ from cell to cell.
pub struct Dimension {
    pub title: String,
    pub values: Vec<Option<String>>,
}

impl Dimension {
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
pub fn name(row: usize, dimensions: &[Dimension]) -> Vec<String> {
    let varying = dimensions.iter().filter(|dimension| dimension.varies());
    varying
        .filter_map(|dimension| {
            Some(format!("{} {}", dimension.title, dimension.values[row].as_ref()?))
        })
        .collect()
}

pub fn dimensions(cells: &[CellResult]) -> Vec<Dimension> {
    let of = |title: &str, value: &dyn Fn(&CellResult) -> Option<String>| Dimension {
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
    let mut dimensions: Vec<_> =
        labels.into_iter().map(|key| of(key, &|cell| cell.labels.get(key).cloned())).collect();
    // Where no label names the model, the servers' own names for it may be what differs.
    let served = || cells.iter().filter_map(|cell| cell.server.identity.model.as_ref());
    let differs_unlabelled = cells.iter().all(|cell| !cell.labels.contains_key("model"))
        && served().zip(served().skip(1)).any(|(one, next)| one != next);
    dimensions.push(of("model", &|cell| {
        if differs_unlabelled { &cell.server.identity.model } else { &cell.settings.work.model }
            .clone()
    }));
    dimensions.push(of("thinking", &|cell| {
        cell.settings.work.generation.thinking.map(|on| if on { "on" } else { "off" }.to_owned())
    }));
    dimensions.push(of("prompts", &|cell| {
        cell.settings.work.dataset().map(str::to_owned).or(cell
            .settings
            .work
            .trace()
            .map(str::to_owned))
    }));
    dimensions.push(of("in", &|cell| length(cell.settings.work.input_tokens())));
    dimensions.push(of("out", &|cell| length(cell.settings.work.output_tokens.as_ref())));
    dimensions
}
