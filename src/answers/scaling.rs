//! Cells set against the same cell of another configuration.

use super::Answer;
use crate::model::cell::{SCENARIO_LABEL, TP_LABELS};
use crate::model::dimension::{Aspect, Dimensions, OfWork};
use crate::model::group::group_by;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::ratio;
use itertools::Itertools;

/// The places of the sound cells that differ only in these labels, each with its throughput.
fn peers<'a>(cells: &'a [CellResult], axes: &[&str]) -> Vec<Vec<(usize, f64)>> {
    let key = |&(_, cell): &(usize, &'a CellResult)| {
        // A label that was only noted, such as the quantization, may go with the axis; precision never does.
        let tells_apart = |name: &str| {
            cell.settings.labels.contains_key(name)
                || name == "precision"
                || TP_LABELS.contains(&name)
        };
        let is_kept = |name: &str| {
            tells_apart(name)
                && !axes.contains(&name)
                && !(name == SCENARIO_LABEL && cell.labels.contains_key("model"))
        };
        let labels: Vec<_> = cell.labels.iter().filter(|(name, _)| is_kept(name)).collect();
        // Servers with other names are other models, unless a label says that they are one.
        let model = if axes.contains(&"model") { None } else { cell.model() };
        let task = Dimensions::of(cell, |aspect| match aspect {
            Aspect::Work(part) => part != OfWork::Model,
            Aspect::Load(_) | Aspect::Repeat => true,
            _ => false,
        });
        (labels, model, task, cell.headline.map(|headline| headline.basis))
    };
    let on_axis = |cell: &CellResult| -> Vec<Option<String>> {
        axes.iter().map(|axis| cell.labels.get(*axis).cloned()).collect()
    };
    let sound = cells.iter().enumerate().filter(|(_, cell)| cell.sound_headline().is_some());
    let mut groups = Vec::new();
    for group in group_by(sound, key) {
        // Scenarios that each have a place on the axis, as two engines do, are not one series.
        let places = group_by(&group, |(_, cell)| on_axis(cell));
        let has_rivals = places.iter().any(|same| same.len() > 1);
        let scenario = |(_, cell): &(usize, &CellResult)| {
            has_rivals.then(|| cell.labels.get(SCENARIO_LABEL).cloned())
        };
        groups.extend(group_by(group, scenario));
    }
    let rates = |group: Vec<(usize, &CellResult)>| {
        group.into_iter().filter_map(|(place, cell)| Some((place, cell.throughput()?))).collect()
    };
    groups.into_iter().map(rates).collect()
}

pub struct Speedups;

impl Answer for Speedups {
    fn work_out(&self, results: &mut Results) {
        fill(&mut results.cells);
    }
}

fn fill(cells: &mut [CellResult]) {
    for group in peers(cells, &TP_LABELS) {
        let sizes: Vec<_> = group
            .iter()
            .filter_map(|&(place, rate)| Some((place, rate, cells[place].tensor_parallel()?)))
            .collect();
        let Some(&(_, least_rate, least)) = sizes.iter().min_by(|a, b| a.2.total_cmp(&b.2)) else {
            continue;
        };
        sizes.iter().for_each(|&(place, rate, size)| {
            cells[place].scaling.tp_scaling_efficiency = ratio(rate, least_rate * size / least)
        });
    }
    for (axis, value) in
        cells.iter().map(|cell| cell.goals.baseline.clone()).unique().collect::<Vec<_>>()
    {
        fill_speedups(cells, &axis, &value);
    }
}

/// Of the cells whose baseline is the one with this value on this axis.
fn fill_speedups(cells: &mut [CellResult], axis: &str, value: &str) {
    for group in peers(cells, &[axis]) {
        let is_baseline = |&&(place, _): &&(usize, f64)| {
            cells[place].labels.get(axis).is_some_and(|label| label.eq_ignore_ascii_case(value))
        };
        let Some(&(_, baseline)) = group.iter().find(is_baseline) else { continue };
        for (place, rate) in group {
            let cell = &mut cells[place];
            if cell.goals.baseline.0 == axis && cell.goals.baseline.1 == value {
                cell.scaling.speedup = ratio(rate, baseline);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn efficiency_is_against_the_smallest_size_and_speedup_against_bf16() {
        let cell = |(size, precision, throughput): (u32, &str, f64)| {
            let mut cell = CellResult::serving(8, throughput);
            cell.labels = [
                ("tensor_parallel".into(), size.to_string()),
                ("precision".into(), precision.into()),
            ]
            .into();
            cell
        };
        let mut cells = [
            (1, "BF16", 100.0),
            (2, "BF16", 185.0),
            (4, "BF16", 330.0),
            (8, "BF16", 540.0),
            (2, "FP8", 370.0),
        ]
        .map(cell);
        fill(&mut cells);
        assert_eq!(
            cells.each_ref().map(|cell| cell.scaling.tp_scaling_efficiency.unwrap()),
            [1.0, 0.925, 0.825, 0.675, 1.0]
        );
        assert_eq!(cells[4].scaling.speedup, Some(2.0));
    }
}
