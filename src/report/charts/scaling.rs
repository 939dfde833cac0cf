//! The charts that cut across curves: by tensor-parallel size, against a baseline, and by length.

use super::chart::{Axis, Chart, Mark, Point, Rule, Series};
use super::family::{Family, name_among, subject_of};
use crate::model::cell::TP_LABELS;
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

/// A ratio of throughputs that are known less well than this is mostly noise.
const WIDEST_TO_SCALE: f64 = 0.1;

/// The varying keys, except those on a chart's x axis.
fn keys_but<'a>(rows: &'a Rows, along: &[&str]) -> Vec<&'a RowKey> {
    rows.keys.iter().filter(|key| key.varies() && !along.contains(&key.title.as_str())).collect()
}

/// A series for each combination of the keys, with its points in order.
fn across(all: &[usize], keys: &[&RowKey], points: impl Fn(&[usize]) -> Vec<Point>) -> Vec<Series> {
    let groups =
        group_by(all.iter().copied(), |&row| keys.iter().map(|key| &key.values[row]).collect_vec());
    let firsts = groups.iter().map(|rows| rows[0]).collect_vec();
    let series = groups.iter().map(|rows| {
        let mut points = points(rows);
        points.sort_by(|a, b| a.x.total_cmp(&b.x));
        Series { name: name_among(rows[0], &firsts, keys), points, ..Series::default() }
    });
    series.collect()
}

/// At the highest load that has two sizes, and if it can be, none that is rough.
pub fn by_size(family: &Family) -> Option<Chart> {
    let rows = family.rows;
    let scales =
        |row: &usize| TP_EFFICIENCY.value(&rows.cells[*row]).is_some_and(|share| share != 1.0);
    let is_rough =
        |row: &usize| margin_of(&rows.cells[*row], rows.levels[*row].1) > Some(WIDEST_TO_SCALE);
    let rough_loads =
        family.all_rows().filter(is_rough).map(|row| rows.levels[row].1.load).collect_vec();
    let merit = |level: &Level| (!rough_loads.contains(&level.load), level.load.to_bits());
    let top = family
        .all_rows()
        .filter(scales)
        .map(|row| rows.levels[row].1)
        .max_by_key(|level| merit(level))?;
    let at_top = family.all_rows().filter(|&row| rows.levels[row].1.load == top.load).collect_vec();
    let point = |&row: &usize| {
        let cell = &rows.cells[row];
        let efficiency = TP_EFFICIENCY.value(cell).map(|share| share * 100.0);
        Some(Point { x: cell.tensor_parallel()?, ..family.point(row, efficiency)?.unringed() })
    };
    let mut series = across(&at_top, &keys_but(rows, &TP_LABELS), |rows| {
        rows.iter().filter_map(point).collect()
    });
    let known =
        |series: &Series| series.points.iter().filter_map(|it| Some((it.x, it.y?))).collect_vec();
    let main = series.iter().max_by_key(|series| known(series).len())?;
    let [(smallest, _), .., (largest, efficiency)] = known(main)[..] else { return None };
    let titled = family.chart_about(
        &charts::tp_efficiency(&top.name, [smallest, largest], efficiency / 100.0),
        &main.name,
    );
    for one in &mut series {
        if let Some(&(own, _)) = known(one).first().filter(|(size, _)| *size != smallest) {
            one.name += &format!(" (relative to TP{own})");
        }
    }
    let (x, y) = (Axis::logarithmic("tensor-parallel size"), Axis::linear("TP efficiency (%)"));
    Chart { x, y, series, ..titled }.if_it_has_a_line()
}

pub fn speedup(family: &Family) -> Option<Chart> {
    let rows = family.rows;
    let (label, baseline) = &family.any_cell().goals.baseline;
    let value = |row: usize| {
        let cell = &rows.cells[row];
        SPEEDUP
            .value(cell)
            .filter(|_| cell.labels.get(label).is_some_and(|it| !it.eq_ignore_ascii_case(baseline)))
    };
    // The largest of all would be that of the noisiest cell.
    let typical = family
        .members
        .iter()
        .filter_map(|it| Some((it, median(it.rows.iter().copied().filter_map(value))?)));
    let (member, most) = typical.max_by(|(_, a), (_, b)| a.total_cmp(b))?;
    let mut series = family.series(|row| family.point(row, Some(value(row)?)).map(Point::unringed));
    series.iter_mut().for_each(|series| series.role = Default::default());
    let chart = Chart {
        x: family.load_axis(),
        y: Axis::linear(format!("throughput as a ratio to {baseline}")),
        series,
        rules: vec![Rule { is_upright: false, at: 1.0, name: baseline.clone() }],
        ..family.chart(&charts::best_speedup(baseline, most), member)
    };
    chart.if_it_has_a_line()
}

/// A length that the cells of a model differ in.
struct Length {
    key: &'static str,
    name: &'static str,
    of: fn(&CellResult) -> Option<f64>,
    /// Each figure has a name and a unit.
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
    /// Memory is at the highest load, and the rest at the lowest. Trouble at any load is marked.
    fn chart(
        &self,
        rows: &Rows,
        of_model: &[usize],
        (metric, name, unit): (&'static Metric, &str, &str),
    ) -> Option<Chart> {
        let is_of_memory = *metric == KV_SHARE;
        let levels = of_model
            .iter()
            .map(|&row| rows.levels[row].1)
            .minmax_by(|a, b| a.load.total_cmp(&b.load));
        let (lowest, highest) = levels.into_option()?;
        let level = if is_of_memory { highest } else { lowest };
        let keys = keys_but(rows, &[self.key]);
        let point = |of_length: &Vec<usize>| {
            let row = *of_length.iter().find(|&&row| rows.levels[row].1.load == level.load)?;
            let cell = &rows.cells[row];
            let y = cell
                .headline
                .and(metric.value(cell))
                .map(|it| if is_of_memory { it * 100.0 } else { it });
            let note = of_length.iter().find_map(|&row| {
                let cell = &rows.cells[row];
                let trouble = charts::trouble(cell.status, PREEMPTIONS.value(cell) > Some(0.0))?;
                Some(format!("{trouble} at {}", rows.levels[row].1.name))
            });
            let mark = if note.is_some() { Mark::Crossed } else { Mark::Plain };
            (y.is_some() || note.is_some()).then_some(Point {
                x: (self.of)(cell)?,
                y,
                row: Some(row),
                mark,
                note,
                ..Point::default()
            })
        };
        let series = across(of_model, &keys, |all| {
            let by_length =
                group_by(all.iter().copied(), |&row| (self.of)(&rows.cells[row]).map(f64::to_bits));
            by_length.iter().filter_map(point).collect()
        });
        let limits = if is_of_memory { None } else { limits(&series) };
        let (finding, about) =
            limits.map(|text| (text, "")).or_else(|| self.change(&series, metric, name))?;
        let titled = Chart::titled(&subject_of(of_model, &keys), &finding, about);
        let chart = Chart {
            x: Axis { name: self.name.to_owned(), is_logarithmic: self.key == "input" },
            y: Axis::linear(format!("{name} at {} ({unit})", level.name)),
            series,
            ..titled
        };
        chart.if_it_has_a_line()
    }

    /// The finding, and the name of the series that it is about.
    fn change<'a>(
        &self,
        all: &'a [Series],
        metric: &Metric,
        name: &str,
    ) -> Option<(String, &'a str)> {
        let known = |series: &Series| {
            series.points.iter().filter_map(|it| Some((it.x, it.y?))).collect_vec()
        };
        let main = all.iter().rev().max_by_key(|series| known(series).len())?;
        let [(shortest, from), .., (longest, to)] = known(main)[..] else { return None };
        let [from, to] =
            [from, to].map(|it| shown(metric, if *metric == KV_SHARE { it / 100.0 } else { it }));
        let [shortest, longest] =
            [shortest, longest].map(|tokens| format!("{} {}", count(tokens as u64), self.name));
        Some((charts::change(name, [(from, shortest), (to, longest)]), &main.name))
    }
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
