//! A family is the set of curves that share a chart. In a campaign, a family has the configurations of one
//! model on one workload.

use super::chart::{Axis, Chart, Mark, Point, Role, Series};
use crate::model::folder::CellStatus;
use crate::model::group::group_by;
use crate::model::results::Results;
use crate::model::results::capacity::Placing;
use crate::model::results::cell::CellResult;
use crate::model::results::verdict::Verdict;
use crate::report::summary::Rows;
use crate::report::summary::row_keys::RowKey;
use crate::report::wording::{charts, verdict};
use itertools::Itertools;
use std::collections::HashMap;

pub struct Family<'a> {
    pub rows: &'a Rows<'a>,
    /// The settings that all the members share, and that distinguish this family from the other families.
    subject: String,
    is_first_workload: bool,
    pub members: Vec<Member<'a>>,
    /// The index of the member with the highest `best_throughput`. None if no member has a best level.
    best: Option<usize>,
    /// Whether throughput is shown per GPU. This is true if the GPU counts are all known, and they differ.
    pub is_per_gpu: bool,
}

pub struct Member<'a> {
    pub name: String,
    /// The rows of the member's curve, without the levels that a search only explored.
    pub rows: Vec<usize>,
    pub first_row: usize,
    pub best_row: Option<usize>,
    pub placing: Option<&'a Placing>,
}

/// A name for `row`, made of the settings in which it differs from any of the `others`.
pub fn name_among(row: usize, others: &[usize], keys: &[&RowKey]) -> String {
    let differs = |key: &&&RowKey| others.iter().any(|&other| key.values[other] != key.values[row]);
    keys.iter().filter(differs).filter_map(|key| key.short(row)).join(" ")
}

/// Describes the values of `keys` that all these rows share.
pub fn subject_of(rows: &[usize], keys: &[&RowKey]) -> String {
    let is_shared = |key: &&&RowKey| rows.iter().map(|&row| &key.values[row]).all_equal();
    keys.iter().filter(is_shared).filter_map(|key| key.short(rows[0])).join(", ")
}

/// Groups the curves that can share axes, because they have the same kind of load and count the same tokens. A
/// campaign also has a separate group for each model.
fn comparable_curves(rows: &Rows, keys: &[&RowKey]) -> Vec<Vec<usize>> {
    let model_key = keys.iter().find(|key| key.title == "model").filter(|_| rows.is_a_campaign());
    group_by(0..rows.of_curves.len(), |&curve| {
        let row = rows.of_curves[curve].start;
        let settings = &rows.cells[row].settings;
        (settings.load.level_name(), settings.work.counted, model_key.map(|key| &key.values[row]))
    })
}

/// In a campaign that compares configurations, makes a group for each workload. Otherwise the curves stay together.
fn split_by_workload(curves: Vec<usize>, rows: &Rows, keys: &[&RowKey]) -> Vec<Vec<usize>> {
    let first_row = |curve: usize| rows.of_curves[curve].start;
    let has_one_configuration =
        curves.iter().map(|&it| &rows.cells[first_row(it)].labels).all_equal();
    if has_one_configuration || !rows.is_a_campaign() {
        return vec![curves];
    }
    group_by(curves, |&curve| {
        let workload_keys = keys.iter().filter(|key| key.is_of_workload());
        workload_keys.map(|key| &key.values[first_row(curve)]).collect_vec()
    })
}

impl<'a> Family<'a> {
    pub fn all(results: &'a Results, rows: &'a Rows<'a>) -> Vec<Self> {
        let keys: Vec<&RowKey> = rows.keys.iter().filter(|key| key.varies()).collect();
        let placings: HashMap<usize, &Placing> =
            results.ranking.iter().map(|it| (it.curve, it)).collect();
        let mut families = Vec::new();
        for comparable in comparable_curves(rows, &keys) {
            for (index, curves) in split_by_workload(comparable, rows, &keys).iter().enumerate() {
                let first_rows = curves.iter().map(|&it| rows.of_curves[it].start).collect_vec();
                let member = |&curve: &usize| {
                    let curve_rows = rows.of_curves[curve].clone();
                    Member {
                        name: name_among(curve_rows.start, &first_rows, &keys),
                        first_row: curve_rows.start,
                        rows: curve_rows.filter(|&row| !rows.cells[row].exploration).collect(),
                        best_row: rows.best_of(curve),
                        placing: placings.get(&curve).copied(),
                    }
                };
                let members = curves.iter().map(member).collect();
                families.push(Self::new(rows, subject_of(&first_rows, &keys), index == 0, members));
            }
        }
        families
    }

    fn new(
        rows: &'a Rows<'a>,
        subject: String,
        is_first_workload: bool,
        members: Vec<Member<'a>>,
    ) -> Self {
        let measured = members
            .iter()
            .flat_map(|it| it.rows.clone())
            .map(|row| &rows.cells[row])
            .filter(|it| it.headline.is_some());
        let gpus: Option<Vec<u32>> = measured.map(|cell| Some(cell.gpus_per_server()?.0)).collect();
        let is_per_gpu = gpus.is_some_and(|gpus| !gpus.iter().all_equal());
        let mut family = Self { rows, subject, is_first_workload, members, best: None, is_per_gpu };
        let throughputs = family
            .members
            .iter()
            .enumerate()
            .filter_map(|(index, it)| Some((index, family.best_throughput(it)?)));
        family.best = throughputs.max_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(index, _)| index);
        family
    }

    /// The member's throughput in the ranking, or else at its best level. The value is per GPU if `is_per_gpu`. None
    /// if the member has no best level.
    pub fn best_throughput(&self, member: &Member) -> Option<f64> {
        let cell = &self.rows.cells[member.best_row?];
        let total = member.placing.and_then(|it| it.output_tokens_per_s).or(cell.throughput())?;
        Some(total / self.gpus(cell))
    }

    /// The divisor for the cell's throughput: its GPU count if `is_per_gpu`, and otherwise 1.
    pub fn gpus(&self, cell: &CellResult) -> f64 {
        cell.gpus_per_server().filter(|_| self.is_per_gpu).map_or(1.0, |(gpus, _)| gpus.into())
    }

    pub fn best(&self) -> Option<&Member<'a>> {
        Some(&self.members[self.best?])
    }

    /// The member that a chart's title describes: the best member, or else the first member that was measured.
    pub fn main(&self) -> &Member<'a> {
        let was_measured =
            |it: &&Member| it.rows.iter().any(|&row| self.rows.cells[row].headline.is_some());
        self.best().or(self.members.iter().find(was_measured)).unwrap_or(&self.members[0])
    }

    pub fn any_cell(&self) -> &'a CellResult {
        &self.rows.cells[self.main().first_row]
    }

    pub fn all_rows(&self) -> impl Iterator<Item = usize> + Clone {
        self.members.iter().flat_map(|member| member.rows.iter().copied())
    }

    /// A chart with a title and no points. The finding is about `member`.
    pub fn chart(&self, finding: &str, member: &Member) -> Chart {
        self.chart_about(finding, if self.members.len() > 1 { &member.name } else { "" })
    }

    pub fn chart_about(&self, finding: &str, series: &str) -> Chart {
        Chart {
            is_shown_unfiltered: self.is_first_workload,
            ..Chart::titled(&self.subject, finding, series)
        }
    }

    pub fn load_axis(&self) -> Axis {
        Axis::logarithmic(self.any_cell().settings.load.level_name())
    }

    pub fn series(&self, point: impl Fn(usize) -> Option<Point>) -> Vec<Series> {
        let series = |(index, member): (usize, &Member)| Series {
            name: member.name.clone(),
            role: if self.best == Some(index) && self.members.len() > 1 {
                Role::Best
            } else {
                Role::Plain
            },
            points: member.rows.iter().copied().filter_map(&point).collect(),
        };
        self.members.iter().enumerate().map(series).collect()
    }

    /// The point for a row's figure `y`, at the row's load. A failed cell gets a cross and no y value.
    pub fn point(&self, row: usize, y: Option<f64>) -> Option<Point> {
        let cell = &self.rows.cells[row];
        let (curve, level) = self.rows.levels[row];
        let point = Point { x: level.load, row: Some(row), ..Point::default() };
        if cell.headline.is_none() {
            let note = Some(verdict::status(cell.status).to_owned());
            return (cell.status != CellStatus::Ok).then_some(Point {
                mark: Mark::Crossed,
                note,
                ..point
            });
        }
        let has_slo = cell.verdicts.slo.is_some();
        let (mark, note) = match level.passes {
            _ if has_slo && curve.highest_within_slo == Some(level.point) => {
                (Mark::Ringed, Some(charts::HIGHEST_WITHIN_SLO))
            }
            _ if !has_slo && curve.is_sweet_spot(level) => (Mark::Ringed, Some("sweet spot")),
            _ if let Some(mark) = verdict::mark(cell) => (Mark::Hollow, Some(mark)),
            Verdict::No if has_slo => (Mark::Hollow, Some(verdict::FAILS_THE_SLO)),
            Verdict::No => (Mark::Hollow, Some(verdict::OVERLOADED)),
            _ => (Mark::Plain, None),
        };
        Some(Point { y: Some(y?), mark, note: note.map(str::to_owned), ..point })
    }
}
