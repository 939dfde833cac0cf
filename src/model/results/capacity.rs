//! What a buyer asks: throughput at a speed, users to a server, what they cost, and what to choose.

use crate::model::cell::Labels;
use crate::model::counted::{Counted, HasThroughput};
use crate::stats::estimate::Estimate;
use serde::Serialize;

/// A curve's throughput where each user gets a given speed. Its range has both the error of the
/// levels on either side and that of the line between them.
#[derive(Clone, Serialize)]
pub struct AtSpeed {
    pub per_user_tokens_per_s: f64,
    /// The share of requests that are at least so fast, in percent.
    pub percentile: f64,
    pub is_of_slo: bool,
    pub output_tokens_per_s: Estimate,
    pub output_tokens_per_s_per_gpu: Option<Estimate>,
}

/// What follows if a server carries so many users. A figure is None unless its inputs were given.
#[derive(Clone, Debug, Serialize)]
pub struct Sizing {
    pub users_per_server: u64,
    /// Of one server, with those users.
    pub output_tokens_per_s: f64,
    pub output_tokens_per_s_per_gpu: Option<f64>,
    pub servers: Option<u64>,
    pub gpus: Option<u64>,
    pub cost_per_hour: Option<f64>,
    pub cost_per_million_output_tokens: Option<f64>,
}

#[derive(Clone, Serialize)]
pub struct Capacity {
    #[serde(flatten)]
    pub sizing: Sizing,
    /// Whether it lies between two levels, and is not one that was measured.
    pub interpolated: bool,
    /// By the highest level that met the SLO, and by the lowest that did not. If none
    /// missed it, the server may carry any number more.
    pub at_worst: Sizing,
    pub at_best: Option<Sizing>,
    /// Estimates for an SLO whose times are all half as long, and twice as long.
    pub twice_as_strict: Option<Sizing>,
    pub half_as_strict: Option<Sizing>,
    pub gpus_per_server: Option<u32>,
    /// Of the GPUs alone, at the highest level that met the SLO.
    pub kwh_per_million_output_tokens: Option<f64>,
    pub kw: Option<f64>,
    pub assumptions: Vec<Assumption>,
    /// Half the interval of the logarithm of its throughput.
    #[serde(skip)]
    pub margin: f64,
}

/// A configuration's place among those of its model, on one workload.
#[derive(Clone, Serialize)]
pub struct Placing {
    pub model: Option<String>,
    pub configuration: String,
    /// Those by which a plan knows it.
    pub labels: Labels,
    /// Its place in `curves`.
    pub curve: usize,
    /// Equal for the placings of one model and workload.
    pub contest: usize,
    /// From 1. Configurations whose difference is within noise share a rank. Null if it has no throughput to be ranked by.
    pub rank: Option<usize>,
    /// Within the SLO; or without one, at its best level.
    pub output_tokens_per_s: Option<f64>,
    pub output_tokens_per_s_per_gpu: Option<f64>,
    /// Whether it has none only because that could not be told.
    pub inconclusive: bool,
    /// Half the interval of the logarithm of its throughput.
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

/// What a capacity takes for granted.
#[derive(Clone, Debug, PartialEq)]
pub enum Assumption {
    UserIsASession,
    UserIsARequestInFlight,
    UserNeverPauses,
    /// The value of `--speed`, by which the sessions' pauses were divided.
    PauseSpeed(String),
    NoSpareServer,
    GpusPerServer(u32, GpuCountSource),
    FullServer(Counted),
    NotSteady,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum GpuCountSource {
    Flag,
    Labels,
    Telemetry,
}
