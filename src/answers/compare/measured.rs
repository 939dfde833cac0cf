//! A run as it is compared: its cells, each with a few figures of every request.

use crate::analysis::saved::analyse_keeping;
use crate::model::group::group_by;
use crate::model::metric::{self, Metric};
use crate::model::record::{Phase, Record, Status};
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::ratio;
use crate::store::Folder;
use anyhow::Result;
use itertools::Itertools;
use std::collections::HashMap;

/// A cell, with its successful requests in the order of the workload.
pub struct Measured {
    pub cell: CellResult,
    pub requests: Vec<Answered>,
}

/// A measured request that succeeded.
pub struct Answered {
    pub key: RequestKey,
    pub(super) category: Option<String>,
    /// Of the metrics that are compared request by request.
    values: Vec<(&'static Metric, f64)>,
    pub(super) input_tokens: Option<u32>,
    pub(super) output_hash: Option<String>,
}

/// A request's place in its workload, by which it is found in another run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestKey {
    index: u64,
    pub(super) turn: u32,
}

/// The cells of a folder, with their requests.
pub fn read(folder: &Folder) -> Result<Vec<Measured>> {
    let mut run = Vec::new();
    for file in folder.cells()? {
        let mut requests = Vec::new();
        let cell =
            analyse_keeping(folder, &file, &mut |record| requests.extend(Answered::of(record)))?;
        requests.sort_by_key(|request| request.key);
        run.push(Measured { cell, requests });
    }
    Ok(run)
}

/// The cells of each scenario and matrix combination of one run, in the plan's order, by name.
pub fn arms(run: Vec<Measured>) -> Vec<(String, Vec<Measured>)> {
    let mut arms = Vec::new();
    for mut cells in group_by(run, |measured| measured.cell.settings.labels.clone()) {
        let name = cells[0].cell.settings.labels.values().join("-");
        // The labels have told the arms apart, and would now keep their cells from matching.
        for measured in &mut cells {
            measured.cell.settings.labels.clear();
        }
        arms.push((name, cells));
    }
    arms
}

impl Measured {
    pub(super) fn has_the_prompts_of(&self, other: &Self) -> bool {
        self.cell.workload.fingerprint == other.cell.workload.fingerprint
    }

    /// The share of the prompts that both answered for which `equal` holds.
    pub(super) fn share_equal(
        &self,
        other: &Self,
        equal: impl Fn(&Answered, &Answered) -> bool,
    ) -> Option<f64> {
        let theirs: HashMap<RequestKey, &Answered> =
            other.requests.iter().map(|request| (request.key, request)).collect();
        let mut in_both = 0.0;
        let mut alike = 0.0;
        for request in &self.requests {
            let Some(partner) = theirs.get(&request.key) else { continue };
            in_both += 1.0;
            if equal(request, partner) {
                alike += 1.0;
            }
        }
        ratio(alike, in_both)
    }
}

impl Answered {
    pub fn of(record: Record) -> Option<Self> {
        if record.phase != Phase::Measure || record.status != Status::Ok {
            return None;
        }
        let compared = metric::of_requests().filter(|metric| metric.compared.is_some());
        Some(Self {
            key: RequestKey { index: record.index, turn: record.turn.unwrap_or(1) },
            values: compared
                .filter_map(|metric| Some((metric, metric.of_request(&record)?)))
                .collect(),
            input_tokens: record.input_tokens,
            category: record.category,
            output_hash: record.output_hash,
        })
    }

    pub(super) fn value(&self, wanted: &Metric) -> Option<f64> {
        self.values.iter().find(|(metric, _)| *metric == wanted).map(|&(_, value)| value)
    }
}
