//! Compares one level of the baseline with the matching level of the other run.

use super::matching::Repeats;
use super::measured::{Answered, Measured};
use super::outputs::Sameness;
use super::ratio::{self, Ratio};
use super::side::Side;
use crate::model::counted::{Counted, HasThroughput};
use crate::model::metric::{
    self, ACCEPTANCE, E2E, Metric, PER_USER, THROUGHPUT, TOKENS_PER_STEP, TTFT,
};
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::mean;
use crate::model::results::figures::{Counts, Group};
use crate::model::results::verdict::Reason;
use crate::model::workload::CacheControl;
use serde::Serialize;
use std::collections::BTreeMap;

/// One level of the baseline and the matching level of the other run, with the ratios between them.
#[derive(Serialize)]
pub struct Pair {
    pub name: String,
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
    pub baseline_cells: Vec<String>,
    pub other_cells: Vec<String>,
    /// Whether both runs sent the same prompts.
    pub paired: bool,
    /// Whether both runs have repeats, so that the intervals include the variation between runs.
    pub repeated: bool,
    pub ratios: Ratios,
    /// The figures of the baseline and of the other run, including figures that only one run has.
    #[serde(skip)]
    pub values: [BTreeMap<&'static Metric, f64>; 2],
    pub categories: BTreeMap<String, Ratios>,
    pub turns: BTreeMap<u32, Ratios>,
    /// Whether the outputs of the two runs are the same. None without `--check-outputs`.
    pub output_verdict: Option<Sameness>,
    /// The share of replies that are identical. None unless both runs decoded the same prompts greedily.
    pub identical_outputs: Option<f64>,
    /// The share of failed requests in the worst repeat, for the baseline and for the other run.
    pub failed_share: [f64; 2],
    pub no_answer: [u64; 2],
    /// A key that is equal for pairs that differ only in load.
    pub(super) curve: String,
    /// The baseline's side, then the other run's side.
    #[serde(skip)]
    pub(super) sides: [Side; 2],
    #[serde(skip)]
    pub load: String,
    #[serde(skip)]
    pub counted: Counted,
}

impl HasThroughput for Pair {
    fn counted(&self) -> Counted {
        self.counted
    }
}

static NO_TURNS: BTreeMap<u32, Group> = BTreeMap::new();

pub type Ratios = BTreeMap<&'static Metric, Ratio>;

impl Pair {
    pub(super) fn new(name: String, baseline_level: &Repeats, other_level: &Repeats) -> Self {
        let baseline = &baseline_level.good[..];
        let other = &other_level.good[..];
        let ids = |repeats: &[&Measured]| {
            repeats.iter().map(|measured| measured.cell.id.clone()).collect()
        };
        Self {
            name,
            concurrency: baseline_level.cell().point.concurrency,
            rate: baseline_level.cell().point.rate,
            baseline_cells: ids(baseline),
            other_cells: ids(other),
            paired: baseline[0].has_the_prompts_of(other[0]),
            repeated: baseline.len() > 1 && other.len() > 1,
            ratios: ratios(baseline, other),
            values: [baseline_level, other_level]
                .map(|repeats| values(repeats, [baseline_level.cell(), other_level.cell()])),
            categories: by_group(
                [baseline, other],
                &[&PER_USER],
                |cell| &cell.categories,
                |request| request.category.as_ref(),
            ),
            turns: by_group(
                [baseline, other],
                &[&PER_USER, &TTFT],
                |cell| if cell.settings.work.has_long_sessions() { &NO_TURNS } else { &cell.turns },
                |request| Some(&request.key.turn),
            ),
            output_verdict: None,
            identical_outputs: identical_outputs(baseline[0], other[0]),
            failed_share: [baseline, other].map(worst_failed_share),
            no_answer: [baseline_level, other_level]
                .map(|repeats| repeats.cell().figures.replies.no_answer),
            curve: baseline_level.curve(),
            load: baseline_level.cell().settings.load.describe(),
            counted: baseline_level.cell().settings.work.counted,
            sides: [baseline_level, other_level].map(Side::new),
        }
    }

    pub fn has_the_workload_of(&self, other: &Self) -> bool {
        self.curve == other.curve
    }

    /// The pair's name without its load. Empty if the run has one workload.
    pub fn workload(&self) -> &str {
        self.name.strip_suffix(&self.load).unwrap_or_default().trim_end_matches(", ")
    }

    /// Why one of the pair's cells is excluded. None if no cell is excluded.
    pub fn why_inconclusive(&self) -> Option<Reason> {
        self.sides.iter().find_map(|side| side.reason)
    }

    /// The metric that shows which run is faster. Throughput cannot show that at concurrency 1, or when both
    /// servers sustain the offered rate.
    pub fn deciding_metric(&self) -> &'static Metric {
        let is_light = self.concurrency == Some(1) || self.both_kept_up();
        if is_light && self.ratios.contains_key(&PER_USER) {
            &PER_USER
        } else if self.both_kept_up() {
            &E2E
        } else {
            &THROUGHPUT
        }
    }

    /// One side's value of a metric: side 0 is the baseline, and side 1 is the other run. Where the metric has a
    /// ratio, this is the value that the ratio was calculated from.
    pub fn value(&self, side: usize, metric: &'static Metric) -> Option<f64> {
        let in_ratio = self.ratios.get(metric).map(|ratio| [ratio.baseline, ratio.other][side]);
        in_ratio.or(self.values[side].get(metric).copied())
    }

    /// The ratio of the deciding metric, unless one of its cells is excluded.
    pub fn deciding_ratio(&self) -> Option<&Ratio> {
        self.ratios.get(self.deciding_metric()).filter(|_| self.why_inconclusive().is_none())
    }

    /// Why one side is excluded: side 0 is the baseline, and side 1 is the other run.
    pub fn why_excluded(&self, side: usize) -> Option<Reason> {
        self.sides[side].reason
    }

    /// Whether both servers sustained the offered rate. Their throughput is then equal, whatever their speed.
    pub fn both_kept_up(&self) -> bool {
        self.sides.iter().all(Side::kept_up)
    }
}

/// The share of identical replies. None unless both cells sent the same requests, with settings that should
/// give the same replies.
fn identical_outputs(first: &Measured, second: &Measured) -> Option<f64> {
    let is_greedy = |cell: &CellResult| {
        cell.figures.totals.output > 0 && cell.settings.work.generation.temperature == 0.0
    };
    let is_tagged = |cell: &CellResult| {
        cell.workload.cache_control == CacheControl::Tag || cell.settings.work.images.is_some()
    };
    let cells = [&first.cell, &second.cell];
    // A tag in the text, or a synthetic image, differs between runs. The replies may then differ too.
    let tags_differ =
        cells.into_iter().any(is_tagged) && first.cell.workload.salt != second.cell.workload.salt;
    if !first.has_the_prompts_of(second) || !cells.into_iter().all(is_greedy) || tags_differ {
        return None;
    }
    first.share_equal(second, |a, b| a.output_hash == b.output_hash)
}

fn worst_failed_share(repeats: &[&Measured]) -> f64 {
    let requests = repeats.iter().map(|measured| measured.cell.figures.requests);
    requests.filter_map(Counts::failed_share).fold(0.0, f64::max)
}

fn relevant_metrics(cells: [&CellResult; 2]) -> impl Iterator<Item = &'static Metric> {
    let relevant =
        metric::compared().filter(move |(_, compared)| cells.into_iter().any(compared.matters));
    relevant.map(|(metric, _)| metric)
}

/// The mean over the repeats of each metric that is relevant to either cell of `pair`.
fn values(repeats: &Repeats, pair: [&CellResult; 2]) -> BTreeMap<&'static Metric, f64> {
    let value = |metric: &'static Metric| {
        // This is the geometric mean, which the ratios use too.
        mean(repeats.good.iter().filter_map(|repeat| Some(metric.value(&repeat.cell)?.ln())))
            .map(f64::exp)
    };
    relevant_metrics(pair).filter_map(|metric| Some((metric, value(metric)?))).collect()
}

fn ratios(baseline: &[&Measured], other: &[&Measured]) -> Ratios {
    let mut ratios = Ratios::new();
    for metric in relevant_metrics([&baseline[0].cell, &other[0].cell]) {
        let ratio = if *metric == THROUGHPUT {
            ratio::of_throughput([baseline, other])
        } else if metric.is_of_requests() {
            ratio::of_requests([baseline, other], metric, |_| true)
        } else {
            ratio::of_cells([baseline, other], |cell| metric.value(cell))
        };
        if let Some(ratio) = ratio {
            ratios.insert(metric, ratio);
        }
    }
    ratios
}

/// The ratios for each category, or for each turn, that both runs have.
fn by_group<K: Ord + Clone>(
    [baseline, other]: [&[&Measured]; 2],
    by_request: &[&'static Metric],
    groups: fn(&CellResult) -> &BTreeMap<K, Group>,
    group_of: fn(&Answered) -> Option<&K>,
) -> BTreeMap<K, Ratios> {
    let in_group = |key: &K| {
        let of_requests = |metric: &'static Metric| {
            (
                metric,
                ratio::of_requests([baseline, other], metric, |request| {
                    group_of(request) == Some(key)
                }),
            )
        };
        let of_cells = |metric: &'static Metric, value: fn(&Group) -> Option<f64>| {
            (metric, ratio::of_cells([baseline, other], |cell| value(groups(cell).get(key)?)))
        };
        let of_drafts = [
            of_cells(&ACCEPTANCE, |group| group.speculation.as_ref()?.acceptance_rate),
            of_cells(&TOKENS_PER_STEP, |group| Some(group.tokens_per_step?.mean)),
        ];
        let all = by_request.iter().copied().map(of_requests).chain(of_drafts);
        all.filter_map(|(metric, ratio)| Some((metric, ratio?))).collect()
    };
    let in_both =
        groups(&baseline[0].cell).keys().filter(|key| groups(&other[0].cell).contains_key(key));
    in_both.map(|key| (key.clone(), in_group(key))).collect()
}
