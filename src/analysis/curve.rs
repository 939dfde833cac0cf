//! Curves, which are the cells that differ only in load, and what they answer.

use super::bottleneck::slots_setting;
use super::distribution::ratio;
use super::group_by;
use super::interval::{Estimate, Mean};
use super::result::{CellResult, all_steady};
use super::setup::{self, Difference};
use super::warning::{Code, Warning};
use crate::plan::cell::{Cell, SERVER_LABEL, fingerprint};
use crate::store::format::CellStatus;
use serde::Serialize;

/// A smaller level is close if it reaches this share of the best.
const CLOSE: f64 = 0.9;
const MOST_FAILURES: f64 = 0.01;

#[derive(Clone, Serialize)]
pub struct Curve {
    /// Their ids.
    pub cells: Vec<String>,
    /// `steady` or `whole`: the kind of rates.
    pub basis: &'static str,
    pub levels: Vec<Level>,
    pub sweet_spot: Option<SweetSpot>,
    /// The highest load that meets the SLO; in an open loop without one, that is sustained.
    pub highest_within_slo: Option<Point>,
    /// The limit on running requests, if the top level queued behind it.
    pub slot_limit: Option<u64>,
    /// Between cells that were joined from several runs.
    pub differences: Vec<Difference>,
    pub warnings: Vec<Warning>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub struct Point {
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
}

/// One load, over its repeats.
#[derive(Clone, Serialize)]
pub struct Level {
    #[serde(flatten)]
    pub point: Point,
    pub cells: Vec<String>,
    pub output_tokens_per_s: Option<Estimate>,
    pub requests_per_s: Option<Estimate>,
    pub ttft_p50_ms: Option<Estimate>,
    pub tpot_p50_ms: Option<Estimate>,
    /// It reached its load, and ran to its end with at most 1% failures.
    pub usable: bool,
    /// It was also sustained, and met any SLO, in every repeat.
    pub passes: bool,
    /// The load as one number.
    #[serde(skip)]
    pub load: f64,
    /// Where its cells are in the results, slowest first.
    #[serde(skip)]
    pub places: Vec<usize>,
}

#[derive(Clone, Serialize)]
pub struct SweetSpot {
    #[serde(flatten)]
    pub point: Point,
    pub basis: &'static str,
    pub output_tokens_per_s: f64,
    pub requests_per_s: Option<f64>,
    /// The smallest level that comes close, and its share of the best.
    pub close: Option<u32>,
    pub close_share: Option<f64>,
}

/// Several servers that were measured at once.
#[derive(Serialize)]
pub struct Together {
    #[serde(flatten)]
    pub point: Point,
    pub cells: Vec<String>,
    pub basis: &'static str,
    pub output_tokens_per_s: Option<f64>,
    pub requests_per_s: Option<f64>,
}

fn basis(steady: bool) -> &'static str {
    if steady { "steady" } else { "whole" }
}

impl Level {
    fn new(mut cells: Vec<(usize, &CellResult)>, steady: bool) -> Self {
        cells.sort_by(|a, b| {
            a.1.rates(steady).0.unwrap_or(0.0).total_cmp(&b.1.rates(steady).0.unwrap_or(0.0))
        });
        let finished = || {
            cells
                .iter()
                .map(|(_, cell)| *cell)
                .filter(|cell| cell.status != CellStatus::Interrupted)
        };
        let mean = |value: &dyn Fn(&CellResult) -> Option<f64>| {
            Some(
                Mean::of(&finished().filter_map(value).collect::<Vec<_>>(), 2)?
                    .estimate(|value| value.max(0.0)),
            )
        };
        let (failed, total) = finished().fold((0, 0), |sum, cell| {
            (sum.0 + cell.figures.requests.failed, sum.1 + cell.figures.requests.total())
        });
        let usable = finished()
            .all(|cell| cell.status == CellStatus::Ok && !cell.warns(Code::LoadNotReached))
            && ratio(failed as f64, total as f64).is_some_and(|share| share <= MOST_FAILURES);
        let first = cells[0].1;
        Self {
            point: Point { concurrency: first.concurrency, rate: first.rate },
            cells: cells.iter().map(|(_, cell)| cell.id.clone()).collect(),
            output_tokens_per_s: mean(&|cell| cell.rates(steady).0),
            requests_per_s: mean(&|cell| cell.rates(steady).1),
            ttft_p50_ms: mean(&|cell| Some(cell.figures.ttft_ms?.p50)),
            tpot_p50_ms: mean(&|cell| Some(cell.figures.tpot_ms?.p50)),
            usable,
            passes: usable
                && finished().all(|cell| {
                    cell.sustained != Some(false) && cell.slo.as_ref().is_none_or(|slo| slo.met)
                }),
            load: first.settings.load.level(),
            places: cells.iter().map(|&(place, _)| place).collect(),
        }
    }

    pub fn throughput(&self) -> Option<f64> {
        Some(self.output_tokens_per_s.filter(|_| self.usable)?.value)
    }

    /// Where the repeat with the median throughput is in the results.
    pub fn typical(&self) -> usize {
        self.places[self.places.len() / 2]
    }
}

pub fn curves(cells: &[CellResult]) -> Vec<Curve> {
    let key = |&(_, cell): &(usize, &CellResult)| {
        let (load, server) = (&cell.settings.load, &cell.server.identity);
        // Runs on different servers are not parts of one sweep.
        let server = cell.source.map(|_| (server.kind, &server.model));
        fingerprint(&(
            &cell.settings.labels,
            &cell.settings.work,
            load.is_open().then_some((load.concurrency, load.arrival)),
            server,
        ))
    };
    let mut curves = Vec::new();
    for group in group_by(cells.iter().enumerate(), key) {
        // Runs with other labels join up, unless they measure the same level: then they are rivals.
        let levels = group_by(&group, |(_, cell)| cell.settings.load.level().to_bits());
        let rivals = levels
            .iter()
            .any(|level| level.iter().any(|(_, cell)| cell.labels != level[0].1.labels));
        curves.extend(
            group_by(group.iter().copied(), |(_, cell)| rivals.then(|| cell.labels.clone()))
                .into_iter()
                .map(|group| Curve::new(&group, cells)),
        );
    }
    curves
}

impl Curve {
    fn new(group: &[(usize, &CellResult)], all: &[CellResult]) -> Self {
        let cells = || group.iter().map(|&(_, cell)| cell);
        let (first, steady) =
            (group[0].1, all_steady(cells().filter(|cell| cell.status == CellStatus::Ok)));
        let by_load =
            group_by(group.iter().copied(), |(_, cell)| cell.settings.load.level().to_bits());
        let mut levels: Vec<Level> =
            by_load.into_iter().map(|cells| Level::new(cells, steady)).collect();
        levels.sort_by(|a, b| a.load.total_cmp(&b.load));
        let is_open = first.settings.load.is_open();
        let measured = cells().filter(|cell| cell.started_at.is_some());
        let mut curve = Self {
            cells: cells().map(|cell| cell.id.clone()).collect(),
            basis: basis(steady),
            sweet_spot: sweet_spot(&levels, first.goals.sweet_spot, basis(steady))
                .filter(|_| !is_open),
            highest_within_slo: levels
                .iter()
                .rfind(|level| level.passes && (is_open || first.slo.is_some()))
                .map(|level| level.point),
            slot_limit: levels
                .iter()
                .rfind(|level| level.usable)
                .and_then(|top| all[top.typical()].server.slot_limit),
            differences: setup::differences(
                &group_by(measured, |cell| cell.source)
                    .iter()
                    .map(|run| run[0])
                    .collect::<Vec<_>>(),
            ),
            warnings: Vec::new(),
            levels,
        };
        curve.warnings.extend(curve.ending(all));
        curve
    }

    /// Why the curve ends where it does, if that is not the hardware.
    fn ending(&self, all: &[CellResult]) -> Option<Warning> {
        let (spot, top) = (self.sweet_spot.as_ref()?.point.concurrency?, self.levels.last()?);
        let server = &all[top.typical()].server.identity;
        let is_top = top.point.concurrency == Some(spot);
        let cap =
            self.slot_limit.or(server.slots.filter(|&slots| is_top && slots == u64::from(spot)));
        if let Some(cap) = cap.filter(|&cap| u64::from(spot) as f64 >= 0.85 * cap as f64) {
            let setting = slots_setting(server.kind);
            let message = format!(
                "The server runs only {cap} requests at once, and nothing shows throughput \
                 levelling off before that, so this curve ends at a setting and not at the \
                 hardware. Raise {setting} and measure the higher levels."
            );
            return Some(Warning { code: Code::ServerCap, message });
        }
        let message = format!(
            "Throughput was still rising at {spot}, the top level, so the real sweet spot is \
             higher. Measure more levels, or use --concurrency auto."
        );
        is_top.then_some(Warning { code: Code::StillRising, message })
    }
}

fn sweet_spot(levels: &[Level], share: f64, basis: &'static str) -> Option<SweetSpot> {
    let best = levels
        .iter()
        .filter_map(Level::throughput)
        .reduce(f64::max)
        .filter(|_| levels.len() > 1)?;
    let reaching =
        |share: f64| levels.iter().find(|level| level.throughput() >= Some(share * best));
    let spot = reaching(share)?;
    let close = reaching(CLOSE).filter(|close| close.load < spot.load);
    Some(SweetSpot {
        point: spot.point,
        basis,
        output_tokens_per_s: spot.throughput()?,
        requests_per_s: spot.requests_per_s.map(|rate| rate.value),
        close: close.and_then(|close| close.point.concurrency),
        close_share: close.and_then(Level::throughput).map(|throughput| throughput / best),
    })
}

/// A cell's settings without the name of its server.
pub fn on_any_server(cell: &Cell) -> Cell {
    let mut cell = cell.clone();
    cell.labels.remove(SERVER_LABEL);
    cell
}

pub fn together(cells: &[CellResult]) -> Vec<Together> {
    let several = cells.iter().filter(|cell| {
        cell.settings.labels.contains_key(SERVER_LABEL) && cell.status == CellStatus::Ok
    });
    let sum = |group: Vec<&CellResult>| {
        let steady = all_steady(group.iter().copied());
        Together {
            point: Point { concurrency: group[0].concurrency, rate: group[0].rate },
            cells: group.iter().map(|cell| cell.id.clone()).collect(),
            basis: basis(steady),
            output_tokens_per_s: group.iter().map(|cell| cell.rates(steady).0).sum(),
            requests_per_s: group.iter().map(|cell| cell.rates(steady).1).sum(),
        }
    };
    group_by(several, |cell| (cell.source, on_any_server(&cell.settings).id()))
        .into_iter()
        .filter(|group| group.len() > 1)
        .map(sum)
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn curve(rows: &[(u32, f64, u64)]) -> Curve {
        let cell = |&(streams, throughput, failed): &(u32, f64, u64)| {
            let mut cell = CellResult {
                status: CellStatus::Ok,
                concurrency: Some(streams),
                ..CellResult::default()
            };
            cell.settings.load.concurrency = Some(streams);
            (
                cell.figures.output_tokens_per_s,
                cell.figures.requests.ok,
                cell.figures.requests.failed,
            ) = (Some(throughput), 64 - failed, failed);
            cell
        };
        curves(&rows.iter().map(cell).collect::<Vec<_>>()).remove(0)
    }

    #[test]
    fn an_operators_two_tables_both_give_24() {
        let short = curve(&[
            (1, 36.1, 0),
            (4, 75.7, 0),
            (8, 101.5, 0),
            (16, 132.4, 0),
            (24, 147.0, 0),
            (32, 147.1, 0),
        ]);
        let long = curve(&[
            (1, 36.8, 0),
            (4, 83.1, 0),
            (8, 112.6, 0),
            (16, 150.8, 0),
            (24, 163.2, 0),
            (32, 149.7, 8),
        ]);
        assert!(short.warnings.is_empty() && long.warnings.is_empty());
        let (short, long) = (short.sweet_spot.unwrap(), long.sweet_spot.unwrap());
        assert_eq!(
            (short.point.concurrency, long.point.concurrency, long.close),
            (Some(24), Some(24), Some(16))
        );
        assert!((long.close_share.unwrap() - 0.924).abs() < 0.001);
    }

    #[test]
    fn a_failing_level_is_never_the_best_and_a_short_sweep_is_still_rising() {
        assert_eq!(
            curve(&[(1, 10.0, 0), (2, 20.0, 0), (4, 99.0, 1)])
                .sweet_spot
                .unwrap()
                .point
                .concurrency,
            Some(2)
        );
        assert_eq!(curve(&[(8, 101.5, 0), (16, 132.4, 0)]).warnings[0].code, Code::StillRising);
    }
}
