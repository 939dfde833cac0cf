//! The charts that have the load on their x axis.

use super::chart::{Axis, Chart, Point, Role, Rule, Series};
use super::family::{Family, Member};
use crate::model::goals::Latency;
use crate::model::metric::{
    ACCEPTANCE, CACHE_HITS, E2E, GPU_USE, IDEAL_CACHE_HITS, Metric, POWER, TPOT, TTFT, Unit,
};
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Level;
use crate::model::results::time_spent::TimeSpent;
use crate::model::results::verdict::Verdict;
use crate::model::results::warning::Code;
use crate::report::summary::margin_of;
use crate::report::text::shown;
use crate::report::wording::charts;
use crate::stats::estimate::Estimate;
use itertools::Itertools;

/// The largest margin of error that is drawn, as a share. A wider interval would fill the chart. Only a level
/// that a search measured briefly has a larger margin.
const WIDEST_MARGIN: f64 = 0.5;

pub fn throughput_and_latencies(family: &Family) -> Vec<Option<Chart>> {
    let is_streamed = family.all_rows().any(|row| family.rows.cells[row].is_streamed());
    let limits_e2e = family.any_cell().goals.slo.iter().any(|it| it.metric == Latency::E2e);
    vec![
        throughput(family),
        latency(family, &TTFT, |it| it == Latency::Ttft),
        latency(family, &TPOT, Latency::is_of_decoding),
        latency(family, &E2E, |it| it == Latency::E2e).filter(|_| limits_e2e || !is_streamed),
    ]
}

pub fn throughput_point(family: &Family, row: usize, gpus: f64) -> Option<Point> {
    let cell = &family.rows.cells[row];
    let value = cell.throughput().map(|total| total / gpus);
    let margin = margin_of(cell, family.rows.levels[row].1).map(|it| it.min(WIDEST_MARGIN));
    let interval =
        value.zip(margin).map(|(value, margin)| (value * (1.0 - margin), value * (1.0 + margin)));
    Some(Point { interval, ..family.point(row, value)? })
}

fn throughput(family: &Family) -> Option<Chart> {
    let unit = family.any_cell().settings.work.counted.rate();
    let chart = Chart {
        x: family.load_axis(),
        y: Axis::linear(unit),
        series: family.series(|row| throughput_point(family, row, 1.0)),
        rules: Vec::from_iter(server_limit(family)),
        ..titled_with_peak(family, unit)
    };
    chart.if_it_has_a_line()
}

/// An empty chart whose title states the highest throughput within the SLO. If no level meets an SLO, the title
/// states the highest valid throughput.
fn titled_with_peak(family: &Family, unit: &'static str) -> Chart {
    let rows = family.rows;
    let has_slo = !family.any_cell().goals.slo.is_empty();
    let meets_slo = |row: usize| has_slo && rows.levels[row].1.passes == Verdict::Yes;
    if let Some((member, row, peak)) = peak_throughput(family, meets_slo) {
        return family
            .chart(&charts::peak_within_slo(peak, unit, &rows.levels[row].1.name), member);
    }
    let Some((member, row, peak)) = peak_throughput(family, |_| true) else {
        return family.chart_about(charts::NO_VALID_LEVEL, "");
    };
    let (curve, level) = rows.levels[row];
    let is_rising = curve.warns(Code::StillRising);
    family.chart(&charts::peak_throughput(peak, unit, &level.name, is_rising), member)
}

/// The highest valid throughput among the eligible rows, with its member and its row.
fn peak_throughput<'a>(
    family: &'a Family,
    is_eligible: impl Fn(usize) -> bool,
) -> Option<(&'a Member<'a>, usize, f64)> {
    let mut valid = Vec::new();
    for member in &family.members {
        for &row in member.rows.iter().filter(|&&row| is_eligible(row)) {
            if let Some(headline) = family.rows.cells[row].valid_headline() {
                valid.push((member, row, headline.output_tokens_per_s));
            }
        }
    }
    valid.into_iter().max_by(|(.., a), (.., b)| a.total_cmp(b))
}

/// A vertical line at the server's limit on running requests. None in an open loop, or unless all the members have
/// the same limit.
fn server_limit(family: &Family) -> Option<Rule> {
    if family.any_cell().settings.load.is_open() {
        return None;
    }
    let mut limits = family.members.iter().map(|it| family.rows.levels[it.first_row].0.slot_limit);
    let slots = limits.all_equal_value().ok().flatten()?;
    Some(Rule {
        is_upright: true,
        at: slots as f64,
        name: format!("server limit: {slots} running requests"),
    })
}

/// Draws a latency at the percentile of its SLO limit. Without a limit, draws the p95, or the median if some
/// level has too few requests for a p95.
fn latency(
    family: &Family,
    metric: &'static Metric,
    is_limited_by: fn(Latency) -> bool,
) -> Option<Chart> {
    let cells = &family.rows.cells;
    let limit = family
        .any_cell()
        .goals
        .slo
        .iter()
        .find(|it| is_limited_by(it.metric) && it.category.is_none());
    let has_p95 = family
        .all_rows()
        .filter_map(|row| metric.distribution(&cells[row]))
        .all(|it| it.supports(95));
    let value = |cell: &CellResult| match limit {
        Some(limit) => cell.judged_ms(limit),
        None => metric.distribution(cell).map(|all| if has_p95 { all.p95 } else { all.p50 }),
    };
    let percentile = limit.map_or(if has_p95 { 95.0 } else { 50.0 }, |limit| limit.percentile);
    let mut chart =
        metric_by_load(family, metric, &format!("{} p{percentile}", metric.label), value)?;
    chart.y.is_logarithmic = true;
    if let Some(limit) = limit {
        let at = limit.seconds() * 1e3;
        chart.rules.push(Rule {
            is_upright: false,
            at,
            name: format!("SLO: {}", shown(metric, at)),
        });
    } else if !has_p95 {
        for point in chart.series.iter_mut().flat_map(|series| &mut series.points) {
            point.interval =
                point.row.and_then(|row| interval_of_median(family.rows.levels[row].1, metric));
        }
    }
    Some(chart)
}

/// The confidence interval of a median latency over the level's repeats. A level has no interval for E2E.
fn interval_of_median(level: &Level, metric: &Metric) -> Option<(f64, f64)> {
    if *metric == E2E {
        return None;
    }
    let median = if *metric == TTFT { level.ttft_p50_ms } else { level.tpot_p50_ms };
    median.and_then(Estimate::interval)
}

/// A chart of one metric against the load. The title gives the first and the last value of the main curve.
fn metric_by_load(
    family: &Family,
    metric: &Metric,
    name: &str,
    value: impl Fn(&CellResult) -> Option<f64>,
) -> Option<Chart> {
    let rows = family.rows;
    let value = |row: usize| rows.cells[row].headline.and(value(&rows.cells[row]));
    let measured = |member: &Member| {
        member.rows.iter().copied().filter_map(|row| Some((row, value(row)?))).collect_vec()
    };
    let member =
        [family.main()].into_iter().chain(&family.members).find(|it| measured(it).len() > 1)?;
    let [(first, from), .., (last, to)] = measured(member)[..] else { return None };
    let finding = charts::change(
        name,
        [(first, from), (last, to)]
            .map(|(row, value)| (shown(metric, value), rows.levels[row].1.name.clone())),
    );
    let (scale, unit) = match metric.unit {
        Unit::Share => (100.0, " (%)"),
        Unit::Percent => (1.0, " (%)"),
        Unit::Milliseconds => (1.0, " (ms)"),
        _ => (1.0, ""),
    };
    let chart = Chart {
        x: family.load_axis(),
        y: Axis::linear(format!("{name}{unit}")),
        series: family.series(|row| family.point(row, value(row).map(|it| it * scale))),
        ..family.chart(&finding, member)
    };
    chart.if_it_has_a_line()
}

/// How a request's time is divided, as a stacked bar for each level of the main curve.
pub fn time_spent(family: &Family) -> Option<Chart> {
    let rows = family.rows;
    let times =
        family.main().rows.iter().copied().filter_map(|row| {
            Some((row, rows.cells[row].headline.and(rows.cells[row].time_spent)?))
        });
    let times = times.collect_vec();
    let &(last_row, time) = times.last()?;
    let shares =
        TimeSpent::PARTS.iter().filter_map(|(name, part)| Some((name, time.share(part(time)?))));
    let (largest, share) = shares.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    let finding = charts::largest_part(&rows.levels[last_row].1.name, largest, share);
    let series = TimeSpent::PARTS.iter().map(|(name, part)| {
        let point = |(index, &(row, time)): (usize, &(usize, TimeSpent))| {
            Some(Point {
                x: index as f64,
                y: Some(100.0 * time.share(part(time)?)),
                row: Some(row),
                ..Point::default()
            })
        };
        Series {
            name: (*name).to_owned(),
            points: times.iter().enumerate().filter_map(point).collect(),
            ..Series::default()
        }
    });
    Some(Chart {
        x: family.load_axis(),
        y: Axis::linear("% of a request's time"),
        series: series.filter(|series| !series.points.is_empty()).collect(),
        bars: times.iter().map(|&(row, _)| rows.levels[row].1.load.to_string()).collect(),
        ..family.chart(&finding, family.main())
    })
}

/// The cache hit rate, with the ideal rate. None if the workload should have no cache hits.
pub fn cache(family: &Family) -> Option<Chart> {
    let cells = &family.rows.cells;
    let ideal = |row: usize| IDEAL_CACHE_HITS.value(&cells[row]).filter(|&share| share > 0.0);
    let ideal_point = |row: usize| {
        Some(Point {
            x: family.rows.levels[row].1.load,
            y: Some(100.0 * ideal(row)?),
            ..Point::default()
        })
    };
    let points = family.main().rows.iter().copied().filter_map(ideal_point).collect_vec();
    let mut chart =
        metric_by_load(family, &CACHE_HITS, "cache hit rate", |cell| CACHE_HITS.value(cell))
            .filter(|_| !points.is_empty())?;
    chart.series.insert(0, Series { name: "ideal".to_owned(), role: Role::Frontier, points });
    Some(chart)
}

pub fn speculation(family: &Family) -> Vec<Option<Chart>> {
    vec![
        metric_by_load(family, &ACCEPTANCE, "acceptance", |cell| ACCEPTANCE.value(cell)),
        by_position(family),
    ]
}

/// The acceptance rate at each draft position, at the lowest load of each curve that has such rates.
fn by_position(family: &Family) -> Option<Chart> {
    let has_several = |(_, shares): &(usize, &Vec<f64>)| shares.len() > 1;
    let mut series = Vec::new();
    for member in &family.members {
        let shares = |row: usize| {
            Some((row, &family.rows.cells[row].speculation.as_ref()?.acceptance_by_position))
        };
        if let Some((row, shares)) =
            member.rows.iter().copied().filter_map(shares).find(has_several)
        {
            series.push(position_series(member.name.clone(), shares, Some(row)));
        }
    }
    let first = series.first()?;
    let titled = family
        .chart_about(&acceptance_finding(first), if series.len() > 1 { &first.name } else { "" });
    Some(Chart { series, ..position_axes(titled) })
}

pub fn position_series(name: String, shares: &[f64], row: Option<usize>) -> Series {
    let point = |(share, position): (&f64, u32)| Point {
        x: position.into(),
        y: Some(100.0 * share),
        row,
        ..Point::default()
    };
    Series { name, points: shares.iter().zip(1..).map(point).collect(), ..Series::default() }
}

pub fn acceptance_finding(series: &Series) -> String {
    let [first, last] = [series.points.first(), series.points.last()]
        .map(|point| point.and_then(|it| it.y).unwrap_or(0.0) / 100.0);
    charts::acceptance(first, last)
}

pub fn position_axes(chart: Chart) -> Chart {
    Chart { x: Axis::linear("position in the draft"), y: Axis::linear("accepted (%)"), ..chart }
}

pub fn gpus(family: &Family) -> Vec<Option<Chart>> {
    vec![
        metric_by_load(family, &GPU_USE, "GPU use", |cell| GPU_USE.value(cell)),
        metric_by_load(family, &POWER, "GPU power (W)", |cell| POWER.value(cell)),
    ]
}
