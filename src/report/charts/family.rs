//! The curves that share a chart. In a campaign those are one model's configurations on one workload.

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
    /// What its curves share and others do not.
    subject: String,
    is_first_workload: bool,
    pub members: Vec<Member<'a>>,
    /// The place among those of the one with the most throughput, within any SLO and for each GPU.
    best: Option<usize>,
    /// Whether the members' GPUs are known, and differ.
    pub is_per_gpu: bool,
}

pub struct Member<'a> {
    pub name: String,
    /// Without the levels that a search only explored.
    pub rows: Vec<usize>,
    pub first_row: usize,
    pub best_row: Option<usize>,
    pub placing: Option<&'a Placing>,
}

/// What tells one of these rows from the others.
pub fn name_among(row: usize, others: &[usize], keys: &[&RowKey]) -> String {
    let differs = |key: &&&RowKey| others.iter().any(|&other| key.values[other] != key.values[row]);
    keys.iter().filter(differs).filter_map(|key| key.short(row)).join(" ")
}

/// What these rows share, and others do not.
pub fn subject_of(rows: &[usize], keys: &[&RowKey]) -> String {
    let is_shared = |key: &&&RowKey| rows.iter().map(|&row| &key.values[row]).all_equal();
    keys.iter().filter(is_shared).filter_map(|key| key.short(rows[0])).join(", ")
}

impl<'a> Family<'a> {
    pub fn all(results: &'a Results, rows: &'a Rows<'a>) -> Vec<Self> {
        let keys: Vec<&RowKey> = rows.keys.iter().filter(|key| key.varies()).collect();
        let first_row = |curve: &usize| rows.of_curves[*curve].start;
        let cell = |curve: &usize| &rows.cells[first_row(curve)];
        let placings: HashMap<usize, &Placing> =
            results.ranking.iter().map(|it| (it.curve, it)).collect();
        let mut families = Vec::new();
        for of_model in group_by(0..rows.of_curves.len(), |curve| {
            let settings = &cell(curve).settings;
            let model = keys
                .iter()
                .find(|key| key.title == "model")
                .map(|key| &key.values[first_row(curve)]);
            (
                settings.load.level_name(),
                settings.work.counted,
                model.filter(|_| rows.is_a_campaign()),
            )
        }) {
            let has_rivals = !of_model.iter().map(|curve| &cell(curve).labels).all_equal();
            let workload = |curve: &usize| {
                let of_workload = keys
                    .iter()
                    .filter(|key| key.is_of_workload() && has_rivals && rows.is_a_campaign());
                of_workload.map(|key| &key.values[first_row(curve)]).collect_vec()
            };
            for (place, curves) in group_by(of_model, workload).into_iter().enumerate() {
                let firsts = curves.iter().map(first_row).collect_vec();
                let member = |&curve: &usize| Member {
                    name: name_among(first_row(&curve), &firsts, &keys),
                    rows: rows.of_curves[curve]
                        .clone()
                        .filter(|&row| !rows.cells[row].exploration)
                        .collect(),
                    first_row: first_row(&curve),
                    best_row: rows.best_of(curve),
                    placing: placings.get(&curve).copied(),
                };
                let members = curves.iter().map(member).collect();
                families.push(Self::new(rows, subject_of(&firsts, &keys), place == 0, members));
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
        let merits = family
            .members
            .iter()
            .enumerate()
            .filter_map(|(place, it)| Some((place, family.merit(it)?)));
        family.best = merits.max_by(|(_, a), (_, b)| a.total_cmp(b)).map(|(place, _)| place);
        family
    }

    /// As the ranking has it, if that has it.
    pub fn merit(&self, member: &Member) -> Option<f64> {
        let cell = &self.rows.cells[member.best_row?];
        let all = member.placing.and_then(|it| it.output_tokens_per_s).or(cell.throughput())?;
        Some(all / self.gpus(cell))
    }

    /// What a throughput is divided by.
    pub fn gpus(&self, cell: &CellResult) -> f64 {
        cell.gpus_per_server().filter(|_| self.is_per_gpu).map_or(1.0, |(gpus, _)| gpus.into())
    }

    pub fn best(&self) -> Option<&Member<'a>> {
        Some(&self.members[self.best?])
    }

    /// The one that a title speaks of: the best, or else any that was measured.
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
        let series = |(place, member): (usize, &Member)| Series {
            name: member.name.clone(),
            role: if self.best == Some(place) && self.members.len() > 1 {
                Role::Best
            } else {
                Role::Plain
            },
            points: member.rows.iter().copied().filter_map(&point).collect(),
        };
        self.members.iter().enumerate().map(series).collect()
    }

    /// A row's figure at its load. A cell that failed has a mark, and no figure.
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
