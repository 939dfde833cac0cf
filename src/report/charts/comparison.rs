//! The charts of a comparison.

use super::Section;
use super::by_load::{of_positions, position_axes, positions};
use super::chart::{Axis, Chart, Mark, Point, Rule, Series};
use super::family::titled;
use crate::answers::compare::Pair;
use crate::answers::compare::lineup::Lineup;
use crate::model::group::group_by;
use crate::model::metric::{E2E, Metric, PER_USER, THROUGHPUT, TTFT};
use crate::model::text::number;
use itertools::Itertools;

const FIGURES: [(&Metric, &str); 4] = [
    (&THROUGHPUT, "throughput"),
    (&PER_USER, "speed for each user"),
    (&TTFT, "TTFT"),
    (&E2E, "E2E"),
];

pub fn sections(lineup: &Lineup) -> Vec<Section> {
    let all =
        lineup.comparisons.iter().flat_map(|it| it.cells.iter().map(move |pair| (&it.other, pair)));
    let mut charts = Vec::new();
    for pairs in group_by(all, |(_, pair)| (pair.workload(), pair.rate.is_some())) {
        let is_streamed = pairs.iter().any(|(_, pair)| pair.ratios.contains_key(&TTFT));
        let figures = FIGURES.into_iter().filter(|(metric, _)| **metric != E2E || !is_streamed);
        charts.extend(
            figures.filter_map(|figure| ratios(&pairs, &lineup.comparisons[0].baseline, figure)),
        );
    }
    vec![
        Section { heading: "Ratios to the baseline", charts },
        Section { heading: "Acceptance of drafts", charts: Vec::from_iter(acceptance(lineup)) },
    ]
}

/// `pairs` are of one workload, each with its set-up's name.
fn ratios(
    pairs: &[(&String, &Pair)],
    baseline: &str,
    (metric, figure): (&'static Metric, &str),
) -> Option<Chart> {
    let point = |pair: &Pair| {
        let ratio = pair.ratios.get(metric)?.ratio;
        let note = pair.doubt().map(|_| "set aside".to_owned());
        let mark = if note.is_some() { Mark::Hollow } else { Mark::Plain };
        let x = pair.rate.or(pair.concurrency.map(f64::from))?;
        Some(Point { x, y: Some(ratio.value), interval: ratio.interval(), row: None, mark, note })
    };
    let by_set_up = group_by(pairs, |(name, _)| *name);
    let series = by_set_up.iter().map(|of_one| Series {
        name: of_one[0].0.clone(),
        points: of_one.iter().filter_map(|(_, pair)| point(pair)).collect(),
        ..Series::default()
    });
    let sound = pairs.iter().filter(|(_, pair)| pair.doubt().is_none());
    let values =
        sound.filter_map(|(name, pair)| Some((name, pair.ratios.get(metric)?.ratio.value)));
    let (name, furthest) =
        values.clone().max_by(|(_, a), (_, b)| a.ln().abs().total_cmp(&b.ln().abs()))?;
    let own = values.filter(|(other, _)| *other == name).map(|(_, value)| value);
    let (least, most) = own.minmax().into_option().unwrap_or((furthest, furthest));
    let range = [least, most].map(number).iter().dedup().join(" to ");
    let chart = Chart {
        title: titled(
            pairs[0].1.workload(),
            &format!("the {figure} of {name} is {range} times that of {baseline}, by load"),
        ),
        leads: true,
        x: Axis::logarithmic(if pairs[0].1.rate.is_some() {
            "requests a second"
        } else {
            "concurrency"
        }),
        y: Axis::linear(format!("{figure} ÷ that of {baseline}")),
        series: series.collect(),
        rules: vec![Rule { is_upright: false, at: 1.0, name: baseline.to_owned() }],
        bars: Vec::new(),
    };
    chart.if_telling()
}

/// At each set-up's first load.
fn acceptance(lineup: &Lineup) -> Option<Chart> {
    let studies = lineup.speculation.arms.iter();
    let series = studies
        .map(|study| positions(study.arm.clone(), &study.levels[0].acceptance_by_position, None));
    let series: Vec<Series> = series.filter(|series| series.points.len() > 1).collect();
    let title = titled("", &of_positions(series.first()?, true));
    Some(position_axes(Chart { title, leads: true, series, ..Chart::default() }))
}
