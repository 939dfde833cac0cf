//! Comparing runs, cell by cell.

mod contender;
mod failed;
mod fairness;
pub mod finding;
pub mod gate;
pub mod history;
pub mod lineup;
mod matching;
pub mod measured;
pub mod outputs;
mod pair;
pub mod ratio;
pub mod side;
pub mod speculation;
pub mod threshold;

pub use contender::{Contender, Origin};
pub use failed::FailedLevel;
pub use fairness::Unfair;
pub use measured::{Measured, read};
pub use pair::{Pair, Ratios};

use crate::model::counted::by_what_they_count;
use crate::model::dimension::{self, Aspect, Difference};
use crate::stats::is_at_most;
use crate::stats::policy::TOLERANCE;
use fairness::unfairness;
use itertools::Itertools;
use matching::{Match, Repeats};
use outputs::Outputs;
use ratio::Change;
use serde::Serialize;
use std::collections::HashSet;

#[derive(Serialize)]
pub struct Comparison {
    pub baseline: String,
    pub other: String,
    pub outputs: Outputs,
    #[serde(serialize_with = "by_what_they_count")]
    pub cells: Vec<Pair>,
    pub differences: Vec<Difference>,
    /// The lowest concurrency at which the other run is no longer faster.
    pub speedup_ends_at: Option<u32>,
    /// The ids of the baseline's cells that have no successful match in the other run.
    pub unmatched: Vec<String>,
    /// The levels at which either run failed.
    pub failed: Vec<FailedLevel>,
    #[serde(rename = "warnings")]
    pub unfair: Vec<Unfair>,
}

impl Comparison {
    pub fn new(
        [baseline_name, other_name]: [&str; 2],
        baseline: &[Measured],
        other: &[Measured],
    ) -> Self {
        let baseline_levels = matching::levels(baseline);
        let other_levels = matching::levels(other);
        let matches = matching::matches(&baseline_levels, &other_levels);
        let workloads = matching::workload_names(&baseline_levels);
        let mut cells = Vec::new();
        let mut differences = Vec::new();
        let mut unfair = Vec::new();
        for matched in &matches {
            let baseline_level = &baseline_levels[matched.first_index];
            let other_level = &other_levels[matched.second_index];
            let load = baseline_level.cell().settings.load.describe();
            let name = [&workloads[matched.first_index], &load]
                .into_iter()
                .filter(|part| !part.is_empty())
                .join(", ");
            let outputs = Outputs::new(baseline, other, other_level.good.iter().copied());
            let output_verdict = outputs.was_checked.then_some(outputs.verdict);
            cells.push(Pair { output_verdict, ..Pair::new(name, baseline_level, other_level) });
            let both = [baseline_level.cell(), other_level.cell()];
            differences.extend(dimension::differences(&both, Aspect::is_set_up));
            differences.extend(dimension::differences(&both, Aspect::is_manner_of_load));
            unfair.extend(unfairness(baseline_level.good[0], other_level.good[0]));
        }

        Self {
            baseline: baseline_name.to_owned(),
            other: other_name.to_owned(),
            outputs: Outputs::new(baseline, other, other),
            differences: differences
                .into_iter()
                .unique_by(|difference| difference.name.clone())
                .collect(),
            speedup_ends_at: cells
                .chunk_by(Pair::has_the_workload_of)
                .find_map(|curve| Some(speedup_end(curve)?[1])),
            failed: [(baseline_name, baseline), (other_name, other)]
                .into_iter()
                .flat_map(|(name, run)| failed::levels(name, run))
                .collect(),
            unmatched: unmatched(&baseline_levels, &matches),
            unfair: unfair.into_iter().unique_by(Unfair::kind).collect(),
            cells,
        }
    }
}

/// Returns one cell id for each of the baseline's levels that has no match.
fn unmatched(levels: &[Repeats], matches: &[Match]) -> Vec<String> {
    let matched: HashSet<usize> = matches.iter().map(|matched| matched.first_index).collect();
    let indices = (0..levels.len()).filter(|index| !matched.contains(index));
    indices.map(|index| levels[index].cell().id.clone()).collect()
}

/// Returns the highest concurrency at which the other run is faster, and the next concurrency at which it is
/// shown not to be faster. None unless the other run is faster at the lowest concurrency.
fn speedup_end(curve: &[Pair]) -> Option<[u32; 2]> {
    let is_faster =
        |pair: &Pair| pair.deciding_ratio().is_some_and(|ratio| ratio.verdict == Change::Higher);
    let is_no_faster = |pair: &&Pair| {
        pair.deciding_ratio().and_then(|it| is_at_most(it.ratio, 1.0 + TOLERANCE)) == Some(true)
    };
    curve.first().filter(|lowest| lowest.rate.is_none() && is_faster(lowest))?;
    let last = curve.iter().rposition(is_faster)?;
    Some([curve[last].concurrency?, curve[last + 1..].iter().find(is_no_faster)?.concurrency?])
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::analysis::tests::{analyse_at, request};
    use crate::model::load::Load;
    use crate::model::metric::{PER_USER, THROUGHPUT, TTFT};
    use crate::model::record::Record;
    use crate::random::Random;
    use ratio::Ratio;
    use std::thread;

    const TRIALS: u64 = 200;

    #[derive(Clone, Copy)]
    struct Case {
        repeats: usize,
        /// The standard deviation between whole runs, of the logarithm of the speed.
        run_noise: f64,
        /// The other set-up's speed, as a multiple of the baseline's speed.
        speed: f64,
    }

    /// Simulates a closed loop of 8 streams. All requests of a batch have the same speed, and that speed
    /// drifts from batch to batch. `run_noise` is the variation between whole runs.
    fn simulate(speed: f64, run_noise: f64, random: &mut Random) -> Measured {
        let run = run_noise * random.normal();
        let mut records = Vec::new();
        let mut now = 0;
        let mut drift = 0.0;
        for batch in 0..40 {
            drift = 0.5 * drift + 0.1 * random.normal();
            let gap = 40.0 / speed * (drift + run).exp();
            let times = || (1..=10).map(|token| (gap * f64::from(token)).round() as u64);
            records.extend(
                (0..8).map(|slot| Record { index: batch * 8 + slot, ..request(now, times()) }),
            );
            now += times().next_back().unwrap();
        }
        let cell = analyse_at(Load::closed(8), &records);
        let answered = |record| measured::Answered::of(record, &cell.settings.load);
        let requests = records.into_iter().filter_map(answered).collect();
        Measured { cell, requests, prompts: Vec::new() }
    }

    fn simulate_repeats(
        count: usize,
        speed: f64,
        run_noise: f64,
        random: &mut Random,
    ) -> Vec<Measured> {
        let mut repeats = Vec::new();
        for _ in 0..count {
            repeats.push(simulate(speed, run_noise, random));
        }
        repeats
    }

    fn assert_intervals_cover_the_truth(Case { repeats, run_noise, speed }: Case) {
        let truths = [(&THROUGHPUT, speed), (&PER_USER, speed), (&TTFT, 1.0 / speed)];
        let mut covered = [0; 3];
        let mut different = [0; 3];
        for trial in 0..TRIALS {
            let random = &mut Random::new(trial, "comparison", speed.to_bits());
            let baseline = simulate_repeats(repeats, 1.0, run_noise, random);
            let other = simulate_repeats(repeats, speed, run_noise, random);
            let ratios = Comparison::new(["a", "b"], &baseline, &other).cells.remove(0).ratios;
            for (index, (metric, truth)) in truths.into_iter().enumerate() {
                let Ratio { ratio, verdict, .. } = ratios[metric];
                let (low, high) = ratio.interval().unwrap();
                covered[index] += u64::from((low..high).contains(&truth));
                different[index] += u64::from(verdict != Change::WithinNoise);
            }
        }
        println!(
            "{repeats} repeats at {speed}×: covered {covered:?}, called different {different:?}, \
             of {TRIALS}"
        );
        assert!(covered.iter().all(|&count| count * 10 >= TRIALS * 9));
        if speed == 1.0 {
            assert!(different.iter().all(|&count| count * 10 <= TRIALS));
        } else {
            assert_eq!(different, [TRIALS; 3]);
        }
    }

    #[test]
    fn intervals_cover_the_truth_and_noise_is_not_called_a_difference() {
        let cases = [
            Case { repeats: 1, run_noise: 0.0, speed: 1.0 },
            Case { repeats: 1, run_noise: 0.0, speed: 2.0 },
            Case { repeats: 3, run_noise: 0.05, speed: 1.0 },
            Case { repeats: 3, run_noise: 0.05, speed: 2.0 },
        ];
        thread::scope(|scope| {
            for case in cases {
                scope.spawn(move || assert_intervals_cover_the_truth(case));
            }
        });
    }
}
