//! Capacity planning: throughput at a given per-user speed, users per server, cost, and the best
//! configuration.

use crate::model::cell::Labels;
use crate::model::counted::{Counted, HasThroughput};
use crate::stats::estimate::Estimate;
use schemars::JsonSchema;
use serde::Serialize;

/// A curve's throughput at a given per-user speed. The interval includes both the error of the two
/// neighbouring levels and the error of the interpolation between them.
#[derive(Clone, Serialize, JsonSchema)]
pub struct AtSpeed {
    pub per_user_tokens_per_s: f64,
    /// The share of requests that reach at least this speed, in percent.
    pub percentile: f64,
    pub is_of_slo: bool,
    pub output_tokens_per_s: Estimate,
    pub output_tokens_per_s_per_gpu: Option<Estimate>,
}

/// The hardware and the cost for a given number of users per server. A figure is None unless the user gave
/// its inputs.
#[derive(Clone, Debug, Serialize, JsonSchema)]
pub struct Sizing {
    pub users_per_server: u64,
    /// The throughput of one server with `users_per_server` users.
    pub output_tokens_per_s: f64,
    pub output_tokens_per_s_per_gpu: Option<f64>,
    pub servers: Option<u64>,
    pub gpus: Option<u64>,
    pub cost_per_hour: Option<f64>,
    pub cost_per_million_output_tokens: Option<f64>,
}

#[derive(Clone, Serialize, JsonSchema)]
pub struct Capacity {
    #[serde(flatten)]
    pub sizing: Sizing,
    /// Whether `sizing` is interpolated between two levels. If false, `sizing` is at a measured level.
    pub interpolated: bool,
    /// The sizing at the highest level that met the SLO.
    pub at_worst: Sizing,
    /// The sizing at the lowest level that failed the SLO. None if no level failed, so the capacity has no
    /// known upper bound.
    pub at_best: Option<Sizing>,
    /// The estimated sizing if every time limit of the SLO is halved.
    pub twice_as_strict: Option<Sizing>,
    /// The estimated sizing if every time limit of the SLO is doubled.
    pub half_as_strict: Option<Sizing>,
    pub gpus_per_server: Option<u32>,
    /// The energy use of the GPUs alone, at the highest level that met the SLO.
    pub kwh_per_million_output_tokens: Option<f64>,
    pub kw: Option<f64>,
    pub assumptions: Vec<Assumption>,
    /// The margin of error of the logarithm of the throughput.
    #[serde(skip)]
    pub margin: f64,
}

/// A configuration's rank among the configurations of the same model, on one workload.
#[derive(Clone, Serialize, JsonSchema)]
pub struct Placing {
    pub model: Option<String>,
    pub configuration: String,
    /// The labels that identify the configuration in a plan.
    pub labels: Labels,
    /// The index of the configuration's curve in `Results::curves`.
    pub curve: usize,
    /// A number that is the same for all placings with the same model and workload.
    pub contest: usize,
    /// The rank, from 1. Configurations whose difference is within noise share a rank. None if the
    /// configuration has no throughput to rank.
    pub rank: Option<usize>,
    /// The highest throughput within the SLO. Without an SLO, this is the throughput at the best level.
    pub output_tokens_per_s: Option<f64>,
    pub output_tokens_per_s_per_gpu: Option<f64>,
    /// Whether the throughput is missing only because the measurement was inconclusive.
    pub inconclusive: bool,
    /// The margin of error of the logarithm of the throughput.
    #[serde(skip)]
    pub margin: f64,
    #[serde(skip)]
    pub counted: Counted,
}

impl HasThroughput for Placing {
    fn counted(&self) -> Counted {
        self.counted
    }
}

/// An assumption behind a capacity estimate.
#[derive(Clone, Debug, PartialEq)]
pub enum Assumption {
    UserIsASession,
    UserIsARequestInFlight,
    UserNeverPauses,
    /// The value of `--speed`, by which the sessions' pauses were divided.
    PauseSpeed(String),
    /// The mean length of the replies, in tokens.
    ReplyLength(u64),
    NoSpareServer,
    GpusPerServer(u32, GpuCountSource),
    FullServer(Counted),
    NotSteady,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GpuCountSource {
    Flag,
    Server,
    Labels,
    Telemetry,
}
