//! Splits a decoding speed-up into two factors: more tokens per step, and a longer step.
//!
//! An arm that speculates is compared with its *reference*: its twin, or the baseline if it has no twin.

use super::mean_step::MeanStep;
use super::twins;
use crate::answers::compare::contender::Contender;
use crate::answers::compare::matching::{self, Match, Repeats};
use crate::answers::compare::pair::Pair;
use crate::answers::compare::ratio::{Change, Ratio};
use crate::answers::compare::speedup_end;
use crate::model::metric::PER_USER;
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::{mean, ratio};
use serde::Serialize;
use std::collections::BTreeMap;

/// The comparison of one arm that speculates with its reference, at every load level that both ran.
#[derive(Serialize)]
pub struct Study {
    pub arm: String,
    /// The name of the reference. That is the arm's twin, which is the same server without speculation. If
    /// there is no twin, it is the baseline.
    pub against: String,
    pub is_against_its_twin: bool,
    /// The other arms that are equally likely to be the twin.
    pub other_twins: Vec<String>,
    pub levels: Vec<Level>,
    /// One entry for each workload on which the arm is faster at low load, but not at high load.
    #[serde(rename = "stops_paying")]
    pub stops_being_faster: Vec<End>,
}

/// The comparison of the arm with its reference at one load level of one workload.
#[derive(Serialize)]
pub struct Level {
    /// The name of the workload. Empty if the run has only one workload.
    pub workload: String,
    pub load: String,
    pub concurrency: Option<u32>,
    pub depth: u32,
    #[serde(flatten)]
    pub parts: Parts,
    /// Whether the arm is faster, by the metric that `compare` uses at this load.
    pub verdict: Change,
    /// The arm's step time ÷ the reference's, excluding stalls (waits for the prefill of other requests). With
    /// speculation, the same stalls are spread over fewer steps.
    pub clean_step_time: Option<f64>,
    /// The twin's decoding speed ÷ the baseline's. None if the twin is the baseline, or if the baseline
    /// speculates.
    pub engine_speedup: Option<f64>,
    pub acceptance_by_position: Vec<f64>,
    pub categories: BTreeMap<String, Parts>,
}

/// The arm's figures, as ratios to the reference's figures. They are the factors of the speed-up.
#[derive(Clone, Copy, Serialize)]
pub struct Parts {
    pub tokens_per_step: f64,
    /// `tokens_per_step` ÷ `decode_speedup`.
    pub step_time: f64,
    /// The ratio of the median per-user speeds, as in every other table.
    pub decode_speedup: f64,
    /// The arm's own acceptance rate, which is not a ratio to the reference.
    pub acceptance_rate: Option<f64>,
}

/// The load at which speculation stops being faster, on one workload.
#[derive(Serialize)]
pub struct End {
    pub workload: String,
    /// The last concurrency at which the arm is faster, and the first at which it is shown not to be faster.
    pub between: [u32; 2],
    /// The second value of `between`.
    pub concurrency: u32,
}

impl Parts {
    fn new(
        step: MeanStep,
        reference_step: MeanStep,
        speed: &Ratio,
        acceptance_rate: Option<f64>,
    ) -> Self {
        let tokens_per_step = step.tokens / reference_step.tokens;
        let decode_speedup = speed.ratio.value;
        Self {
            tokens_per_step,
            step_time: tokens_per_step / decode_speedup,
            decode_speedup,
            acceptance_rate,
        }
    }
}

impl Study {
    /// None if the arm has no matching level with measured steps.
    pub fn new(arm: &Contender, twins: &[&Contender], baseline: &Contender) -> Option<Self> {
        let twin = twins.first().copied();
        let reference = twin.unwrap_or(baseline);
        if std::ptr::eq(arm, reference) {
            return None;
        }
        let [arm_levels, reference_levels, baseline_levels] =
            [arm, reference, baseline].map(|contender| matching::levels(&contender.cells));
        let has_engine_speedup = !std::ptr::eq(reference, baseline) && !twins::speculates(baseline);
        let reference_to_baseline = if has_engine_speedup {
            matching::matches(&reference_levels, &baseline_levels)
        } else {
            Vec::new()
        };
        let baseline_level_for = |reference_index: usize| {
            let matched =
                reference_to_baseline.iter().find(|it| it.first_index == reference_index)?;
            Some(&baseline_levels[matched.second_index])
        };
        let names = matching::workload_names(&arm_levels);
        let mut levels = Vec::new();
        let mut pairs = Vec::new();
        let match_levels =
            if twin.is_some() { twins::comparable_levels } else { matching::matches };
        for Match { first_index: arm_index, second_index: reference_index } in
            match_levels(&arm_levels, &reference_levels)
        {
            let arm_level = &arm_levels[arm_index];
            let reference_level = &reference_levels[reference_index];
            let pair = Pair::new(names[arm_index].clone(), reference_level, arm_level);
            levels.extend(Level::new(
                &pair,
                arm_level,
                reference_level,
                baseline_level_for(reference_index),
            ));
            pairs.push(pair);
        }
        if levels.is_empty() {
            return None;
        }
        let curves = pairs.chunk_by(Pair::has_the_workload_of);
        let stops_being_faster =
            if twin.is_some() { curves.filter_map(end_of_speedup).collect() } else { Vec::new() };
        Some(Self {
            arm: arm.name.clone(),
            against: reference.name.clone(),
            is_against_its_twin: twin.is_some(),
            other_twins: twins.iter().skip(1).map(|twin| twin.name.clone()).collect(),
            stops_being_faster,
            levels,
        })
    }
}

impl Level {
    /// `pair` must have its workload as its name, and must compare `arm` with `reference`. `baseline` is the
    /// matching level of the comparison's baseline, and is used only for `engine_speedup`.
    fn new(
        pair: &Pair,
        arm: &Repeats,
        reference: &Repeats,
        baseline: Option<&Repeats>,
    ) -> Option<Self> {
        let cell = arm.cell();
        let reference_step = MeanStep::of(reference)?;
        let in_category = |name: &String| {
            let acceptance = |cell: &CellResult| {
                cell.categories.get(name)?.speculation.as_ref()?.acceptance_rate
            };
            let accepted = mean(arm.valid_cells().filter_map(acceptance));
            let parts = Parts::new(
                MeanStep::in_category(arm, name)?,
                MeanStep::in_category(reference, name)?,
                pair.categories.get(name)?.get(&PER_USER)?,
                accepted,
            );
            Some((name.clone(), parts))
        };
        let acceptance = |cell: &CellResult| cell.speculation.as_ref()?.acceptance_rate;
        let clean_ms = |repeats| Some(MeanStep::of(repeats)?.ms * (1.0 - stall_share(repeats)?));
        Some(Self {
            workload: pair.name.clone(),
            verdict: pair.deciding_ratio().map_or(Change::Unknown, |ratio| ratio.verdict),
            clean_step_time: clean_ms(arm).zip(clean_ms(reference)).and_then(|(a, b)| ratio(a, b)),
            load: cell.settings.load.describe(),
            concurrency: cell.settings.load.closed_slots(),
            depth: cell.settings.work.depth,
            parts: Parts::new(
                MeanStep::of(arm)?,
                reference_step,
                pair.ratios.get(&PER_USER)?,
                mean(arm.valid_cells().filter_map(acceptance)),
            ),
            engine_speedup: baseline.and_then(|baseline| {
                let engines = Pair::new(String::new(), baseline, reference);
                Some(engines.ratios.get(&PER_USER)?.ratio.value)
            }),
            acceptance_by_position: by_position(arm),
            categories: cell.categories.keys().filter_map(in_category).collect(),
        })
    }
}

/// The share of the decoding time that was stalled, from 0 to 1, averaged over the repeats.
pub fn stall_share(repeats: &Repeats) -> Option<f64> {
    mean(repeats.valid_cells().filter_map(|cell| cell.stall_share))
}

/// The acceptance rate at each draft position, averaged over the repeats. A repeat whose drafts never reached
/// a position counts as 0 there.
pub fn by_position(repeats: &Repeats) -> Vec<f64> {
    let reports = repeats.valid_cells().filter_map(|cell| cell.speculation.as_ref());
    let by_repeat: Vec<_> = reports.map(|report| &report.acceptance_by_position).collect();
    let longest = by_repeat.iter().map(|shares| shares.len()).max().unwrap_or(0);
    let at = |position| {
        mean(by_repeat.iter().map(|shares| shares.get(position).copied().unwrap_or(0.0)))
    };
    (0..longest).filter_map(at).collect()
}

/// `curve` is in order of load.
fn end_of_speedup(curve: &[Pair]) -> Option<End> {
    let between = speedup_end(curve)?;
    Some(End { workload: curve[0].name.clone(), between, concurrency: between[1] })
}
