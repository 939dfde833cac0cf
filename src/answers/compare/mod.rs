//! Comparing runs, cell by cell.

mod fairness;
pub mod gate;
pub mod ratio;

use crate::analysis::saved::analyse;
use crate::model::cell::{Cell, fingerprint};
use crate::model::dimension::{self, Aspect, Difference, Dimensions, OfLoad, OfWork};
use crate::model::folder::{CellFile, CellStatus};
use crate::model::group::group_by;
use crate::model::metric::{self, ACCEPTANCE, Metric, PER_USER, THROUGHPUT, TOKENS_PER_STEP};
use crate::model::record::{Phase, Record, Status};
use crate::model::results::cell::CellResult;
use crate::model::results::distribution;
use crate::model::results::verdict::Doubt;
use crate::model::results::warning::{Code, Warning};
use crate::store::{Folder, lines};
use anyhow::Result;
use fairness::{Unfair, unfairness};
use gate::Side;
use itertools::Itertools;
use ratio::{Change, Ratio};
use serde::Serialize;
use std::collections::{BTreeMap, HashMap, HashSet};

/// A cell, with its successful requests in the order of the workload.
pub struct Measured {
    pub cell: CellResult,
    pub requests: Vec<Answered>,
}

pub struct Answered {
    /// Its index and turn.
    pub key: (u64, u32),
    category: Option<String>,
    /// Of the metrics that are compared request by request.
    values: Vec<(&'static Metric, f64)>,
    input_tokens: Option<u32>,
    output_hash: Option<String>,
}

impl Answered {
    pub fn of(record: Record) -> Option<Self> {
        if record.phase != Phase::Measure || record.status != Status::Ok {
            return None;
        }
        let compared = metric::of_requests().filter(|metric| metric.compared.is_some());
        Some(Self {
            key: (record.index, record.turn.unwrap_or(1)),
            values: compared
                .filter_map(|metric| Some((metric, metric.of_request(&record)?)))
                .collect(),
            input_tokens: record.input_tokens,
            category: record.category,
            output_hash: record.output_hash,
        })
    }

    fn value(&self, wanted: &Metric) -> Option<f64> {
        self.values.iter().find(|(metric, _)| *metric == wanted).map(|&(_, value)| value)
    }
}

#[derive(Serialize)]
pub struct Comparison {
    pub baseline: String,
    pub other: String,
    pub cells: Vec<Pair>,
    pub differences: Vec<Difference>,
    /// The first concurrency at which a speed-up in throughput is gone.
    pub speedup_ends_at: Option<u32>,
    /// The baseline's measured cells that the other run has no good match for.
    pub unmatched: Vec<String>,
    pub warnings: Vec<Warning>,
    /// The kinds of unfairness that those are of.
    #[serde(skip)]
    unfair: Vec<Unfair>,
}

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
    curve: String,
    /// Of the baseline and the other.
    #[serde(skip)]
    sides: [Side; 2],
}

pub type Ratios = BTreeMap<&'static Metric, Ratio>;

/// What cells must have in common to be matched, beside the level of their load.
#[derive(Clone, Copy)]
struct Likeness {
    /// Their labels, their model, and whether they think.
    set_up: bool,
    dataset: bool,
    lengths: bool,
}

/// The strictest first. The first that matches anything is used.
const LIKENESSES: [Likeness; 6] = [
    Likeness { set_up: true, dataset: true, lengths: true },
    Likeness { set_up: true, dataset: false, lengths: true },
    Likeness { set_up: false, dataset: true, lengths: true },
    Likeness { set_up: false, dataset: false, lengths: true },
    Likeness { set_up: false, dataset: true, lengths: false },
    Likeness { set_up: false, dataset: false, lengths: false },
];

impl Likeness {
    fn of(self, cell: &CellResult) -> Dimensions {
        Dimensions::of(cell, |aspect| match aspect {
            Aspect::Load(OfLoad::Level) => true,
            Aspect::Label | Aspect::Work(OfWork::Model | OfWork::Thinking) => self.set_up,
            Aspect::Work(OfWork::Dataset) => self.dataset,
            Aspect::Work(OfWork::Length) => self.lengths,
            _ => false,
        })
    }
}

fn lengths(cell: &Cell) -> String {
    let (input, output) = (
        cell.work.input_tokens().into_iter().map(|length| format!("{length} in")),
        cell.work.output_tokens.iter().map(|length| format!("{length} out")),
    );
    input.chain(output).collect::<Vec<_>>().join(", ")
}

/// The repeats of one cell.
struct Repeats<'a> {
    /// Never empty.
    good: Vec<&'a Measured>,
    /// How many more failed.
    failed: usize,
}

impl Repeats<'_> {
    fn cell(&self) -> &CellResult {
        &self.good[0].cell
    }

    /// Equal for cells that differ only in load.
    fn curve(&self) -> String {
        fingerprint(&(&self.cell().settings.labels, &self.cell().settings.work))
    }
}

fn levels(run: &[Measured]) -> Vec<Repeats<'_>> {
    let mut levels = Vec::new();
    for mut good in group_by(run, |measured| LIKENESSES[0].of(&measured.cell)) {
        let failed = good.iter().filter(|measured| measured.cell.status.is_failure()).count();
        good.retain(|measured| measured.cell.status == CellStatus::Ok);
        if !good.is_empty() {
            levels.push(Repeats { good, failed });
        }
    }
    levels
}

/// The places of the levels that are alone in their runs in having the same key, curve by curve.
fn matching(ours: &[Repeats], theirs: &[Repeats], likeness: Likeness) -> Vec<(usize, usize)> {
    let alone = |levels: &[Repeats]| -> Vec<(Dimensions, usize)> {
        let keyed = levels.iter().map(|level| likeness.of(level.cell())).zip(0..);
        let groups = group_by(keyed, |(key, _)| key.clone());
        groups.into_iter().filter(|same| same.len() == 1).flatten().collect()
    };
    let partners: HashMap<Dimensions, usize> = alone(theirs).into_iter().collect();
    let matched =
        alone(ours).into_iter().filter_map(|(key, place)| Some((place, *partners.get(&key)?)));
    let mut curves = group_by(matched, |&(place, _)| ours[place].curve());
    let load = |place: usize| ours[place].cell().settings.load.level();
    for curve in &mut curves {
        curve.sort_by(|a, b| load(a.0).total_cmp(&load(b.0)));
    }
    curves.concat()
}

/// The cells of each scenario and matrix combination of one run, in the plan's order, by name.
pub fn arms(run: Vec<Measured>) -> Vec<(String, Vec<Measured>)> {
    let named = |mut cells: Vec<Measured>| {
        let name = cells[0].cell.settings.labels.values().cloned().collect::<Vec<_>>().join("-");
        // The labels have told the arms apart, and would now keep their cells from matching.
        cells.iter_mut().for_each(|measured| measured.cell.settings.labels.clear());
        (name, cells)
    };
    group_by(run, |measured| measured.cell.settings.labels.clone()).into_iter().map(named).collect()
}

impl Comparison {
    pub fn new(
        [baseline_name, other_name]: [&str; 2],
        baseline: &[Measured],
        other: &[Measured],
    ) -> Self {
        let ours = levels(baseline);
        let theirs = levels(other);
        let mut matchings =
            LIKENESSES.into_iter().map(|likeness| matching(&ours, &theirs, likeness));
        let matched = matchings.find(|matched| !matched.is_empty()).unwrap_or_default();
        let has_several_curves =
            matched.iter().map(|&(a, _)| ours[a].curve()).unique().collect::<Vec<_>>().len() > 1;
        let mut cells = Vec::new();
        let mut differences = Vec::new();
        let mut unfair = Vec::new();
        for &(a, b) in &matched {
            let pair = Pair::new(&ours[a], &theirs[b], has_several_curves);
            let both = [ours[a].cell(), theirs[b].cell()];
            differences.extend(dimension::differences(&both, Aspect::is_set_up));
            differences.extend(dimension::differences(&both, Aspect::is_manner_of_load));
            unfair.extend(unfairness(ours[a].good[0], theirs[b].good[0], pair.paired));
            cells.push(pair);
        }
        let unfair = group_by(unfair, |(kind, _)| *kind);
        let is_matched: HashSet<usize> = matched.iter().map(|pair| pair.0).collect();
        Self {
            baseline: baseline_name.to_owned(),
            other: other_name.to_owned(),
            differences: group_by(differences, |difference| difference.name.clone())
                .into_iter()
                .map(|mut same| same.swap_remove(0))
                .collect(),
            speedup_ends_at: cells.chunk_by(|a, b| a.curve == b.curve).find_map(speedup_end),
            unmatched: (0..ours.len())
                .filter(|place| !is_matched.contains(place))
                .map(|place| ours[place].cell().id.clone())
                .collect(),
            warnings: unfair
                .iter()
                .map(|same| Warning { code: Code::Unfair, message: same[0].1.clone() })
                .collect(),
            unfair: unfair.iter().map(|same| same[0].0).collect(),
            cells,
        }
    }
}

/// The first level that is shown to have no gain to speak of, if the lowest has one.
fn speedup_end(curve: &[Pair]) -> Option<u32> {
    const SLIGHT_GAIN: f64 = 1.1;
    let throughput = |pair: &Pair| match pair.doubt() {
        None => pair.ratios.get(&THROUGHPUT).copied(),
        Some(_) => None,
    };
    // Without an interval there is only the estimate to go by.
    let gains = |ratio: Ratio| match ratio.verdict {
        Change::Unknown => ratio.ratio.value > SLIGHT_GAIN,
        verdict => verdict == Change::Higher,
    };
    let has_ended = |ratio: Ratio| {
        !gains(ratio) && ratio.ratio.high.unwrap_or(ratio.ratio.value) <= SLIGHT_GAIN
    };
    if !gains(throughput(curve.first()?)?) {
        return None;
    }
    let mut closed = curve.iter().filter(|pair| pair.rate.is_none());
    closed.find(|pair| throughput(pair).is_some_and(has_ended))?.concurrency
}

impl Pair {
    /// Why one of its cells cannot bear an answer.
    pub fn doubt(&self) -> Option<Doubt> {
        self.sides.iter().find_map(|side| side.doubt)
    }

    /// Whether both servers gave the rate that they were offered, whatever their speed.
    pub fn both_kept_up(&self) -> bool {
        self.sides.iter().all(Side::kept_up)
    }

    fn new(ours: &Repeats, theirs: &Repeats, name_curve: bool) -> Self {
        let baseline = &ours.good[..];
        let other = &theirs.good[..];
        let first = ours.cell();
        let second = theirs.cell();
        let paired = first.workload.fingerprint == second.workload.fingerprint;
        let greedy =
            [first, second].iter().all(|cell| cell.settings.work.generation.temperature == 0.0);
        // A tag in the text differs from run to run, and so may the replies.
        let untagged = [first, second]
            .iter()
            .all(|cell| cell.workload.cache_control != crate::model::workload::CacheControl::Tag)
            || first.workload.salt == second.workload.salt;
        let settings = &first.settings;
        let names = settings
            .labels
            .values()
            .cloned()
            .chain(settings.work.dataset().map(str::to_owned))
            .chain([lengths(settings)])
            .filter(|name| name_curve && !name.is_empty());
        let ids = |repeats: &[&Measured]| {
            repeats.iter().map(|measured| measured.cell.id.clone()).collect()
        };
        Self {
            name: names.chain([settings.load.describe()]).collect::<Vec<_>>().join(", "),
            concurrency: first.point.concurrency,
            rate: first.point.rate,
            baseline_cells: ids(baseline),
            other_cells: ids(other),
            paired,
            repeated: baseline.len() > 1 && other.len() > 1,
            ratios: ratios(baseline, other, paired),
            categories: first
                .categories
                .keys()
                .filter(|name| second.categories.contains_key(*name))
                .map(|name| (name.clone(), ratios_in_category(name, baseline, other, paired)))
                .collect(),
            identical_outputs: share_equal(baseline[0], other[0], |a, b| {
                a.output_hash == b.output_hash
            })
            .filter(|_| paired && greedy && untagged),
            failed_share: [baseline, other].map(|repeats| {
                repeats
                    .iter()
                    .map(|measured| measured.cell.figures.requests)
                    .map(|requests| requests.failed as f64 / requests.total().max(1) as f64)
                    .fold(0.0, f64::max)
            }),
            no_answer: [first, second].map(|cell| cell.figures.replies.no_answer),
            curve: ours.curve(),
            sides: [ours, theirs].map(Side::new),
        }
    }
}

fn ratios(baseline: &[&Measured], other: &[&Measured], paired: bool) -> Ratios {
    let mut ratios = Ratios::new();
    for (metric, compared) in metric::compared() {
        if !(compared.matters)(&baseline[0].cell) && !(compared.matters)(&other[0].cell) {
            continue;
        }
        let ratio = if *metric == THROUGHPUT {
            ratio::of_throughput(baseline, other)
        } else if metric.is_of_requests() {
            ratio::of_requests(baseline, other, paired, |request| request.value(metric))
        } else {
            ratio::of_cells(baseline, other, |cell| metric.value(cell))
        };
        ratios.extend(ratio.map(|ratio| (metric, ratio)));
    }
    ratios
}

fn ratios_in_category(
    name: &String,
    baseline: &[&Measured],
    other: &[&Measured],
    paired: bool,
) -> Ratios {
    let speed = ratio::of_requests(baseline, other, paired, |request| {
        if request.category.as_ref() == Some(name) { request.value(&PER_USER) } else { None }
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

/// The share of the prompts that both answered for which `equal` holds.
fn share_equal(
    first: &Measured,
    second: &Measured,
    equal: impl Fn(&Answered, &Answered) -> bool,
) -> Option<f64> {
    let others: HashMap<_, _> =
        second.requests.iter().map(|request| (request.key, request)).collect();
    let verdicts: Vec<bool> = first
        .requests
        .iter()
        .filter_map(|request| Some(equal(request, others.get(&request.key)?)))
        .collect();
    distribution::ratio(verdicts.iter().filter(|&&same| same).count() as f64, verdicts.len() as f64)
}

/// The cells of a folder, with their requests.
pub fn read(folder: &Folder) -> Result<Vec<Measured>> {
    let read = |file: &CellFile| {
        let mut requests = Vec::new();
        lines::read(&folder.requests_path(&file.id), |record| {
            requests.extend(Answered::of(record))
        })?;
        requests.sort_by_key(|request| request.key);
        Ok(Measured { cell: analyse(folder, file, None)?, requests })
    };
    folder.cells()?.iter().map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::tests::{analyse_at, request};
    use crate::model::load::Load;
    use crate::model::metric::TTFT;
    use crate::random::Random;

    /// A closed loop of 8 whose batches rise and fall together, and drift from one to the next.
    /// `luck` is how much whole runs differ.
    fn simulate(speed: f64, luck: f64, random: &mut Random) -> Measured {
        let (mut records, mut now, mut mood, run) = (Vec::new(), 0, 0.0, luck * random.normal());
        for batch in 0..40 {
            mood = 0.5 * mood + 0.1 * random.normal();
            let gap = 40.0 / speed * (mood + run).exp();
            let times = || (1..=10).map(|token| (gap * f64::from(token)).round() as u64);
            records.extend(
                (0..8).map(|slot| Record { index: batch * 8 + slot, ..request(now, times()) }),
            );
            now += times().next_back().unwrap();
        }
        let cell = analyse_at(Load::closed(8), &records);
        Measured { cell, requests: records.into_iter().filter_map(Answered::of).collect() }
    }

    #[test]
    fn intervals_cover_the_truth_and_noise_is_not_called_a_difference() {
        const TRIALS: u64 = 200;
        let trials = |(repeats, luck, speed): (usize, f64, f64)| {
            let (mut covered, mut different) = ([0; 3], [0; 3]);
            for trial in 0..TRIALS {
                let random = &mut Random::new(trial, "comparison", speed.to_bits());
                let [baseline, other] = [1.0, speed].map(|speed| {
                    (0..repeats).map(|_| simulate(speed, luck, random)).collect::<Vec<_>>()
                });
                let ratios = Comparison::new(["a", "b"], &baseline, &other).cells.remove(0).ratios;
                for (place, (name, truth)) in
                    [(&THROUGHPUT, speed), (&PER_USER, speed), (&TTFT, 1.0 / speed)]
                        .into_iter()
                        .enumerate()
                {
                    let Ratio { ratio, verdict, .. } = ratios[name];
                    covered[place] +=
                        u64::from((ratio.low.unwrap()..ratio.high.unwrap()).contains(&truth));
                    different[place] += u64::from(verdict != Change::WithinNoise);
                }
            }
            println!(
                "{repeats} repeats at {speed}×: covered {covered:?}, called different \
                 {different:?}, of {TRIALS}"
            );
            assert!(covered.iter().all(|&count| count * 10 >= TRIALS * 9));
            assert!(different.iter().all(|&count| if speed == 1.0 {
                count * 10 <= TRIALS
            } else {
                count == TRIALS
            }));
        };
        std::thread::scope(|scope| {
            [(1, 0.0, 1.0), (1, 0.0, 2.0), (3, 0.05, 1.0), (3, 0.05, 2.0)]
                .into_iter()
                .for_each(|case| drop(scope.spawn(move || trials(case))))
        });
    }
}
