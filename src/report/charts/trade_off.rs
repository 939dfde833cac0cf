//! Throughput against per-user speed, with the SLO and the frontier.

use super::by_load::throughput_point;
use super::chart::{Axis, Chart, Point, Role, Rule, Series};
use super::family::Family;
use crate::model::metric::PER_USER;
use crate::model::text::number;
use crate::report::wording::charts;
use itertools::Itertools;

pub fn chart(family: &Family) -> Option<Chart> {
    let cells = &family.rows.cells;
    let limit = family
        .any_cell()
        .goals
        .slo
        .iter()
        .find(|it| it.metric.is_of_decoding() && it.category.is_none());
    let speed = |row: usize| match limit {
        Some(limit) => Some(1e3 / cells[row].judged_ms(limit)?),
        None => PER_USER.value(&cells[row]),
    };
    let mut series = family.series(|row| {
        let point = throughput_point(family, row, family.gpus(&cells[row]))?;
        let label = Some(family.rows.levels[row].1.load.to_string());
        Some(Point { x: speed(row)?, y: Some(point.y?), label, ..point })
    });
    if !family.members.iter().map(|it| &cells[it.first_row].labels).all_equal() {
        series.insert(0, frontier(&series, family));
    }
    let speed_statistic = limit.map_or("median".to_owned(), |limit| {
        format!("{}% of requests get at least this", limit.percentile)
    });
    let unit = if family.is_per_gpu { "tokens/s per GPU" } else { "tokens/s" };
    let rules = limit.map(|limit| {
        let at = limit.seconds().recip();
        Rule { is_upright: true, at, name: format!("SLO: {} tokens/s", number(at)) }
    });
    let chart = Chart {
        x: Axis::linear(format!("tokens/s per user ({speed_statistic})")),
        y: Axis::linear(format!(
            "{unit} (the labels give the {})",
            family.any_cell().settings.load.level_name()
        )),
        series,
        rules: Vec::from_iter(rules),
        ..family.chart(&finding(family, unit), family.main())
    };
    chart.if_it_has_a_line()
}

fn finding(family: &Family, unit: &str) -> String {
    let best = family.best();
    // An interpolated throughput belongs to no level, so no per-user speed goes with it.
    let measured = best.filter(|best| {
        best.placing.is_none() || !family.rows.levels[best.first_row].0.is_sized_between_levels()
    });
    let per_user = measured.and_then(|best| PER_USER.value(&family.rows.cells[best.best_row?]));
    charts::best_throughput(
        best.and_then(|best| family.best_throughput(best)),
        unit,
        per_user,
        !family.any_cell().goals.slo.is_empty(),
    )
}

/// Whether a line segment between two adjacent points of some series passes above `point`.
fn lies_below_a_line(point: &Point, lines: &[Vec<&Point>]) -> bool {
    lines.iter().flat_map(|line| line.iter().tuple_windows()).any(|(a, b)| {
        let share = (point.x - a.x) / (b.x - a.x);
        let height = a.y.zip(b.y).map(|(from, to)| from + share * (to - from));
        share > 0.0 && share < 1.0 && height > point.y
    })
}

/// The Pareto frontier: the valid points that no point or line exceeds in both throughput and per-user speed.
fn frontier(all: &[Series], family: &Family) -> Series {
    let is_valid = |point: &&Point| point.row.is_some_and(|row| family.rows.levels[row].1.usable);
    let lines = all.iter().map(|it| it.points.iter().filter(is_valid).collect_vec()).collect_vec();
    let mut fastest_first = lines.concat();
    fastest_first.sort_by(|a, b| b.x.total_cmp(&a.x));
    let mut points: Vec<Point> = Vec::new();
    for point in fastest_first {
        if points.last().is_none_or(|last| point.y > last.y) && !lies_below_a_line(point, &lines) {
            points.push(Point { x: point.x, y: point.y, ..Point::default() });
        }
    }
    Series { name: "frontier".to_owned(), role: Role::Frontier, points }
}
