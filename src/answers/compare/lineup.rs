//! Compares any number of contenders with the first contender.

use super::Comparison;
use super::contender::Contender;
use super::failed::FailedLevel;
use super::gate::{Gate, Problem};
use super::history::History;
use super::speculation::Studies;
use super::threshold::Threshold;
use crate::model::results::cell::CellResult;
use itertools::Itertools;

/// The comparisons of all contenders with the first contender, which is the baseline.
pub struct Lineup {
    pub comparisons: Vec<Comparison>,
    /// One gate for each comparison. Empty if there is no threshold.
    pub gates: Vec<Gate>,
    pub speculation: Studies,
    pub history: Option<History>,
    pub tested: Vec<Tested>,
    /// The names of a plan's set-ups that have no successful cell. They are in no comparison.
    pub left_out: Vec<String>,
    /// The baseline's name, and an explanation of the numbers in it. None if the name has no numbers.
    pub key_to_names: Option<(String, String)>,
}

/// One of the compared set-ups.
pub struct Tested {
    pub name: String,
    pub hardware: Option<String>,
    /// Only the successful cells.
    pub cells: Vec<CellResult>,
}

impl Lineup {
    pub fn new(contenders: &[Contender], threshold: Option<&Threshold>) -> Self {
        let baseline = &contenders[0];
        let mut comparisons = Vec::new();
        let mut gates = Vec::new();
        for other in &contenders[1..] {
            let comparison =
                Comparison::new([&baseline.name, &other.name], &baseline.cells, &other.cells);
            gates.extend(threshold.map(|threshold| Gate::new(&comparison, threshold)));
            comparisons.push(comparison);
        }
        let key_to_names =
            Some((baseline.name.clone(), baseline.spelt_out())).filter(|(_, it)| !it.is_empty());
        let tested = contenders
            .iter()
            .map(|it| Tested {
                name: it.name.clone(),
                hardware: it
                    .good_cells()
                    .find_map(|cell| cell.labels.get("hardware").cloned())
                    .or(it.origin.hardware.clone()),
                cells: it.good_cells().cloned().collect(),
            })
            .collect();
        Self {
            tested,
            left_out: Vec::new(),
            key_to_names,
            comparisons,
            gates,
            speculation: Studies::new(contenders),
            history: History::new(contenders),
        }
    }

    /// Each level at which a set-up failed, or had corrupt output.
    pub fn failed_levels(&self) -> impl Iterator<Item = &FailedLevel> {
        self.comparisons
            .iter()
            .flat_map(|it| &it.failed)
            .unique_by(|level| (&level.run, &level.load))
    }

    pub fn regressions(&self) -> Vec<&Problem> {
        self.gates.iter().flat_map(|gate| &gate.regressions).collect()
    }
}
