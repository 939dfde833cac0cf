//! One cell of the baseline against its match in the other run.

use super::Measured;
use super::gate::Side;
use super::matching::Repeats;
use super::ratio::{self, Ratio};
use crate::model::cell::Cell;
use crate::model::metric::{self, ACCEPTANCE, Metric, PER_USER, THROUGHPUT, TOKENS_PER_STEP};
use crate::model::results::cell::CellResult;
use crate::model::results::figures::Counts;
use crate::model::results::verdict::Doubt;
use crate::model::workload::CacheControl;
use itertools::Itertools;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Pair {
    pub name: String,
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
    pub baseline_cells: Vec<String>,
    pub other_cells: Vec<String>,
    /// Whether both sent the same prompts.
    pub paired: bool,
    /// Whether the intervals cover the change from one run to the next.
    pub repeated: bool,
    pub ratios: Ratios,
    pub categories: BTreeMap<String, Ratios>,
    /// The share of replies that are the same, under greedy decoding.
    pub identical_outputs: Option<f64>,
    /// Of the baseline and the other.
    pub failed_share: [f64; 2],
    pub no_answer: [u64; 2],
    /// Equal for pairs that differ only in load.
    pub(super) curve: String,
    /// Of the baseline and the other.
    #[serde(skip)]
    pub(super) sides: [Side; 2],
}

pub type Ratios = BTreeMap<&'static Metric, Ratio>;

impl Pair {
    pub(super) fn new(name: String, ours: &Repeats, theirs: &Repeats) -> Self {
        let baseline = &ours.good[..];
        let other = &theirs.good[..];
        let ids = |repeats: &[&Measured]| {
            repeats.iter().map(|measured| measured.cell.id.clone()).collect()
        };
        let mut categories = BTreeMap::new();
        for category in ours.cell().categories.keys() {
            if theirs.cell().categories.contains_key(category) {
                categories.insert(category.clone(), ratios_in_category(category, baseline, other));
            }
        }
        Self {
            name,
            concurrency: ours.cell().point.concurrency,
            rate: ours.cell().point.rate,
            baseline_cells: ids(baseline),
            other_cells: ids(other),
            paired: baseline[0].has_the_prompts_of(other[0]),
            repeated: baseline.len() > 1 && other.len() > 1,
            ratios: ratios(baseline, other),
            categories,
            identical_outputs: identical_outputs(baseline[0], other[0]),
            failed_share: [baseline, other].map(worst_failed_share),
            no_answer: [ours, theirs].map(|repeats| repeats.cell().figures.replies.no_answer),
            curve: ours.curve(),
            sides: [ours, theirs].map(Side::new),
        }
    }

    /// Why one of its cells cannot bear an answer.
    pub fn doubt(&self) -> Option<Doubt> {
        self.sides.iter().find_map(|side| side.doubt)
    }

    /// Whether both servers gave the rate that they were offered, whatever their speed.
    pub fn both_kept_up(&self) -> bool {
        self.sides.iter().all(Side::kept_up)
    }
}

/// A cell's load, after what tells its curve from others.
pub fn name_with_curve(settings: &Cell) -> String {
    let work = &settings.work;
    let mut parts: Vec<String> = settings.labels.values().cloned().collect();
    parts.extend(work.dataset().map(str::to_owned));
    parts.extend(work.input_tokens().map(|length| format!("{length} in")));
    parts.extend(work.output_tokens.as_ref().map(|length| format!("{length} out")));
    parts.push(settings.load.describe());
    parts.iter().filter(|part| !part.is_empty()).join(", ")
}

/// None unless the two were asked the same, in a way that should give the same replies.
fn identical_outputs(first: &Measured, second: &Measured) -> Option<f64> {
    let is_greedy = |cell: &CellResult| cell.settings.work.generation.temperature == 0.0;
    let is_tagged = |cell: &CellResult| cell.workload.cache_control == CacheControl::Tag;
    let cells = [&first.cell, &second.cell];
    // A tag in the text differs from run to run, and so may the replies.
    let tags_differ =
        cells.into_iter().any(is_tagged) && first.cell.workload.salt != second.cell.workload.salt;
    if !first.has_the_prompts_of(second) || !cells.into_iter().all(is_greedy) || tags_differ {
        return None;
    }
    first.share_equal(second, |ours, theirs| ours.output_hash == theirs.output_hash)
}

fn worst_failed_share(repeats: &[&Measured]) -> f64 {
    let requests = repeats.iter().map(|measured| measured.cell.figures.requests);
    requests.filter_map(Counts::failed_share).fold(0.0, f64::max)
}

fn ratios(baseline: &[&Measured], other: &[&Measured]) -> Ratios {
    let mut ratios = Ratios::new();
    for (metric, compared) in metric::compared() {
        if !(compared.matters)(&baseline[0].cell) && !(compared.matters)(&other[0].cell) {
            continue;
        }
        let ratio = if *metric == THROUGHPUT {
            ratio::of_throughput(baseline, other)
        } else if metric.is_of_requests() {
            ratio::of_requests(baseline, other, |request| request.value(metric))
        } else {
            ratio::of_cells(baseline, other, |cell| metric.value(cell))
        };
        if let Some(ratio) = ratio {
            ratios.insert(metric, ratio);
        }
    }
    ratios
}

fn ratios_in_category(name: &str, baseline: &[&Measured], other: &[&Measured]) -> Ratios {
    let speed = ratio::of_requests(baseline, other, |request| {
        if request.category.as_deref() == Some(name) { request.value(&PER_USER) } else { None }
    });
    let acceptance = ratio::of_cells(baseline, other, |cell| {
        cell.categories.get(name)?.speculation.as_ref()?.acceptance_rate
    });
    let steps = ratio::of_cells(baseline, other, |cell| {
        Some(cell.categories.get(name)?.tokens_per_step?.mean)
    });
    let all = [(&PER_USER, speed), (&ACCEPTANCE, acceptance), (&TOKENS_PER_STEP, steps)];
    all.into_iter().filter_map(|(metric, ratio)| Some((metric, ratio?))).collect()
}
