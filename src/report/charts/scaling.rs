//! The charts that compare curves: by tensor-parallel size, against a baseline, and by length.

use super::chart::{Axis, Chart, Mark, Point, Rule, Series};
use super::family::{Family, name_among, subject_of};
use crate::model::cell::TP_LABELS;
use crate::model::folder::CellStatus;
use crate::model::group::group_by;
use crate::model::metric::{
    DECODE_RATE, KV_SHARE, Metric, PREEMPTIONS, PREFILL_RATE, SPEEDUP, TP_EFFICIENCY, TTFT,
};
use crate::model::results::cell::CellResult;
use crate::model::results::curve::Level;
use crate::model::results::distribution::median;
use crate::model::text::count;
use crate::report::summary::row_keys::RowKey;
use crate::report::summary::{Rows, margin_of};
use crate::report::text::shown;
use crate::report::wording::charts;
use itertools::Itertools;

/// If a throughput's margin of error is above this share, a ratio with that throughput is mostly noise.
const MAX_MARGIN_FOR_RATIO: f64 = 0.1;

/// The varying keys, except those on a chart's x axis.
fn keys_except<'a>(rows: &'a Rows, on_x_axis: &[&str]) -> Vec<&'a RowKey> {
    rows.keys
        .iter()
        .filter(|key| key.varies() && !on_x_axis.contains(&key.title.as_str()))
        .collect()
}

/// A series for each combination of the keys' values, with its points sorted by x.
fn series_by_keys(
    all: &[usize],
    keys: &[&RowKey],
    points: impl Fn(&[usize]) -> Vec<Point>,
) -> Vec<Series> {
    let groups =
        group_by(all.iter().copied(), |&row| keys.iter().map(|key| &key.values[row]).collect_vec());
    let first_rows = groups.iter().map(|rows| rows[0]).collect_vec();
    let series = groups.iter().map(|rows| {
        let mut points = points(rows);
        points.sort_by(|a, b| a.x.total_cmp(&b.x));
        Series { name: name_among(rows[0], &first_rows, keys), points, ..Series::default() }
    });
    series.collect()
}

/// The level for the chart of TP efficiency: the highest load that was measured with two tensor-parallel sizes. A
/// load where any throughput has a wide margin of error is used only if there is no other such load.
fn level_for_tp_efficiency<'a>(family: &Family<'a>) -> Option<&'a Level> {
    let rows = family.rows;
    let level_of = |row: usize| rows.levels[row].1;
    let has_efficiency =
        |&row: &usize| TP_EFFICIENCY.value(&rows.cells[row]).is_some_and(|share| share != 1.0);
    let is_noisy =
        |&row: &usize| margin_of(&rows.cells[row], level_of(row)) > Some(MAX_MARGIN_FOR_RATIO);
    let noisy_loads =
        family.all_rows().filter(is_noisy).map(|row| level_of(row).load).collect_vec();
    let candidates = family.all_rows().filter(has_efficiency).map(level_of);
    candidates.max_by_key(|level| (!noisy_loads.contains(&level.load), level.load.to_bits()))
}

/// The TP efficiency at each tensor-parallel size, at one load.
pub fn by_size(family: &Family) -> Option<Chart> {
    let rows = family.rows;
    let level = level_for_tp_efficiency(family)?;
    let at_level =
        family.all_rows().filter(|&row| rows.levels[row].1.load == level.load).collect_vec();
    let point = |&row: &usize| {
        let cell = &rows.cells[row];
        let efficiency = TP_EFFICIENCY.value(cell).map(|share| share * 100.0);
        Some(Point { x: cell.tensor_parallel()?, ..family.point(row, efficiency)?.unringed() })
    };
    let mut all_series = series_by_keys(&at_level, &keys_except(rows, &TP_LABELS), |rows| {
        rows.iter().filter_map(point).collect()
    });

    let main = all_series.iter().max_by_key(|series| series.measured_points().len())?;
    let [(smallest, _), .., (largest, efficiency)] = main.measured_points()[..] else {
        return None;
    };
    let finding = charts::tp_efficiency(&level.name, [smallest, largest], efficiency / 100.0);
    let titled = family.chart_about(&finding, &main.name);

    for series in &mut all_series {
        if let Some(&(first_size, _)) = series.measured_points().first()
            && first_size != smallest
        {
            series.name += &format!(" (relative to TP{first_size})");
        }
    }
    let (x, y) = (Axis::logarithmic("tensor-parallel size"), Axis::linear("TP efficiency (%)"));
    Chart { x, y, series: all_series, ..titled }.if_it_has_a_line()
}

pub fn speedup(family: &Family) -> Option<Chart> {
    let rows = family.rows;
    let (label, baseline) = &family.any_cell().goals.baseline;
    let value = |row: usize| {
        let cell = &rows.cells[row];
        let is_baseline = cell.labels.get(label)?.eq_ignore_ascii_case(baseline);
        if is_baseline { None } else { SPEEDUP.value(cell) }
    };
    // The title uses each member's median, because the largest single speed-up would come from the noisiest
    // cell.
    let medians = family
        .members
        .iter()
        .filter_map(|it| Some((it, median(it.rows.iter().copied().filter_map(value))?)));
    let (member, best_median) = medians.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    let mut series = family.series(|row| family.point(row, Some(value(row)?)).map(Point::unringed));
    series.iter_mut().for_each(|series| series.role = Default::default());
    let chart = Chart {
        x: family.load_axis(),
        y: Axis::linear(format!("throughput as a ratio to {baseline}")),
        series,
        rules: vec![Rule { is_upright: false, at: 1.0, name: baseline.clone() }],
        ..family.chart(&charts::best_speedup(baseline, best_median), member)
    };
    chart.if_it_has_a_line()
}

/// A token length that may differ between the cells of one model.
struct Length {
    key: &'static str,
    name: &'static str,
    of: fn(&CellResult) -> Option<f64>,
    /// The metrics to draw against this length, each with its name and its unit.
    figures: &'static [(&'static Metric, &'static str, &'static str)],
}

static LENGTHS: [Length; 2] = [
    Length {
        key: "input",
        name: "input tokens",
        of: |cell| Some(cell.settings.work.first_tokens()?.mean()),
        figures: &[(&TTFT, "TTFT p50", "ms"), (&KV_SHARE, "peak KV cache use", "%")],
    },
    Length {
        key: "depth",
        name: "tokens of cached context",
        of: |cell| Some(cell.settings.work.depth.into()),
        figures: &[
            (&DECODE_RATE, "decoding speed", "tokens/s"),
            (&PREFILL_RATE, "prefill speed", "tokens/s"),
        ],
    },
];

pub fn by_length(rows: &Rows) -> Vec<Chart> {
    let model = rows.keys.iter().find(|key| key.title == "model").filter(|_| rows.is_a_campaign());
    let kind = |&row: &usize| {
        (model.map(|key| &key.values[row]), rows.cells[row].settings.load.level_name())
    };
    let mut charts = Vec::new();
    for of_model in group_by(0..rows.cells.len(), kind) {
        for length in &LENGTHS {
            charts.extend(
                length.figures.iter().filter_map(|figure| length.chart(rows, &of_model, *figure)),
            );
        }
    }
    charts
}

impl Length {
    /// Draws KV cache use at the highest load, and any other metric at the lowest load. A cross marks a length that
    /// had a failure or a preemption at any load.
    fn chart(
        &self,
        rows: &Rows,
        of_model: &[usize],
        (metric, name, unit): (&'static Metric, &str, &str),
    ) -> Option<Chart> {
        let is_of_memory = *metric == KV_SHARE;
        let levels = of_model.iter().map(|&row| rows.levels[row].1);
        let (lowest, highest) = levels.minmax_by(|a, b| a.load.total_cmp(&b.load)).into_option()?;
        let level = if is_of_memory { highest } else { lowest };

        let keys = keys_except(rows, &[self.key]);
        let length_of = |&row: &usize| (self.of)(&rows.cells[row]).map(f64::to_bits);
        let series = series_by_keys(of_model, &keys, |of_series| {
            let by_length = group_by(of_series.iter().copied(), length_of);
            by_length.iter().filter_map(|it| self.point(rows, it, level, metric)).collect()
        });

        let limits = if is_of_memory { None } else { limits(&series) };
        let (finding, series_name) = match limits {
            Some(finding) => (finding, ""),
            None => self.change(&series, metric, name)?,
        };
        let titled = Chart::titled(&subject_of(of_model, &keys), &finding, series_name);
        let chart = Chart {
            x: Axis { name: self.name.to_owned(), is_logarithmic: self.key == "input" },
            y: Axis::linear(format!("{name} at {} ({unit})", level.name)),
            series,
            ..titled
        };
        chart.if_it_has_a_line()
    }

    /// The point for one length, at the load of `level`. `of_length` has the rows with that length, at every load.
    fn point(
        &self,
        rows: &Rows,
        of_length: &[usize],
        level: &Level,
        metric: &'static Metric,
    ) -> Option<Point> {
        let row = *of_length.iter().find(|&&row| rows.levels[row].1.load == level.load)?;
        let cell = &rows.cells[row];
        let scale = if *metric == KV_SHARE { 100.0 } else { 1.0 };
        let y = cell.headline.and(metric.value(cell)).map(|value| value * scale);
        let note = of_length.iter().find_map(|&row| problem_at(rows, row));
        if y.is_none() && note.is_none() {
            return None;
        }
        let mark = if note.is_some() { Mark::Crossed } else { Mark::Plain };
        Some(Point { x: (self.of)(cell)?, y, row: Some(row), mark, note, ..Point::default() })
    }

    /// Describes how the metric changes from the shortest length to the longest. Also returns the name of the
    /// series that the description is about.
    fn change<'a>(
        &self,
        all: &'a [Series],
        metric: &Metric,
        name: &str,
    ) -> Option<(String, &'a str)> {
        let main = all.iter().rev().max_by_key(|series| series.measured_points().len())?;
        let [(shortest, from), .., (longest, to)] = main.measured_points()[..] else { return None };
        let [from, to] =
            [from, to].map(|it| shown(metric, if *metric == KV_SHARE { it / 100.0 } else { it }));
        let [shortest, longest] =
            [shortest, longest].map(|tokens| format!("{} {}", count(tokens as u64), self.name));
        Some((charts::change(name, [(from, shortest), (to, longest)]), &main.name))
    }
}

/// Describes the failure or the preemptions of a row, with the row's load. None if the row had neither.
fn problem_at(rows: &Rows, row: usize) -> Option<String> {
    let cell = &rows.cells[row];
    let problem = charts::trouble(cell.status, PREEMPTIONS.value(cell) > Some(0.0))?;
    // A context that is too small does not depend on the load.
    let is_skipped = cell.status == CellStatus::Skipped;
    Some(if is_skipped {
        problem.to_owned()
    } else {
        format!("{problem} at {}", rows.levels[row].1.name)
    })
}

/// The lengths at which configurations stop working. A configuration that never worked has no such length.
fn limits(all: &[Series]) -> Option<String> {
    let mut found = Vec::new();
    for series in all {
        let mut later = series.points.iter().skip_while(|point| point.y.is_none());
        found.extend(
            later.find_map(|point| Some((series.name.as_str(), point.x, point.note.as_ref()?))),
        );
    }
    (!found.is_empty()).then(|| charts::length_limits(&found))
}
