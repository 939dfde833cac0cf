//! A run loaded for comparison: its cells, with a few figures for every request.

use crate::analysis::saved::analyse_keeping;
use crate::analysis::verdicts;
use crate::model::load::Load;
use crate::model::metric::{self, Metric};
use crate::model::outputs::SavedPrompt;
use crate::model::record::{Phase, Record, Status};
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::{self, ratio};
use crate::model::work::Work;
use crate::model::workload::prompts_fingerprint;
use crate::stats::policy::TOLERANCE;
use crate::store::{Folder, lines};
use anyhow::Result;
use itertools::Itertools;
use serde_json::{Value, json};
use std::collections::{HashMap, HashSet};

/// A cell, with its successful requests in the order of the workload.
pub struct Measured {
    pub cell: CellResult,
    pub requests: Vec<Answered>,
    /// The prompts and replies that `--check-outputs` saved.
    pub prompts: Vec<SavedPrompt>,
}

/// A measured request that succeeded, or another request of which only the first token counts.
pub struct Answered {
    pub key: RequestKey,
    is_whole: bool,
    pub(super) category: Option<String>,
    /// The values of the metrics that are compared request by request.
    values: Vec<(&'static Metric, f64)>,
    pub(super) input_tokens: Option<u32>,
    pub(super) output_tokens: Option<u32>,
    pub(super) output_hash: Option<String>,
}

/// A request's position in its workload. It identifies the same request in another run.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct RequestKey {
    index: u64,
    sub_agent: Option<u32>,
    pub(super) turn: u32,
}

/// The cells of a folder, with their requests.
pub fn read(folder: &Folder) -> Result<Vec<Measured>> {
    let mut run = Vec::new();
    for file in folder.cells()? {
        let load = &file.settings.load;
        let mut requests = Vec::new();
        let cell = analyse_keeping(folder, &file, &mut |record| {
            requests.extend(Answered::of(record, load))
        })?;
        requests.sort_by_key(|request| request.key);
        let mut prompts = Vec::new();
        lines::read(&folder.outputs_path(&file.id), |saved| prompts.push(saved))?;
        run.push(Measured { cell, requests, prompts });
    }
    verdicts::share_pauses(run.iter_mut().map(|measured| &mut measured.cell));
    verdicts::extend_corruption(run.iter_mut().map(|measured| &mut measured.cell));
    Ok(run)
}

impl Measured {
    pub(super) fn has_the_prompts_of(&self, other: &Self) -> bool {
        let cells = [&self.cell, &other.cell];
        let has_fingerprints = cells.iter().all(|cell| !cell.workload.fingerprint.is_empty());
        let [prompts, other_prompts] = cells.map(|CellResult { workload, settings, .. }| {
            // Without a fingerprint, the input files are compared by name.
            let sources = if has_fingerprints {
                json!(workload.fingerprint)
            } else {
                let names: Vec<_> = settings.work.parts().map(Work::source).collect();
                json!([prompts_fingerprint(&settings.work, &Value::Null), names])
            };
            (sources, workload.compacts_at, settings.prompt_settings())
        });
        prompts == other_prompts
    }

    /// The mean request length in tokens, for this cell and for `other`. Two cells may stop at different
    /// points of the same workload. So if they have the same prompts, only the requests that both cells
    /// answered count.
    pub(super) fn mean_lengths(
        &self,
        other: &Self,
        length: fn(&Answered) -> Option<u32>,
    ) -> Option<[f64; 2]> {
        let is_paired = self.has_the_prompts_of(other);
        let mean = |measured: &Self, partner: &Self| {
            let partner_keys: HashSet<RequestKey> =
                partner.whole_requests().map(|request| request.key).collect();
            let counted = measured
                .whole_requests()
                .filter(|request| !is_paired || partner_keys.contains(&request.key));
            distribution::mean(counted.map(|request| f64::from(length(request).unwrap_or(0))))
        };
        Some([mean(self, other)?, mean(other, self)?])
    }

    /// Whether the prompt lengths vary by more than the tolerance, or the reply lengths vary at all.
    pub(super) fn has_varied_lengths(&self) -> bool {
        let inputs =
            self.whole_requests().filter_map(|request| request.input_tokens).minmax().into_option();
        inputs.is_some_and(|(min, max)| f64::from(max) > (1.0 + TOLERANCE) * f64::from(min))
            || !self.whole_requests().map(|request| request.output_tokens).all_equal()
    }

    fn whole_requests(&self) -> impl Iterator<Item = &Answered> {
        self.requests.iter().filter(|request| request.is_whole)
    }

    /// Among the prompts that both cells answered, the share for which `equal` is true.
    pub(super) fn share_equal(
        &self,
        other: &Self,
        equal: impl Fn(&Answered, &Answered) -> bool,
    ) -> Option<f64> {
        let other_requests: HashMap<RequestKey, &Answered> =
            other.whole_requests().map(|request| (request.key, request)).collect();
        let mut in_both = 0.0;
        let mut alike = 0.0;
        for request in self.whole_requests() {
            let Some(partner) = other_requests.get(&request.key) else { continue };
            in_both += 1.0;
            if equal(request, partner) {
                alike += 1.0;
            }
        }
        ratio(alike, in_both)
    }
}

impl Answered {
    pub fn of(record: Record, load: &Load) -> Option<Self> {
        let is_whole = record.phase == Phase::Measure && record.status == Status::Ok;
        if !is_whole && !record.counts_for_ttft(load) {
            return None;
        }
        let compared = metric::of_requests()
            .filter(|metric| metric.compared.is_some() && (is_whole || metric.is_of_first_token()));
        Some(Self {
            key: RequestKey {
                index: record
                    .requested
                    .slot_state
                    .and(record.requested.session_number)
                    .unwrap_or(record.index),
                sub_agent: record.sub_agent,
                turn: record.turn.unwrap_or(1),
            },
            values: compared
                .filter_map(|metric| Some((metric, metric.of_request(&record)?)))
                .collect(),
            input_tokens: record.input_tokens,
            output_tokens: record.output_tokens,
            is_whole,
            category: record.category,
            output_hash: record.output_hash,
        })
    }

    pub(super) fn value(&self, wanted: &Metric) -> Option<f64> {
        self.values.iter().find(|(metric, _)| *metric == wanted).map(|&(_, value)| value)
    }
}
