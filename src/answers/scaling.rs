//! Compares each cell with the same cell of another configuration.

use super::answer::Answer;
use super::finding::Fact;
use super::indexed::{IndexedCell, indexed};
use crate::model::cell::{MODEL_LABEL, PRECISION_LABEL, SCENARIO_LABEL, TP_LABELS};
use crate::model::dimension::{Aspect, Dimensions, OfWork};
use crate::model::group::group_by;
use crate::model::length::Length;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::{median, ratio};
use crate::model::results::headline::Basis;
use itertools::Itertools;

pub struct Speedups;

/// A valid cell in a group of comparable cells.
#[derive(Clone, Copy)]
struct Peer {
    index: usize,
    throughput: f64,
}

/// What peers have in common.
#[derive(PartialEq, Eq, Hash)]
struct PeerKey<'a> {
    labels: Vec<(&'a String, &'a String)>,
    model: Option<&'a str>,
    task: Dimensions,
    basis: Option<Basis>,
}

impl Answer for Speedups {
    fn work_out(&self, results: &mut Results) {
        fill(&mut results.cells);
    }

    fn of_run<'a>(&self, results: &'a Results) -> Vec<Fact<'a>> {
        let Some(first) = results.cells.first() else { return Vec::new() };
        let (label, baseline) = &first.goals.baseline;
        let of_value = |cells: Vec<&'a CellResult>| {
            let value =
                cells[0].labels.get(label).filter(|it| !it.eq_ignore_ascii_case(baseline))?;
            Some((value.as_str(), median(cells.iter().filter_map(|cell| cell.scaling.speedup))?))
        };
        let speedups = group_by(&results.cells, |cell| cell.labels.get(label))
            .into_iter()
            .filter_map(of_value)
            .collect_vec();
        let tp_doubling = median(efficiencies_of_a_doubling(&results.cells).into_iter());
        Vec::from_iter((!speedups.is_empty() || tp_doubling.is_some()).then_some(Fact::Scaling {
            baseline,
            speedups,
            tp_doubling,
        }))
    }
}

/// The scaling efficiency of each cell per doubling of the tensor-parallel size. It is relative to the
/// smallest size at which the configuration worked.
fn efficiencies_of_a_doubling(cells: &[CellResult]) -> Vec<f64> {
    let known = cells.iter().filter_map(|cell| {
        Some((cell, cell.tensor_parallel()?, cell.scaling.tp_scaling_efficiency?))
    });
    let mut all = Vec::new();
    for sizes in group_by(known, |(cell, ..)| {
        (
            cell.model(),
            cell.labels.get(PRECISION_LABEL),
            cell.settings.work.first_tokens().map(Length::most),
        )
    }) {
        let smallest = sizes.iter().map(|(_, size, _)| *size).fold(f64::INFINITY, f64::min);
        let larger = sizes.iter().filter(|(_, size, _)| *size > smallest);
        all.extend(larger.map(|(_, size, share)| share.powf((size / smallest).log2().recip())));
    }
    all
}

fn fill(cells: &mut [CellResult]) {
    for group in peers(cells, &TP_LABELS) {
        fill_efficiencies(cells, &group);
    }
    let baselines: Vec<_> =
        cells.iter().map(|cell| &cell.goals.baseline).unique().cloned().collect();
    for baseline in &baselines {
        fill_speedups(cells, baseline);
    }
}

/// Sets each peer's scaling efficiency, relative to the peer with the smallest tensor-parallel size.
fn fill_efficiencies(cells: &mut [CellResult], group: &[Peer]) {
    let with_size = |&peer: &Peer| Some((peer, cells[peer.index].tensor_parallel()?));
    let sized: Vec<(Peer, f64)> = group.iter().filter_map(with_size).collect();
    let Some(&(smallest, least_size)) = sized.iter().min_by(|(_, a), (_, b)| a.total_cmp(b)) else {
        return;
    };
    for (peer, size) in sized {
        let ideal = smallest.throughput * size / least_size;
        cells[peer.index].scaling.tp_scaling_efficiency = ratio(peer.throughput, ideal);
    }
}

/// Sets the speed-up of the cells whose goals have this baseline. `baseline` is a label and its value.
fn fill_speedups(cells: &mut [CellResult], baseline: &(String, String)) {
    let (axis, value) = baseline;
    for group in peers(cells, &[axis]) {
        let has_the_value = |peer: &&Peer| {
            let label = cells[peer.index].labels.get(axis);
            label.is_some_and(|label| label.eq_ignore_ascii_case(value))
        };
        let Some(reference) = group.iter().find(has_the_value) else { continue };
        for peer in &group {
            let cell = &mut cells[peer.index];
            if cell.goals.baseline == *baseline {
                cell.scaling.speedup = ratio(peer.throughput, reference.throughput);
            }
        }
    }
}

/// The groups of valid cells that differ only in the labels that `axes` names.
fn peers(cells: &[CellResult], axes: &[&str]) -> Vec<Vec<Peer>> {
    let valid = indexed(cells).filter(|entry| entry.cell.valid_headline().is_some());
    let mut groups = Vec::new();
    for group in group_by(valid, |entry| PeerKey::of(entry.cell, axes)) {
        // Scenarios with the same value on the axis, such as two engines, are separate series.
        let has_rivals = !group.iter().map(|entry| values_on(axes, entry.cell)).all_unique();
        if has_rivals {
            groups.extend(group_by(group, |entry| entry.cell.labels.get(SCENARIO_LABEL)));
        } else {
            groups.push(group);
        }
    }
    let peer = |entry: &IndexedCell| {
        Some(Peer { index: entry.index, throughput: entry.cell.throughput()? })
    };
    groups.iter().map(|group| group.iter().filter_map(peer).collect()).collect()
}

fn values_on<'a>(axes: &[&str], cell: &'a CellResult) -> Vec<Option<&'a String>> {
    axes.iter().map(|axis| cell.labels.get(*axis)).collect()
}

impl<'a> PeerKey<'a> {
    fn of(cell: &'a CellResult, axes: &[&str]) -> Self {
        let must_match = |name: &str| !axes.contains(&name) && defines_a_configuration(cell, name);
        Self {
            labels: cell.labels.iter().filter(|(name, _)| must_match(name)).collect(),
            // Different model names mean different models, unless a label says that the model is the same.
            model: if axes.contains(&MODEL_LABEL) { None } else { cell.model() },
            task: Dimensions::of(cell, |aspect| match aspect {
                Aspect::Work(part) => part != OfWork::Model,
                Aspect::Load(_) | Aspect::Repeat => true,
                _ => false,
            }),
            basis: cell.headline.map(|headline| headline.basis),
        }
    }
}

/// Whether a different value of this label means a different configuration.
fn defines_a_configuration(cell: &CellResult, label: &str) -> bool {
    if label == SCENARIO_LABEL && cell.labels.contains_key(MODEL_LABEL) {
        return false;
    }
    // A purely descriptive label, such as the quantization, may change together with the axis. Precision and
    // the tensor-parallel size always define a configuration.
    cell.settings.labels.contains_key(label)
        || label == PRECISION_LABEL
        || TP_LABELS.contains(&label)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn efficiency_is_against_the_smallest_size_and_speedup_against_bf16() {
        let cell = |size: u32, precision: &str, throughput: f64| {
            let mut cell = CellResult::serving(8, throughput);
            cell.labels = [
                ("tensor_parallel".into(), size.to_string()),
                ("precision".into(), precision.into()),
            ]
            .into();
            cell
        };
        let mut cells = [
            cell(1, "BF16", 100.0),
            cell(2, "BF16", 185.0),
            cell(4, "BF16", 330.0),
            cell(8, "BF16", 540.0),
            cell(2, "FP8", 370.0),
        ];
        fill(&mut cells);
        assert_eq!(
            cells.each_ref().map(|cell| cell.scaling.tp_scaling_efficiency.unwrap()),
            [1.0, 0.925, 0.825, 0.675, 1.0]
        );
        assert_eq!(cells[4].scaling.speedup, Some(2.0));
    }
}
