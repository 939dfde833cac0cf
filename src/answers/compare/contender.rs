//! One side of a comparison: a whole run, or one arm of a plan's run.

use super::measured::Measured;
use crate::model::folder::CellStatus;
use crate::model::group::group_by;
use crate::model::results::cell::CellResult;
use itertools::Itertools;
use std::path::{Path, PathBuf};

#[derive(Default)]
pub struct Contender {
    pub name: String,
    pub cells: Vec<Measured>,
    pub origin: Origin,
}

/// The run that a contender came from.
#[derive(Clone, Default)]
pub struct Origin {
    pub folder: PathBuf,
    pub command: Vec<String>,
    pub hardware: Option<String>,
    /// Whether the contender is one of several arms of the run.
    pub is_a_plan: bool,
}

impl Contender {
    /// Splits a run into one arm for each scenario and matrix combination, in the plan's order.
    pub fn into_arms(self) -> Vec<Self> {
        let origin = Origin { is_a_plan: true, ..self.origin };
        let mut arms = Vec::new();
        for mut cells in group_by(self.cells, |measured| measured.cell.settings.labels.clone()) {
            let name = cells[0].cell.settings.labels.values().join("-");
            // The labels have separated the arms. If they stayed, cells of different arms would not match.
            for measured in &mut cells {
                measured.cell.settings.labels.clear();
            }
            arms.push(Self { name, cells, origin: origin.clone() });
        }
        arms
    }

    /// Explains the numbers in an arm's name by their label keys, as in `slots 2, ubatch 512`. Empty if the
    /// name has no numbers, or if the contender is a whole run.
    pub fn spelt_out(&self) -> String {
        let Some(first) = self.cells.first().filter(|_| self.origin.is_a_plan) else {
            return String::new();
        };
        let in_name = first
            .cell
            .labels
            .iter()
            .filter(|(_, value)| self.name.split('-').any(|it| it == *value));
        let numbers = in_name.filter(|(_, value)| value.parse::<f64>().is_ok());
        numbers.map(|(key, value)| format!("{key} {value}")).join(", ")
    }

    pub fn has_failed(&self) -> bool {
        self.good_cells().next().is_none()
    }

    pub fn good_cells(&self) -> impl Iterator<Item = &CellResult> + Clone {
        let all = self.cells.iter().map(|measured| &measured.cell);
        all.filter(|cell| cell.status == CellStatus::Ok)
    }

    /// Whether `name` is the contender's name, or the folder of its run as the user typed it.
    pub fn is_named(&self, name: &str) -> bool {
        self.name == name || (!self.origin.is_a_plan && self.origin.folder == Path::new(name))
    }

    /// Whether every cell has this label. `label` is `key=value`, or only a value.
    pub fn has_label(&self, label: &str) -> bool {
        let fits = |(key, value): (&String, &String)| match label.split_once('=') {
            Some((wanted, rest)) => key == wanted && value.eq_ignore_ascii_case(rest),
            None => value.eq_ignore_ascii_case(label),
        };
        !self.cells.is_empty()
            && self.cells.iter().all(|measured| measured.cell.labels.iter().any(fits))
    }
}
