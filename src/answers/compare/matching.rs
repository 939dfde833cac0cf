//! Which cell of one run is to be set against which of another.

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

/// The strictest first. The first that matches anything is used.
const LIKENESSES: [Likeness; 6] = [
    Likeness { set_up: true, dataset: true, lengths: true },
    Likeness { set_up: true, dataset: false, lengths: true },
    Likeness { set_up: false, dataset: true, lengths: true },
    Likeness { set_up: false, dataset: false, lengths: true },
    Likeness { set_up: false, dataset: true, lengths: false },
    Likeness { set_up: false, dataset: false, lengths: false },
];

/// What cells must have in common to be matched, beside the level of their load.
#[derive(Clone, Copy)]
struct Likeness {
    /// Their labels, their model, and whether they think.
    set_up: bool,
    dataset: bool,
    lengths: bool,
}

/// The repeats of one cell.
pub struct Repeats<'a> {
    /// Never empty.
    pub good: Vec<&'a Measured>,
    /// How many more failed.
    pub failed: usize,
}

/// The places of two levels that belong together, each among those of its own run.
#[derive(Clone, Copy)]
pub struct Match {
    pub ours: usize,
    pub theirs: usize,
}

/// A run's cells, with repeats together. Those that never succeeded, or had corrupt output, are left out.
pub fn levels(run: &[Measured]) -> Vec<Repeats<'_>> {
    let mut levels = Vec::new();
    for mut good in group_by(run, |measured| LIKENESSES[0].of(&measured.cell)) {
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

/// Curve by curve, and in order of load within each.
pub fn matches(ours: &[Repeats], theirs: &[Repeats]) -> Vec<Match> {
    let mut by_strictness = LIKENESSES.into_iter().map(|likeness| likeness.matches(ours, theirs));
    let matches = by_strictness.find(|matches| !matches.is_empty()).unwrap_or_default();
    let mut curves = group_by(matches, |one| ours[one.ours].curve());
    let load = |one: &Match| ours[one.ours].cell().settings.load.level();
    for curve in &mut curves {
        curve.sort_by(|a, b| load(a).total_cmp(&load(b)));
    }
    curves.concat()
}

/// For each level, the settings in which its workload differs from others. Empty if none does.
pub fn workload_names(levels: &[Repeats]) -> Vec<String> {
    let all: Vec<_> = levels.iter().map(|level| describe(&level.cell().settings)).collect();
    let varies = |place: usize| !all.iter().map(|parts| &parts[place]).all_equal();
    let varying: Vec<usize> =
        (0..all.first().map_or(0, |parts| parts.len())).filter(|&place| varies(place)).collect();
    let name = |parts: &Vec<String>| {
        varying.iter().map(|&place| &parts[place]).filter(|part| !part.is_empty()).join(", ")
    };
    all.iter().map(name).collect()
}

/// Each setting that can take a list, in words. One that is not set is empty.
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

impl Likeness {
    fn matches(self, ours: &[Repeats], theirs: &[Repeats]) -> Vec<Match> {
        let partners = self.unique_levels(theirs);
        let mut matches = Vec::new();
        for (key, ours) in self.unique_levels(ours) {
            if let Some(&theirs) = partners.get(&key) {
                matches.push(Match { ours, theirs });
            }
        }
        matches
    }

    /// The place of each level that is like no other in its run, by what it is like.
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

    /// Those that can bear an answer.
    pub fn valid_cells(&self) -> impl Iterator<Item = &CellResult> {
        let cells = self.good.iter().map(|measured| &measured.cell);
        cells.filter(|cell| cell.valid_headline().is_some())
    }

    /// Equal for cells that differ only in load.
    pub fn curve(&self) -> String {
        fingerprint(&(&self.cell().settings.labels, &self.cell().settings.work))
    }
}
