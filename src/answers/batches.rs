//! The sum over servers that were measured at once, and when a batch would finish.

use super::answer::Answer;
use crate::model::cell::SERVER_LABEL;
use crate::model::dimension::{Aspect, Dimensions};
use crate::model::folder::CellStatus;
use crate::model::group::group_by;
use crate::model::results::Results;
use crate::model::results::cell::CellResult;
use crate::model::results::curve::{Curve, Level, Together};
use crate::model::results::headline::{Basis, Headline};
use crate::model::text::{count, number, rough_time};
use itertools::Itertools;

/// A time that may be off by more than this share is given as a range.
const NOTABLE_DOUBT: f64 = 0.2;

pub struct Batches;

impl Answer for Batches {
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

    fn conclusion(&self, results: &Results) -> Vec<String> {
        let workloads = group_by(&results.curves, |curve| {
            let cell = curve.any_cell(&results.cells);
            // Only servers that were measured at once add up.
            let alone = (!is_one_of_several(cell)).then_some(&cell.id);
            (alone, on_any_server(cell, Aspect::is_label_or_work))
        });
        let mut sentences = Vec::new();
        for curves in &workloads {
            let which = match workloads.len() {
                1 => String::new(),
                _ => distinction(curves[0].any_cell(&results.cells)),
            };
            sentences.extend(sentence(curves, &results.cells, &which));
        }
        sentences
    }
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

/// `curves` has one for each server that had the workload, and `which` tells that from others.
fn sentence(curves: &[&Curve], cells: &[CellResult], which: &str) -> Option<String> {
    let first = curves[0].any_cell(cells);
    let working = |curve: &&Curve| Some(&cells[working_level(curve)?.typical]);
    match curves.iter().map(working).collect::<Option<Vec<_>>>() {
        Some(working) => pace(&working, which),
        None => Some(format!(
            "The time for {} jobs{which} is inconclusive: no level has a steady rate that \
             can be trusted.",
            count(first.goals.jobs?)
        )),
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

/// What tells a workload from others, to follow a verb's object.
fn distinction(cell: &CellResult) -> String {
    let work = &cell.settings.work;
    let labels = on_any_server(cell, |aspect| aspect == Aspect::Label);
    let mut parts: Vec<String> = labels.into_values().collect();
    parts.extend(work.source().map(str::to_owned));
    parts.extend(work.batch.map(|texts| format!("batch {texts}")));
    parts.extend(work.images.map(|images| images.to_string()));
    parts.extend(work.first_tokens().map(|length| format!("{length} tokens in")));
    parts.extend(work.output_tokens.as_ref().map(|length| format!("{length} out")));
    if parts.is_empty() { String::new() } else { format!(" with {}", parts.join(", ")) }
}

/// `cells` has one for each server.
fn pace(cells: &[&CellResult], which: &str) -> Option<String> {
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
    let loads = cells.iter().map(|cell| cell.settings.load.describe()).unique().join(" and ");
    let subject = match cells.len() {
        1 => format!("At {loads} the server gives"),
        servers => format!("Together, {servers} servers at {loads} give"),
    };
    let unit = if cells[0].jobs.turns > 1.0 { "conversations" } else { "requests" };
    let mut sentence = format!(
        "{subject} {} {unit} a minute and {} {}{which}.",
        number(jobs_per_s * 60.0),
        number(tokens_per_s),
        cells[0].settings.work.counted.rate()
    );
    if let Some(jobs) = jobs {
        let doubt = cells.iter().map(|cell| cell.jobs.reply_length_doubt).fold(0.0, f64::max);
        let time = duration(jobs as f64 / jobs_per_s, doubt);
        sentence += &format!(" {} jobs would take {time}.", count(jobs));
    }
    Some(sentence)
}

/// `doubt` is the share by which the workload's replies may be longer or shorter than those
/// measured.
fn duration(seconds: f64, doubt: f64) -> String {
    if doubt <= NOTABLE_DOUBT {
        return rough_time(seconds);
    }
    format!(
        "between {} and {}: the replies vary too much in length for so few to tell, so measure for \
         longer",
        rough_time(seconds / (1.0 + doubt)),
        rough_time(seconds * (1.0 + doubt))
    )
}
