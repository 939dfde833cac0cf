//! Matching each cell of one run with the corresponding cell of another run.

use super::measured::Measured;
use crate::model::cell::{Cell, fingerprint};
use crate::model::dimension::{Aspect, Dimensions, OfLoad, OfWork};
use crate::model::folder::CellStatus;
use crate::model::group::group_by;
use crate::model::results::cell::CellResult;
use crate::model::results::verdict::Validity;
use crate::model::text::count;
use indexmap::IndexMap;
use itertools::Itertools;

/// The matching rules, strictest first. The first rule that matches any cells is used.
const MATCH_RULES: [MatchRule; 6] = [
    MatchRule { set_up: true, dataset: true, lengths: true },
    MatchRule { set_up: true, dataset: false, lengths: true },
    MatchRule { set_up: false, dataset: true, lengths: true },
    MatchRule { set_up: false, dataset: false, lengths: true },
    MatchRule { set_up: false, dataset: true, lengths: false },
    MatchRule { set_up: false, dataset: false, lengths: false },
];

/// What two cells must have in common to match, in addition to their load level.
#[derive(Clone, Copy)]
struct MatchRule {
    /// Whether the labels, the model and the thinking setting must be equal.
    set_up: bool,
    dataset: bool,
    lengths: bool,
}

/// The repeats of one cell.
pub struct Repeats<'a> {
    /// The successful repeats. Never empty.
    pub good: Vec<&'a Measured>,
    /// The number of repeats that failed.
    pub failed: usize,
}

/// Two matching levels. Each field is an index into the first or the second list given to `matches`.
#[derive(Clone, Copy)]
pub struct Match {
    pub first_index: usize,
    pub second_index: usize,
}

/// Groups a run's cells into levels. A level is omitted if no repeat succeeded, or if its output was corrupt.
pub fn levels(run: &[Measured]) -> Vec<Repeats<'_>> {
    let mut levels = Vec::new();
    for mut good in group_by(run, |measured| MATCH_RULES[0].of(&measured.cell)) {
        let failed = good.iter().filter(|measured| measured.cell.status.is_failure()).count();
        good.retain(|measured| measured.cell.status == CellStatus::Ok);
        let is_corrupt =
            good.iter().any(|measured| measured.cell.verdicts.validity == Validity::Corrupt);
        if !good.is_empty() && !is_corrupt {
            levels.push(Repeats { good, failed });
        }
    }
    levels
}

/// Returns the matching levels, grouped by curve and in order of load within each curve.
pub fn matches(first: &[Repeats], second: &[Repeats]) -> Vec<Match> {
    let mut by_strictness = MATCH_RULES.into_iter().map(|rule| rule.matches(first, second));
    let matches = by_strictness.find(|matches| !matches.is_empty()).unwrap_or_default();
    let mut curves = group_by(matches, |matched| first[matched.first_index].curve());
    let load = |matched: &Match| first[matched.first_index].cell().settings.load.level();
    for curve in &mut curves {
        curve.sort_by(|a, b| load(a).total_cmp(&load(b)));
    }
    curves.concat()
}

/// Names each level's workload by the settings that vary within the run. The names are empty if no setting
/// varies.
pub fn workload_names(levels: &[Repeats]) -> Vec<String> {
    let descriptions: Vec<_> =
        levels.iter().map(|level| describe(&level.cell().settings)).collect();
    let varies = |index: usize| !descriptions.iter().map(|parts| &parts[index]).all_equal();
    let varying: Vec<usize> = (0..descriptions.first().map_or(0, |parts| parts.len()))
        .filter(|&index| varies(index))
        .collect();
    let name = |parts: &Vec<String>| {
        varying.iter().map(|&index| &parts[index]).filter(|part| !part.is_empty()).join(", ")
    };
    descriptions.iter().map(name).collect()
}

/// Describes each setting that can be swept. The text is empty for a setting that is not set.
fn describe(Cell { labels, work, .. }: &Cell) -> Vec<String> {
    let thinking = |on| if on { "thinking" } else { "no thinking" }.to_owned();
    let parts = [
        Some(labels.values().join(", ")),
        work.model.clone(),
        work.source().map(str::to_owned),
        work.pace().map(|pace| format!("speed {}", pace.speed())),
        work.generation.thinking.map(thinking),
        Some(format!("depth {}", count(work.depth.into()))),
        work.batch.map(|texts| format!("batch {texts}")),
        work.images.map(|images| images.to_string()),
        work.first_tokens().map(|length| format!("{length} input tokens")),
        work.output_tokens.as_ref().map(|length| format!("{length} output tokens")),
    ];
    parts.into_iter().map(Option::unwrap_or_default).collect()
}

impl MatchRule {
    fn matches(self, first: &[Repeats], second: &[Repeats]) -> Vec<Match> {
        let partners = self.unique_levels(second);
        let mut matches = Vec::new();
        for (key, first_index) in self.unique_levels(first) {
            if let Some(&second_index) = partners.get(&key) {
                matches.push(Match { first_index, second_index });
            }
        }
        matches
    }

    /// Maps the matching key of each level to its index. Levels that share a key within the run are omitted.
    fn unique_levels(self, levels: &[Repeats]) -> IndexMap<Dimensions, usize> {
        let keyed = levels.iter().map(|level| self.of(level.cell())).zip(0..);
        let groups = group_by(keyed, |(key, _)| key.clone());
        groups.into_iter().filter(|same| same.len() == 1).flatten().collect()
    }

    fn of(self, cell: &CellResult) -> Dimensions {
        Dimensions::of(cell, |aspect| match aspect {
            Aspect::Load(OfLoad::Level) | Aspect::Work(OfWork::Counted) => true,
            Aspect::Label | Aspect::Work(OfWork::Model | OfWork::Thinking) => self.set_up,
            Aspect::Work(OfWork::Dataset) => self.dataset,
            Aspect::Work(OfWork::Length) => self.lengths,
            _ => false,
        })
    }
}

impl Repeats<'_> {
    pub fn cell(&self) -> &CellResult {
        &self.good[0].cell
    }

    /// The repeats whose measurement is valid.
    pub fn valid_cells(&self) -> impl Iterator<Item = &CellResult> {
        let cells = self.good.iter().map(|measured| &measured.cell);
        cells.filter(|cell| cell.valid_headline().is_some())
    }

    /// A key that is equal for cells that differ only in load.
    pub fn curve(&self) -> String {
        fingerprint(&(&self.cell().settings.labels, &self.cell().settings.work))
    }
}
