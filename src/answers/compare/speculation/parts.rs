//! Splits a decoding speed-up into two factors: more tokens per step, and a longer step.

use super::pace::Pace;
use super::twins;
use crate::answers::compare::contender::Contender;
use crate::answers::compare::matching::{self, Repeats};
use crate::answers::compare::pair::Pair;
use crate::answers::compare::ratio::{Change, Ratio};
use crate::answers::compare::speedup_end;
use crate::model::metric::PER_USER;
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::{mean, ratio};
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Study {
    pub arm: String,
    /// The name of the arm's twin, which is the same server without speculation. If there is no twin, it is
    /// the name of the baseline.
    pub against: String,
    pub is_against_its_twin: bool,
    /// The other arms that are equally likely to be the twin.
    pub other_twins: Vec<String>,
    pub levels: Vec<Level>,
    /// One entry for each workload on which the arm is faster at low load, but not at high load.
    #[serde(rename = "stops_paying")]
    pub stops_being_faster: Vec<End>,
}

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
    /// The ratio of step times, excluding stalls. With speculation, the same stalls are spread over fewer
    /// steps.
    pub clean_step_time: Option<f64>,
    /// The twin's decoding speed ÷ the baseline's. None if the twin is the baseline, or if the baseline
    /// speculates.
    pub engine_speedup: Option<f64>,
    pub acceptance_by_position: Vec<f64>,
    pub categories: BTreeMap<String, Parts>,
}

/// The arm's figures, as ratios to the arm that it is compared with.
#[derive(Clone, Copy, Serialize)]
pub struct Parts {
    pub tokens_per_step: f64,
    /// `tokens_per_step` ÷ `decode_speedup`.
    pub step_time: f64,
    /// The ratio of the median per-user speeds, as in every other table.
    pub decode_speedup: f64,
    /// The arm's own acceptance rate, which is not a ratio to the other arm.
    pub acceptance_rate: Option<f64>,
}

#[derive(Serialize)]
pub struct End {
    pub workload: String,
    /// The last concurrency at which the arm is faster, and the first at which it is shown not to be faster.
    pub between: [u32; 2],
    /// The second value of `between`.
    pub concurrency: u32,
}

impl Parts {
    fn new(pace: Pace, against: Pace, speed: &Ratio, acceptance_rate: Option<f64>) -> Self {
        let tokens_per_step = pace.tokens / against.tokens;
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
        let against = twin.unwrap_or(baseline);
        if std::ptr::eq(arm, against) {
            return None;
        }
        let [ours, theirs, baselines] =
            [arm, against, baseline].map(|contender| matching::levels(&contender.cells));
        let has_engine_speedup = !std::ptr::eq(against, baseline) && !twins::speculates(baseline);
        let to_baseline =
            if has_engine_speedup { matching::matches(&theirs, &baselines) } else { Vec::new() };
        let names = matching::workload_names(&ours);
        let mut levels = Vec::new();
        let mut pairs = Vec::new();
        let matches = if twin.is_some() { twins::alike } else { matching::matches };
        for matched in matches(&ours, &theirs) {
            let in_baseline = to_baseline.iter().find(|other| other.ours == matched.theirs);
            let in_baseline = in_baseline.map(|other| &baselines[other.theirs]);
            let name = &names[matched.ours];
            let pair = Pair::new(name.clone(), &theirs[matched.theirs], &ours[matched.ours]);
            levels.extend(Level::new(
                &pair,
                &ours[matched.ours],
                &theirs[matched.theirs],
                in_baseline,
            ));
            pairs.push(pair);
        }
        if levels.is_empty() {
            return None;
        }
        let curves = pairs.chunk_by(Pair::has_the_workload_of);
        let stops_being_faster =
            if twin.is_some() { curves.filter_map(end).collect() } else { Vec::new() };
        Some(Self {
            arm: arm.name.clone(),
            against: against.name.clone(),
            is_against_its_twin: twin.is_some(),
            other_twins: twins.iter().skip(1).map(|twin| twin.name.clone()).collect(),
            stops_being_faster,
            levels,
        })
    }
}

impl Level {
    /// `pair` must have its workload as its name, and the other arm as its baseline.
    fn new(
        pair: &Pair,
        ours: &Repeats,
        theirs: &Repeats,
        baselines: Option<&Repeats>,
    ) -> Option<Self> {
        let cell = ours.cell();
        let against = Pace::of(theirs)?;
        let in_category = |name: &String| {
            let acceptance = |cell: &CellResult| {
                cell.categories.get(name)?.speculation.as_ref()?.acceptance_rate
            };
            let accepted = mean(ours.valid_cells().filter_map(acceptance));
            let parts = Parts::new(
                Pace::in_category(ours, name)?,
                Pace::in_category(theirs, name)?,
                pair.categories.get(name)?.get(&PER_USER)?,
                accepted,
            );
            Some((name.clone(), parts))
        };
        let acceptance = |cell: &CellResult| cell.speculation.as_ref()?.acceptance_rate;
        let clean_ms = |repeats| Some(Pace::of(repeats)?.ms * (1.0 - stall_share(repeats)?));
        Some(Self {
            workload: pair.name.clone(),
            verdict: pair.deciding_ratio().map_or(Change::Unknown, |ratio| ratio.verdict),
            clean_step_time: clean_ms(ours).zip(clean_ms(theirs)).and_then(|(a, b)| ratio(a, b)),
            load: cell.settings.load.describe(),
            concurrency: cell.settings.load.closed_slots(),
            depth: cell.settings.work.depth,
            parts: Parts::new(
                Pace::of(ours)?,
                against,
                pair.ratios.get(&PER_USER)?,
                mean(ours.valid_cells().filter_map(acceptance)),
            ),
            engine_speedup: baselines.and_then(|baseline| {
                Some(Pair::new(String::new(), baseline, theirs).ratios.get(&PER_USER)?.ratio.value)
            }),
            acceptance_by_position: by_position(ours),
            categories: cell.categories.keys().filter_map(in_category).collect(),
        })
    }
}

pub fn stall_share(repeats: &Repeats) -> Option<f64> {
    mean(repeats.valid_cells().filter_map(|cell| cell.stall_share))
}

/// The acceptance rate at each draft position, averaged over the repeats. A repeat whose drafts never reached
/// a position counts as 0 there.
pub fn by_position(repeats: &Repeats) -> Vec<f64> {
    let all = repeats.valid_cells().filter_map(|cell| cell.speculation.as_ref());
    let all: Vec<_> = all.map(|found| &found.acceptance_by_position).collect();
    let longest = all.iter().map(|shares| shares.len()).max().unwrap_or(0);
    let at = |position| mean(all.iter().map(|shares| shares.get(position).copied().unwrap_or(0.0)));
    (0..longest).filter_map(at).collect()
}

/// `curve` is in order of load.
fn end(curve: &[Pair]) -> Option<End> {
    let between = speedup_end(curve)?;
    Some(End { workload: curve[0].name.clone(), between, concurrency: between[1] })
}
