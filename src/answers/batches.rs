//! The sum over servers that were measured at once, and when a batch would finish.

use super::answer::Answer;
use super::finding::{BatchTime, Fact};
use crate::model::cell::SERVER_LABEL;
use crate::model::dimension::{Aspect, Dimensions};
use crate::model::folder::CellStatus;
use crate::model::group::group_by;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Curve, Level, Together};
use crate::model::results::headline::{Basis, Headline};
use itertools::Itertools;

/// A time that may be off by more than this share is given as a range.
const NOTABLE_MARGIN: f64 = 0.2;

pub struct BatchTimes;
pub struct Totals;

impl Answer for Totals {
    fn work_out(&self, results: &mut Results) {
        let at_once = results
            .cells
            .iter()
            .filter(|cell| is_one_of_several(cell) && cell.status == CellStatus::Ok);
        let same_cell = |cell: &&CellResult| (cell.source, on_any_server(cell, Aspect::is_setting));
        let groups = group_by(at_once, same_cell);
        results.together =
            groups.iter().filter(|group| group.len() > 1).map(|group| sum(group)).collect();
    }

    fn of_run<'a>(&self, results: &'a Results) -> Vec<Fact<'a>> {
        if has_jobs(results) { Vec::new() } else { paces(results) }
    }
}

impl Answer for BatchTimes {
    fn of_run<'a>(&self, results: &'a Results) -> Vec<Fact<'a>> {
        if has_jobs(results) { paces(results) } else { Vec::new() }
    }
}

fn has_jobs(results: &Results) -> bool {
    results.cells.iter().any(|cell| cell.goals.jobs.is_some())
}

/// A finding for each workload.
fn paces(results: &Results) -> Vec<Fact<'static>> {
    let workloads = group_by(&results.curves, |curve| {
        let cell = curve.any_cell(&results.cells);
        // Only servers that were measured at once add up.
        let alone = (!is_one_of_several(cell)).then_some(&cell.id);
        (alone, on_any_server(cell, Aspect::is_label_or_work))
    });
    let of_workload = |curves: &Vec<&Curve>| {
        let first = curves[0].any_cell(&results.cells);
        let workload = if workloads.len() > 1 { workload_name(first) } else { String::new() };
        let working =
            curves.iter().map(|curve| Some(&results.cells[working_level(curve)?.typical]));
        match working.collect::<Option<Vec<_>>>() {
            Some(cells) => pace(&cells, workload).map(Fact::BatchTime),
            None => Some(Fact::BatchTimeUnknown { jobs: first.goals.jobs?, workload }),
        }
    };
    workloads.iter().filter_map(of_workload).collect()
}

fn is_one_of_several(cell: &CellResult) -> bool {
    cell.settings.labels.contains_key(SERVER_LABEL)
}

fn on_any_server(cell: &CellResult, wanted: fn(Aspect) -> bool) -> Dimensions {
    Dimensions::of(cell, wanted).without(SERVER_LABEL)
}

fn sum(cells: &[&CellResult]) -> Together {
    let total = |rate: fn(Headline) -> f64| cells.iter().map(|cell| cell.headline.map(rate)).sum();
    Together {
        point: cells[0].point,
        cells: cells.iter().map(|cell| cell.id.clone()).collect(),
        basis: Basis::of_all(cells.iter().copied()),
        output_tokens_per_s: total(|headline| headline.output_tokens_per_s),
        requests_per_s: total(|headline| headline.requests_per_s),
        counted: cells[0].settings.work.counted,
    }
}

/// The level to run a batch at: the highest within an SLO, else the sweet spot, else the fastest.
fn working_level(curve: &Curve) -> Option<&Level> {
    let measured = || curve.levels.iter().filter(|level| level.throughput().is_some());
    let passing = curve.bracket.and_then(|bracket| Some(curve.levels[bracket.passes?].point));
    let point = passing.or(curve.sweet_spot.as_ref().map(|spot| spot.point));
    let fastest = || {
        measured()
            .reduce(|best, level| if level.throughput() > best.throughput() { level } else { best })
    };
    measured().find(|level| Some(level.point) == point).or_else(fastest)
}

/// The settings that tell a workload from the others.
fn workload_name(cell: &CellResult) -> String {
    let work = &cell.settings.work;
    let labels = on_any_server(cell, |aspect| aspect == Aspect::Label);
    let mut parts: Vec<String> = labels.into_values().collect();
    parts.extend(work.source().map(str::to_owned));
    parts.extend(work.batch.map(|texts| format!("batch {texts}")));
    parts.extend(work.images.map(|images| images.to_string()));
    parts.extend(work.first_tokens().map(|length| format!("{length} input tokens")));
    parts.extend(work.output_tokens.as_ref().map(|length| format!("{length} output tokens")));
    parts.join(", ")
}

/// `cells` has one for each server.
fn pace(cells: &[&CellResult], workload: String) -> Option<BatchTime> {
    let jobs = cells[0].goals.jobs;
    if cells.len() == 1 && jobs.is_none() {
        return None;
    }
    let mut tokens_per_s = 0.0;
    let mut jobs_per_s = 0.0;
    for cell in cells {
        let headline = cell.headline?;
        tokens_per_s += headline.output_tokens_per_s;
        jobs_per_s += headline.requests_per_s / cell.jobs.turns;
    }
    let margin = cells.iter().map(|cell| cell.jobs.reply_length_margin).fold(0.0, f64::max);
    Some(BatchTime {
        servers: cells.len(),
        loads: cells.iter().map(|cell| cell.settings.load.describe()).unique().collect(),
        workload,
        jobs,
        are_conversations: cells[0].jobs.turns > 1.0,
        jobs_per_s,
        tokens_per_s,
        counted: cells[0].settings.work.counted,
        margin: (margin > NOTABLE_MARGIN).then_some(margin),
    })
}
