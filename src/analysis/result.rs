//! The shape of `results.json`. `docs/metrics.md` defines each figure.

use super::client::ClientReport;
use super::distribution::Distribution;
use super::headline::Headline;
use super::speculation::Speculation;
use super::standing::Standing;
use super::verdict::Verdict;
use super::warning::{Code, Warning};
use crate::model::cell::{Cell, Labels};
use crate::model::failure::Failure;
use crate::model::field::Fields;
use crate::model::folder::CellStatus;
use crate::model::server::Identity;
use serde::Serialize;
use std::collections::BTreeMap;

#[derive(Serialize)]
pub struct Results {
    pub format: u32,
    pub cells: Vec<CellResult>,
    pub curves: Vec<super::curve::Curve>,
    pub together: Vec<super::curve::Together>,
}

#[derive(Clone, Default, Serialize)]
pub struct CellResult {
    pub id: String,
    pub started_at: Option<String>,
    pub status: CellStatus,
    pub error: Option<Failure>,
    pub simulated: bool,
    pub labels: Labels,
    pub concurrency: Option<u32>,
    pub rate: Option<f64>,
    pub settings: Cell,
    /// Set if these are the figures of only one share of the load.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shard: Option<crate::model::shard::Shard>,
    pub peak_in_flight: Option<u64>,
    /// Measured conversations, and requests that are in none.
    #[serde(skip)]
    pub measured_jobs: u64,
    /// The mean requests in each of those.
    #[serde(skip)]
    pub turns_per_job: f64,
    /// The measured requests that had hung when they were cut off.
    #[serde(skip)]
    pub hung_share: f64,
    /// How far the workload's replies may be from these in mean length, as a share.
    #[serde(skip)]
    pub reply_length_doubt: f64,
    #[serde(flatten)]
    pub figures: Figures,
    pub steady: Option<Steady>,
    pub headline: Option<Headline>,
    #[serde(skip)]
    pub standing: Standing,
    pub slo: Option<super::slo::SloReport>,
    /// In an open loop: whether the server can keep up with the rate.
    pub sustained: Option<Verdict>,
    pub tp_scaling_efficiency: Option<f64>,
    /// Throughput over that of the same cell with the baseline's label.
    pub speedup: Option<f64>,
    /// For the first requests: seconds to the send, the first token and the end, and success.
    #[serde(skip)]
    pub timeline: Vec<(f32, f32, f32, bool)>,
    #[serde(skip)]
    pub goals: crate::model::goals::Goals,
    /// Which folder it came from, if several were joined.
    #[serde(skip)]
    pub source: Option<usize>,
    pub workload: crate::model::workload::WorkloadFacts,
    pub categories: BTreeMap<String, Group>,
    pub turns: BTreeMap<u32, Group>,
    pub client: ClientReport,
    pub server: ServerReport,
    pub gpu: Option<super::gpu::GpuReport>,
    pub speculation: Option<Speculation>,
    pub bottleneck: Option<super::bottleneck::Bottleneck>,
    #[serde(skip)]
    pub series: Vec<super::series::Bin>,
    /// Why figures that are null could not be measured.
    pub missing: BTreeMap<&'static str, &'static str>,
    pub warnings: Vec<Warning>,
}

/// What a set of measured requests shows.
#[derive(Clone, Default, Serialize)]
pub struct Figures {
    pub requests: Counts,
    pub errors: Vec<ErrorGroup>,
    pub total_input_tokens: u64,
    pub total_output_tokens: u64,
    pub total_reasoning_tokens: Option<u64>,
    pub duration_s: Option<f64>,
    pub sent_per_s: Option<f64>,
    pub requests_per_s: Option<f64>,
    pub input_tokens_per_s: Option<f64>,
    pub output_tokens_per_s: Option<f64>,
    pub ttft_ms: Option<Distribution>,
    pub e2e_ms: Option<Distribution>,
    pub ttft_planned_ms: Option<Distribution>,
    pub e2e_planned_ms: Option<Distribution>,
    pub time_to_answer_ms: Option<Distribution>,
    pub tpot_ms: Option<Distribution>,
    pub per_user_tokens_per_s: Option<Distribution>,
    pub itl_ms: Option<Distribution>,
    pub step_ms: Option<Distribution>,
    pub tokens_per_step: Option<Distribution>,
    pub prefill_tokens_per_s: Option<Distribution>,
    pub decode_tokens_per_s: Option<Distribution>,
    /// Whose clock those two are by: `server`, `client` or `mixed`.
    pub phase_rates_source: Option<&'static str>,
    pub cache_hit_rate: Option<f64>,
    /// By the server's clock, where it tells each request.
    pub queue_ms: Option<Distribution>,
    pub replies: Replies,
    #[serde(skip)]
    pub speculation: Option<Speculation>,
    /// The engine's counters show more hits than chat templates explain.
    #[serde(skip)]
    pub cache_hits_by_counters: bool,
}

/// The figures of some of a cell's requests. They share the server, so they have no rates.
#[derive(Clone, Serialize)]
pub struct Group {
    pub requests: Counts,
    pub total_input_tokens: u64,
    pub total_output_tokens: u64,
    pub ttft_ms: Option<Distribution>,
    pub e2e_ms: Option<Distribution>,
    pub time_to_answer_ms: Option<Distribution>,
    pub tpot_ms: Option<Distribution>,
    pub per_user_tokens_per_s: Option<Distribution>,
    pub tokens_per_step: Option<Distribution>,
    pub cache_hit_rate: Option<f64>,
    pub replies: Replies,
    pub speculation: Option<Speculation>,
}

impl Figures {
    /// By Little's law.
    pub fn mean_in_flight(&self) -> Option<f64> {
        Some(self.requests_per_s? * self.e2e_ms?.mean / 1e3)
    }
}

impl From<Figures> for Group {
    fn from(all: Figures) -> Self {
        Self {
            requests: all.requests,
            total_input_tokens: all.total_input_tokens,
            total_output_tokens: all.total_output_tokens,
            ttft_ms: all.ttft_ms,
            e2e_ms: all.e2e_ms,
            time_to_answer_ms: all.time_to_answer_ms,
            tpot_ms: all.tpot_ms,
            per_user_tokens_per_s: all.per_user_tokens_per_s,
            tokens_per_step: all.tokens_per_step,
            cache_hit_rate: all.cache_hit_rate,
            replies: all.replies,
            speculation: all.speculation,
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
pub struct Counts {
    pub ok: u64,
    pub failed: u64,
    pub cut_off: u64,
    pub unsent: u64,
}

impl Counts {
    pub fn total(self) -> u64 {
        self.ok + self.failed + self.cut_off + self.unsent
    }
}

/// Successful replies with something to remark on.
#[derive(Clone, Copy, Default, Serialize)]
pub struct Replies {
    pub estimated: u64,
    pub short: u64,
    pub no_answer: u64,
    pub buffered: u64,
    /// The server made tokens that it sent no event for, so the events are not its steps.
    pub steps_unseen: u64,
    pub looping: u64,
    /// The server counted the prompt over 1% off what was asked.
    pub off_length: u64,
    /// More of the prompt was cached than a chat template explains.
    pub cache_hits: u64,
}

#[derive(Clone, Serialize)]
pub struct ErrorGroup {
    pub count: u64,
    #[serde(flatten)]
    pub example: Failure,
}

#[derive(Clone, Debug, Default, Serialize)]
pub struct Steady {
    pub start_s: f64,
    pub duration_s: f64,
    pub requests_per_s: f64,
    pub input_tokens_per_s: f64,
    pub output_tokens_per_s: f64,
    /// The standard error of that, as a share.
    #[serde(skip)]
    pub error: f64,
    /// The same rate in each consecutive block of the window.
    #[serde(skip)]
    pub blocks: Vec<f64>,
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
    pub launch: Option<crate::model::launch::Started>,
    pub metrics: Option<super::engine::EngineReport>,
}

impl CellResult {
    pub fn warns(&self, code: Code) -> bool {
        self.warnings.iter().any(|warning| warning.code == code)
    }
}
