//! Which cells make one curve, and which of those are repeats of one level.

use super::level::Placed;
use crate::model::dimension::{Aspect, Difference, Dimensions, OfLoad, OfServer, differences};
use crate::model::group::group_by;
use crate::model::metric::TPOT;
use crate::model::results::cell::CellResult;
use crate::model::results::verdict::Standing;
use std::collections::BTreeMap;

/// One server does not run this many times as many streams in one repeat of a level as in another.
const OTHER_STREAMS: f64 = 1.5;

/// Nor does it take this many times as long over a token, with as many streams.
const OTHER_SPEED: f64 = 1.3;

pub fn by_curve(cells: &[CellResult]) -> Vec<Vec<Placed<'_>>> {
    let key = |&(_, cell): &Placed| {
        Dimensions::of(cell, |aspect| match aspect {
            Aspect::Label | Aspect::Work(_) | Aspect::Load(OfLoad::Limit | OfLoad::Arrival) => true,
            // Runs on different servers are not parts of one sweep.
            Aspect::Server(OfServer::Identity) => cell.source.is_some(),
            _ => false,
        })
    };
    let mut curves = Vec::new();
    for group in group_by(cells.iter().enumerate(), key) {
        // Runs with other labels join up, unless they measure the same level: then they are rivals.
        let has_rivals = by_load(&group)
            .iter()
            .any(|level| level.iter().any(|(_, cell)| cell.labels != level[0].1.labels));
        curves.extend(group_by(group, |(_, cell)| has_rivals.then(|| cell.labels.clone())));
    }
    curves
}

fn by_load<'a>(cells: &[Placed<'a>]) -> Vec<Vec<Placed<'a>>> {
    group_by(cells.iter().copied(), |(_, cell)| cell.settings.load.level().to_bits())
}

/// One run's part of a curve.
struct Run<'a> {
    cells: Vec<&'a CellResult>,
    slot_limit: Option<u64>,
    most_streams: u64,
    /// The median TPOT, by the number of streams that ran.
    tpots: BTreeMap<u64, f64>,
}

/// The runs that a curve was joined from, the earliest first.
pub struct JoinedRuns<'a>(Vec<Run<'a>>);

impl<'a> JoinedRuns<'a> {
    pub fn new(curve: &[Placed<'a>]) -> Self {
        let measured = curve.iter().map(|&(_, cell)| cell).filter(|cell| cell.started_at.is_some());
        let run = |cells: Vec<&'a CellResult>| Run {
            slot_limit: cells.iter().filter_map(|cell| cell.server.slot_limit).max(),
            most_streams: cells.iter().map(|cell| cell.server.most_streams).max().unwrap_or(0),
            tpots: cells.iter().filter_map(|cell| streams_and_tpot(cell)).collect(),
            cells,
        };
        let mut runs: Vec<Run> =
            group_by(measured, |cell| cell.source).into_iter().map(run).collect();
        runs.sort_by_key(|run| &run.cells[0].started_at);
        Self(runs)
    }

    /// The curve's levels. Where the server changed between runs, the latest one's figures stand.
    pub fn levels(&self, curve: &[Placed<'a>]) -> Vec<Vec<Placed<'a>>> {
        let stands = |&(_, cell): &Placed| {
            let own = self.0.iter().position(|run| run.cells[0].source == cell.source);
            let later = own.map_or(&[][..], |own| &self.0[own + 1..]);
            let own = own.map(|own| &self.0[own]);
            let is_another_server =
                |run: &Run| own.is_some_and(|own| own.other_speed(run).is_some());
            !later.iter().any(|run| run.supersedes(cell) || is_another_server(run))
        };
        by_load(&curve.iter().copied().filter(stands).collect::<Vec<_>>())
    }

    pub fn differences(&self) -> Vec<Difference> {
        let firsts: Vec<&CellResult> = self.0.iter().map(|run| run.cells[0]).collect();
        let mut differences = differences(&firsts, Aspect::is_set_up);
        let limit_changed = self
            .0
            .windows(2)
            .any(|pair| pair[0].cells.iter().any(|cell| pair[1].has_another_limit_than(cell)));
        if limit_changed && differences.iter().all(|difference| difference.name != "slots") {
            let limit = |run: &Run| {
                let at_least = || format!("at least {}", run.most_streams);
                Some(run.slot_limit.map_or_else(at_least, |limit| limit.to_string()))
            };
            let name = "the limit on running requests".to_owned();
            differences.push(Difference { name, values: self.0.iter().map(limit).collect() });
        }
        let change_of_speed = self.0.windows(2).find_map(|pair| pair[0].other_speed(&pair[1]));
        differences.extend(change_of_speed.map(|tpots| Difference {
            name: "TPOT at the same number of streams".to_owned(),
            values: tpots.map(|tpot| Some(format!("{tpot:.1} ms"))).into(),
        }));
        differences
    }
}

impl Run<'_> {
    /// Whether the cell queued behind a limit that this run passed, or passed this run's limit.
    fn has_another_limit_than(&self, cell: &CellResult) -> bool {
        let was_raised = cell.server.slot_limit.is_some_and(|limit| self.most_streams > limit);
        let was_lowered = self.slot_limit.is_some_and(|limit| cell.server.most_streams > limit);
        was_raised || was_lowered || self.cells.iter().any(|own| differ_in_streams(own, cell))
    }

    /// A TPOT of this run's and one of the other's, if they show a server of another speed.
    fn other_speed(&self, other: &Self) -> Option<[f64; 2]> {
        other.tpots.iter().find_map(|(streams, &theirs)| {
            let ours = *self.tpots.get(streams)?;
            (ours.max(theirs) >= OTHER_SPEED * ours.min(theirs)).then_some([ours, theirs])
        })
    }

    fn supersedes(&self, cell: &CellResult) -> bool {
        let measures_it_anew = |own: &&CellResult| {
            own.settings.load.level() == cell.settings.load.level()
                && own.verdicts.standing.doubt().is_none()
                && !differences(&[own, cell], Aspect::is_set_up).is_empty()
        };
        self.has_another_limit_than(cell) || self.cells.iter().any(measures_it_anew)
    }
}

fn streams_and_tpot(cell: &CellResult) -> Option<(u64, f64)> {
    let streams = cell.server.most_streams;
    let is_steady_batch = !cell.settings.load.is_open() && cell.steady.is_some() && streams > 0;
    (is_steady_batch && cell.verdicts.standing == Standing::Sound)
        .then_some((streams, cell.figures.of(&TPOT)?.p50))
}

/// This shows another limit where neither cell shows what the limit is.
fn differ_in_streams(first: &CellResult, second: &CellResult) -> bool {
    let slots = first.settings.load.closed_slots();
    let is_same_level = slots.is_some() && slots == second.settings.load.closed_slots();
    let are_sound = [first, second].iter().all(|cell| cell.verdicts.standing == Standing::Sound);
    let fewer = first.server.most_streams.min(second.server.most_streams) as f64;
    let more = first.server.most_streams.max(second.server.most_streams) as f64;
    is_same_level && are_sound && fewer > 1.0 && more >= OTHER_STREAMS * fewer
}
