//! All results of one cell. The groups of fields are flattened in `results.json`.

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
use super::memory_traffic::MemoryTraffic;
use super::missing::Missing;
use super::node::AmongOthers;
use super::point::Point;
use super::reuse::Reuse;
use super::slo::SloReport;
use super::soak::Soak;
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
use schemars::JsonSchema;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct CellResult {
    pub id: String,
    pub started_at: Option<String>,
    pub status: CellStatus,
    pub error: Option<Failure>,
    pub simulated: bool,
    /// The labels from the cell's settings, and the user's notes.
    pub labels: Labels,
    #[serde(flatten)]
    pub point: Point,
    pub settings: Cell,
    /// The shard that these figures cover. None if the figures cover the whole load.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<Shard>,
    pub peak_in_flight: Option<u64>,
    #[serde(flatten)]
    pub figures: Figures,
    /// The failures during the warm-up and during cache warming.
    pub warmup_failures: FailedTries,
    pub steady: Option<Steady>,
    pub headline: Option<Headline>,
    /// Half the width of the 95% interval, as a share. This is the larger of the margins of the throughput
    /// and of the per-user speed.
    #[serde(rename = "precision")]
    pub margin_of_error: Option<f64>,
    /// Why the cell was measured. None if the cell ran for a fixed length, without the stop rule.
    pub purpose: Option<Purpose>,
    /// Whether a search explored the level without measuring it in full. Charts and conclusions exclude such
    /// a cell.
    pub exploration: bool,
    /// The duration of the measurement, in seconds.
    pub measured_s: Option<f64>,
    pub speed_checks: Option<SpeedChecks>,
    /// None without `--check-outputs`.
    pub output_check: Option<OutputCheck>,
    /// The pauses of the cell's server during the whole run. None if the server never paused.
    pub pauses: Option<Pauses>,
    /// The estimates from the cell's own requests alone.
    #[serde(skip)]
    pub own_estimates: Estimates,
    /// `own_estimates`, widened for the server's pauses and speed changes during the whole run.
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
    /// None unless both the bytes that a step reads and the GPU's memory bandwidth are known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub memory_traffic: Option<MemoryTraffic>,
    /// None unless the cell is long enough to be a soak test.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub soak: Option<Soak>,
    /// None unless equal servers were measured at the same time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub among_others: Option<AmongOthers>,
    pub speculation: Option<Speculation>,
    /// None unless both the actual hit rate and the ideal hit rate are known.
    pub prefix_cache: Option<Reuse>,
    /// The share of decode time that was lost to other requests' prefill.
    pub stall_share: Option<f64>,
    pub time_spent: Option<TimeSpent>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cancellation: Option<Cancellation>,
    pub bottleneck: Option<Bottleneck>,
    /// Why each null figure could not be measured, by the figure's name.
    pub missing: BTreeMap<&'static str, Missing>,
    pub warnings: Vec<Warning>,
    /// At the start of the cell, the number of tokens that a running request generated for each other prompt
    /// that the server prefilled.
    #[serde(skip)]
    pub opening_tokens: Option<f64>,
    #[serde(skip)]
    pub jobs: Jobs,
    #[serde(skip)]
    pub detail: Detail,
    #[serde(skip)]
    pub goals: Goals,
    /// The index of the folder that the cell came from. None unless several folders were joined.
    #[serde(skip)]
    pub source: Option<usize>,
    /// The cell's id in its source folder. None unless a cell from an earlier folder had the same id.
    #[serde(skip)]
    pub id_in_source: Option<String>,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct Verdicts {
    #[serde(skip)]
    pub validity: Validity,
    pub slo: Option<SloReport>,
    /// Whether the server can keep up with the request rate. None in a closed loop.
    pub sustained: Option<Verdict>,
}

/// A cell's performance relative to the matching cell of other configurations.
#[derive(Clone, Copy, Default, Serialize, JsonSchema)]
pub struct Scaling {
    pub tp_scaling_efficiency: Option<f64>,
    /// The cell's throughput divided by the throughput of the matching cell that has the baseline label.
    pub speedup: Option<f64>,
}

/// Statistics of a cell's jobs. A job is a conversation, or a single request that is not part of a
/// conversation.
#[derive(Clone, Copy, Default)]
pub struct Jobs {
    /// The number of jobs that were sent after the warm-up.
    pub sent: u64,
    /// The mean number of requests per job.
    pub turns: f64,
    /// The mean total time that a job pauses between its requests.
    pub pausing_s: f64,
    /// The share of the requests after the warm-up that had hung when they were cut off.
    pub hung_share: f64,
    /// Whether sessions with pauses were ended by the cell's time limit, and not by their last turn.
    pub were_cut_short: bool,
    /// How far the workload's mean reply length may be from the measured mean, as a share.
    pub reply_length_margin: f64,
}

#[derive(Clone, Default, Serialize, JsonSchema)]
pub struct ServerReport {
    #[serde(flatten)]
    pub identity: Identity,
    pub fields: Fields,
    pub left_out: Fields,
    /// The server's limit on running requests. None unless this cell's requests queued behind the limit.
    pub slot_limit: Option<u64>,
    /// The largest number of streams that generated tokens at the same time.
    #[serde(skip)]
    pub most_streams: u64,
    pub launch: Option<Started>,
    pub metrics: Option<EngineReport>,
}

impl CellResult {
    /// The measured latency at the percentile of `limit`. For a speed limit, this is the time per token.
    pub fn judged_ms(&self, limit: &Objective) -> Option<f64> {
        let report =
            self.verdicts.slo.as_ref()?.objectives.iter().find(|it| it.objective == *limit)?;
        Some(report.share_of_limit?.value * limit.seconds() * 1e3).filter(|ms| ms.is_normal())
    }

    pub fn warns(&self, code: Code) -> bool {
        self.warnings.iter().any(|warning| warning.code() == code)
    }

    /// The model's name in reports: the `model` label, or else the server's name for the model.
    pub fn model(&self) -> Option<&str> {
        self.labels.get(MODEL_LABEL).or(self.server.identity.model.as_ref()).map(String::as_str)
    }

    pub fn tensor_parallel(&self) -> Option<f64> {
        tensor_parallel(&self.labels)
    }

    /// The number of GPUs of the cell's server, and the source of that number.
    pub fn gpus_per_server(&self) -> Option<(u32, GpuCountSource)> {
        self.gpu_counts().first().copied()
    }

    /// The number of the server's GPUs according to each source that gives one, the most reliable source first.
    pub fn gpu_counts(&self) -> Vec<(u32, GpuCountSource)> {
        let logged = self.server.launch.as_ref().and_then(Started::gpus);
        let stated = self.server.identity.ranks.map(|ranks| ranks.gpus).or(logged);
        let counts = [
            (self.goals.gpus_per_server, GpuCountSource::Flag),
            (stated.and_then(|gpus| gpus.try_into().ok()), GpuCountSource::Server),
            (gpus_by_labels(&self.labels), GpuCountSource::Labels),
            (self.gpu.as_ref().map(|gpus| gpus.count as u32), GpuCountSource::Telemetry),
        ];
        let known = counts.into_iter().filter_map(|(gpus, source)| Some((gpus?, source)));
        known.filter(|&(gpus, _)| gpus > 0).collect()
    }

    /// The number of concurrent users. In a closed loop this is the number of slots. In an open loop it is
    /// the mean number of jobs in progress, by Little's law.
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

    /// The logarithm of the cell's throughput. Only a steady rate has a confidence interval.
    pub fn throughput_mean(&self) -> Option<Mean> {
        let value = self.throughput()?.ln();
        Some(self.estimates.throughput.unwrap_or(Mean::without_error(value)))
    }

    /// The headline. None unless the cell is valid and is not an exploration.
    pub fn valid_headline(&self) -> Option<Headline> {
        if self.verdicts.validity == Validity::Valid && !self.exploration {
            self.headline
        } else {
            None
        }
    }

    /// Whether the load passes: the server served it, sustained it, and met any SLO.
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

    /// Whether the server's speed changed during the cell, or between the cell and the end of its curve.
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

    /// The number of requests in flight that represents the cell's load. A peak far above the mean was only
    /// temporary, so the peak is capped at twice the mean.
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
        matches!(self.purpose, Some(Purpose::Explore | Purpose::Confirm | Purpose::Tune))
    }

    pub fn is_streamed(&self) -> bool {
        self.figures.of(TTFT_KEY).is_some()
    }

    /// Whether events contain more tokens than one server step generates. Such events do not show the steps.
    pub fn has_grouped_tokens(&self) -> bool {
        let most_per_step =
            self.speculation.as_ref().map_or(Some(1.0), |drafts| drafts.acceptance_length);
        let per_event = self.figures.stream.tokens_per_step.map(|tokens| tokens.mean);
        // A grouped event has at least two steps. A few merged events cannot explain a mean of 1.5 steps.
        per_event.zip(most_per_step).is_some_and(|(event, step)| event > 1.5 * step)
    }

    /// Whether the model generated any reasoning tokens.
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
    /// None if nothing was served, or if the cell failed or was skipped. The rate before a failure does not
    /// represent the cell.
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
    /// The common basis of several cells, or `Mixed` if they differ. Rates with different bases are never
    /// compared.
    pub fn of_all<'a>(cells: impl IntoIterator<Item = &'a CellResult>) -> Self {
        let bases = cells.into_iter().filter_map(|cell| Some(cell.headline?.basis));
        bases.reduce(|a, b| if a == b { a } else { Self::Mixed }).unwrap_or(Self::Whole)
    }
}
