//! All that is known of one cell. In `results.json` the groups of fields lie flat.

use super::bottleneck::Bottleneck;
use super::cancellation::Cancellation;
use super::capacity::GpuCountSource;
use super::client::ClientReport;
use super::detail::Detail;
use super::engine::EngineReport;
use super::estimates::Estimates;
use super::figures::{E2E_KEY, Figures, Group, Steady, TTFT_KEY};
use super::gpu::GpuReport;
use super::headline::{Basis, Headline};
use super::missing::Missing;
use super::point::Point;
use super::reuse::Reuse;
use super::slo::SloReport;
use super::speculation::Speculation;
use super::time_spent::TimeSpent;
use super::verdict::{Validity, Verdict};
use super::warning::{Code, Warning};
use crate::model::cell::{Cell, Labels, MODEL_LABEL, gpus_by_labels, tensor_parallel};
use crate::model::counted::{Counted, HasThroughput};
use crate::model::failure::{FailedTries, Failure};
use crate::model::field::Fields;
use crate::model::folder::CellStatus;
use crate::model::goals::{Goals, Objective};
use crate::model::launch::Started;
use crate::model::output_check::{OutputCheck, OutputVerdict};
use crate::model::purpose::Purpose;
use crate::model::server::Identity;
use crate::model::shard::Shard;
use crate::model::stability::{Pauses, SpeedChecks};
use crate::model::workload::WorkloadFacts;
use crate::stats::estimate::Mean;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Default, Serialize)]
pub struct CellResult {
    pub id: String,
    pub started_at: Option<String>,
    pub status: CellStatus,
    pub error: Option<Failure>,
    pub simulated: bool,
    /// Those of its settings, and the user's notes.
    pub labels: Labels,
    #[serde(flatten)]
    pub point: Point,
    pub settings: Cell,
    /// Set if these are the figures of only one share of the load.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    pub peak_in_flight: Option<u64>,
    #[serde(flatten)]
    pub figures: Figures,
    /// Those of the warm-up, and of warming the cache.
    pub warmup_failures: FailedTries,
    pub steady: Option<Steady>,
    pub headline: Option<Headline>,
    /// Half the width of the 95% interval of its throughput or its per-user speed, whichever is
    /// wider, as a share.
    #[serde(rename = "precision")]
    pub margin_of_error: Option<f64>,
    /// None if only its length ended it.
    pub purpose: Option<Purpose>,
    /// A search left it before its figures were known. It is in no chart and no conclusion.
    pub exploration: bool,
    /// For how long it was measured, in seconds.
    pub measured_s: Option<f64>,
    pub speed_checks: Option<SpeedChecks>,
    /// None without `--check-outputs`.
    pub output_check: Option<OutputCheck>,
    /// Those of its server in the whole run. None if it had none.
    pub pauses: Option<Pauses>,
    /// From its own requests alone, and then allowing for all that is known of its server.
    #[serde(skip)]
    pub own_estimates: Estimates,
    #[serde(skip)]
    pub estimates: Estimates,
    #[serde(flatten)]
    pub verdicts: Verdicts,
    #[serde(flatten)]
    pub scaling: Scaling,
    pub workload: WorkloadFacts,
    pub categories: BTreeMap<String, Group>,
    pub turns: BTreeMap<u32, Group>,
    pub client: ClientReport,
    pub server: ServerReport,
    pub gpu: Option<GpuReport>,
    pub speculation: Option<Speculation>,
    /// None unless both the hit rate and the ideal one are known.
    pub prefix_cache: Option<Reuse>,
    /// The share of decode time that was lost to other requests' prefill.
    pub stall_share: Option<f64>,
    pub time_spent: Option<TimeSpent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancellation: Option<Cancellation>,
    pub bottleneck: Option<Bottleneck>,
    /// Why figures that are null could not be measured.
    pub missing: BTreeMap<&'static str, Missing>,
    pub warnings: Vec<Warning>,
    /// The tokens that a running request made for each prompt that was taken in, as the cell opened.
    #[serde(skip)]
    pub opening_tokens: Option<f64>,
    #[serde(skip)]
    pub jobs: Jobs,
    #[serde(skip)]
    pub detail: Detail,
    #[serde(skip)]
    pub goals: Goals,
    /// Which folder it came from, if several were joined.
    #[serde(skip)]
    pub source: Option<usize>,
    /// Its id in that folder, if a cell of an earlier folder had the same.
    #[serde(skip)]
    pub id_in_source: Option<String>,
}

#[derive(Clone, Default, Serialize)]
pub struct Verdicts {
    #[serde(skip)]
    pub validity: Validity,
    pub slo: Option<SloReport>,
    /// In an open loop: whether the server can keep up with the rate.
    pub sustained: Option<Verdict>,
}

/// Against the same cell of other configurations.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Scaling {
    pub tp_scaling_efficiency: Option<f64>,
    /// Throughput over that of the same cell with the baseline's label.
    pub speedup: Option<f64>,
}

/// A job is a conversation, or a request that is in none.
#[derive(Clone, Copy, Default)]
pub struct Jobs {
    /// After the warm-up.
    pub sent: u64,
    /// The mean requests in each.
    pub turns: f64,
    /// The mean time that each spends between its requests.
    pub pausing_s: f64,
    /// The measured requests that had hung when they were cut off.
    pub hung_share: f64,
    /// Sessions that pause were ended by the clock, and not by their last turn.
    pub were_cut_short: bool,
    /// How far the workload's replies may be from these in mean length, as a share.
    pub reply_length_margin: f64,
}

#[derive(Clone, Default, Serialize)]
pub struct ServerReport {
    #[serde(flatten)]
    pub identity: Identity,
    pub fields: Fields,
    pub left_out: Fields,
    /// The limit on running requests, if this cell's requests queued behind it.
    pub slot_limit: Option<u64>,
    /// The most streams that made tokens at once.
    #[serde(skip)]
    pub most_streams: u64,
    pub launch: Option<Started>,
    pub metrics: Option<EngineReport>,
}

impl CellResult {
    /// The percentile that a limit was judged by. For a speed it is the time for a token.
    pub fn judged_ms(&self, limit: &Objective) -> Option<f64> {
        let report =
            self.verdicts.slo.as_ref()?.objectives.iter().find(|it| it.objective == *limit)?;
        Some(report.share_of_limit?.value * limit.seconds() * 1e3).filter(|ms| ms.is_normal())
    }

    pub fn warns(&self, code: Code) -> bool {
        self.warnings.iter().any(|warning| warning.code() == code)
    }

    /// What a report calls the model: its label, or else the name that the server has for it.
    pub fn model(&self) -> Option<&str> {
        self.labels.get(MODEL_LABEL).or(self.server.identity.model.as_ref()).map(String::as_str)
    }

    pub fn tensor_parallel(&self) -> Option<f64> {
        tensor_parallel(&self.labels)
    }

    /// The number of GPUs of the cell's server, and the source of that number.
    pub fn gpus_per_server(&self) -> Option<(u32, GpuCountSource)> {
        let given = self.goals.gpus_per_server.map(|gpus| (gpus, GpuCountSource::Flag));
        let labelled = || Some((gpus_by_labels(&self.labels)?, GpuCountSource::Labels));
        let seen = || {
            Some((
                self.gpu.as_ref().filter(|it| it.count > 0)?.count as u32,
                GpuCountSource::Telemetry,
            ))
        };
        given.or_else(labelled).or_else(seen)
    }

    /// Its slots; or in an open loop, by Little's law, the jobs that are under way.
    pub fn users(&self) -> Option<f64> {
        let load = &self.settings.load;
        let by_rate = || {
            let request_s = self.figures.of(E2E_KEY)?.mean / 1e3;
            Some(load.rate()? * (self.jobs.turns * request_s + self.jobs.pausing_s))
        };
        load.closed_slots()
            .map(f64::from)
            .or_else(by_rate)
            .or_else(|| self.figures.mean_in_flight())
    }

    pub fn throughput(&self) -> Option<f64> {
        Some(self.headline?.output_tokens_per_s)
    }

    /// The logarithm of its throughput. Only a steady rate has an interval.
    pub fn throughput_mean(&self) -> Option<Mean> {
        let value = self.throughput()?.ln();
        Some(self.estimates.throughput.unwrap_or(Mean::without_error(value)))
    }

    /// The headline, if the cell can bear an answer.
    pub fn valid_headline(&self) -> Option<Headline> {
        if self.verdicts.validity == Validity::Valid && !self.exploration {
            self.headline
        } else {
            None
        }
    }

    /// Whether the load is one to run at: served, sustained, and within any SLO.
    pub fn passes(&self) -> Verdict {
        let served = match self.verdicts.validity {
            Validity::Valid => Verdict::Yes,
            // An open loop's own verdict allows for failures that came by chance.
            Validity::Refused => self.verdicts.sustained.unwrap_or(Verdict::No),
            Validity::Corrupt => return Verdict::No,
            Validity::Excluded(reason) => return Verdict::Unknown(reason),
        };
        let slo = self.verdicts.slo.as_ref().map(|slo| slo.met);
        self.verdicts.sustained.into_iter().chain(slo).fold(served, Verdict::and)
    }

    /// Whether the server's speed changed during it, or after it and before the end of its curve.
    pub fn has_changed(&self) -> bool {
        let saw_a_change = |checks: &SpeedChecks| !checks.is_current && !checks.are_unfinished();
        self.own_estimates.drift.is_some() || self.speed_checks.as_ref().is_some_and(saw_a_change)
    }

    /// Whether an output check was asked for, and gave no verdict.
    pub fn has_unchecked_output(&self) -> bool {
        self.output_check.as_ref().is_some_and(|check| check.verdict == OutputVerdict::Unknown)
    }

    pub fn has_corrupt_output(&self) -> bool {
        self.output_check.as_ref().is_some_and(|check| check.verdict == OutputVerdict::Corrupt)
    }

    /// The requests in flight that stand for its load. A peak far above the mean was only a passing one.
    pub fn streams(&self) -> u32 {
        let never_pauses = !self.settings.work.has_pauses() && !self.workload.has_row_pauses;
        if let Some(slots) = self.settings.load.closed_slots().filter(|_| never_pauses) {
            return slots;
        }
        let twice_the_mean =
            self.figures.mean_in_flight().map_or(f64::INFINITY, |mean| (2.0 * mean).ceil());
        (self.peak_in_flight.unwrap_or(1) as f64).min(twice_the_mean).max(1.0) as u32
    }

    pub fn is_of_a_search(&self) -> bool {
        matches!(self.purpose, Some(Purpose::Explore | Purpose::Confirm))
    }

    pub fn is_streamed(&self) -> bool {
        self.figures.of(TTFT_KEY).is_some()
    }

    /// Whether events hold more tokens than the server's steps make, so that they do not show its steps.
    pub fn has_grouped_tokens(&self) -> bool {
        let most_per_step =
            self.speculation.as_ref().map_or(Some(1.0), |drafts| drafts.acceptance_length);
        let per_event = self.figures.stream.tokens_per_step.map(|tokens| tokens.mean);
        // A group has at least two steps. Half way to that is more than a few merged events explain.
        per_event.zip(most_per_step).is_some_and(|(event, step)| event > 1.5 * step)
    }

    /// Whether the model made any tokens of reasoning.
    pub fn reasons(&self) -> bool {
        self.figures.totals.reasoning > Some(0)
    }
}

impl HasThroughput for CellResult {
    fn counted(&self) -> Counted {
        self.settings.work.counted
    }
}

impl Headline {
    /// None if nothing was served, or the cell failed: what came before that is not its rate.
    pub fn of(cell: &CellResult) -> Option<Self> {
        if cell.status.is_failure() || cell.status == CellStatus::Skipped {
            return None;
        }
        let rates = cell.figures.rates;
        let (basis, output_tokens_per_s, requests_per_s) = match &cell.steady {
            Some(steady) => (Basis::Steady, steady.output_tokens_per_s, steady.requests_per_s),
            None => (Basis::Whole, rates.throughput(cell.counted())?, rates.requests_per_s?),
        };
        let inputs_per_s = cell.figures.inputs_per_request().map(|each| each * requests_per_s);
        Some(Self { basis, output_tokens_per_s, requests_per_s, inputs_per_s })
    }
}

impl Basis {
    /// That of several cells together. Rates of two kinds are never set against each other.
    pub fn of_all<'a>(cells: impl IntoIterator<Item = &'a CellResult>) -> Self {
        let bases = cells.into_iter().filter_map(|cell| Some(cell.headline?.basis));
        bases.reduce(|a, b| if a == b { a } else { Self::Mixed }).unwrap_or(Self::Whole)
    }
}
