//! How a server changed during a long cell.

use super::detail::Bin;
use super::distribution::ratio;
use super::verdict::Verdict;
use crate::stats::policy::LARGE_CHANGE;
use schemars::JsonSchema;
use serde::Serialize;

#[derive(Clone, Serialize, JsonSchema)]
pub struct Soak {
    /// The period that was analysed, in seconds from the cell's start.
    pub start_s: f64,
    pub end_s: f64,
    /// Whether the speed, the TTFT and the share of failed requests stayed the same.
    pub stable: Verdict,
    /// The figures that were watched, whether they changed or not.
    pub watched: Vec<SoakFigure>,
    pub changes: Vec<SoakChange>,
}

/// A figure that a soak test watches. Its unit is in its saved name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SoakFigure {
    #[serde(rename = "tokens_per_s")]
    Throughput,
    #[serde(rename = "per_user_tokens_per_s")]
    PerUser,
    #[serde(rename = "ttft_ms")]
    Ttft,
    FailedShare,
    TokensPerStep,
    #[serde(rename = "temperature_c")]
    Temperature,
    #[serde(rename = "server_memory_gb")]
    ServerMemory,
    #[serde(rename = "gpu_memory_gb")]
    GpuMemory,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
pub struct SoakChange {
    pub figure: SoakFigure,
    pub shape: SoakShape,
    /// The value before and after the change. For an episode, `to` is the value during it. For a fluctuation, these are the high value and the low value.
    pub from: f64,
    pub to: f64,
    /// When the change began, in seconds from the cell's start. It is 0 for a trend over the whole test.
    pub began_s: f64,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum SoakShape {
    Step,
    Trend,
    /// The figure changed for a time, and then came back.
    Episode,
    /// The figure moved back and forth between two values.
    Fluctuation,
}

impl SoakFigure {
    pub const ALL: [Self; 8] = [
        Self::Throughput,
        Self::PerUser,
        Self::Ttft,
        Self::FailedShare,
        Self::TokensPerStep,
        Self::Temperature,
        Self::ServerMemory,
        Self::GpuMemory,
    ];

    pub fn of(self, bin: &Bin) -> Option<f64> {
        match self {
            Self::Throughput => Some(bin.tokens_per_s),
            Self::PerUser => ratio(1e3, bin.tpot_ms?),
            Self::Ttft => bin.ttft_ms,
            Self::FailedShare => ratio(bin.failed as f64, (bin.failed + bin.ok) as f64),
            Self::TokensPerStep => bin.tokens_per_step,
            Self::Temperature => bin.temperature_c,
            Self::ServerMemory => bin.server_memory_gb,
            Self::GpuMemory => bin.gpu_memory_gb,
        }
    }

    pub fn is_a_speed(self) -> bool {
        matches!(self, Self::Throughput | Self::PerUser)
    }
}

impl SoakChange {
    /// Whether the change makes the server unstable. A speed that rises by much was too low before.
    pub fn is_unstable(&self) -> bool {
        match self.figure {
            SoakFigure::Throughput | SoakFigure::PerUser => {
                !(self.from..(1.0 + LARGE_CHANGE) * self.from).contains(&self.to)
            }
            SoakFigure::Ttft | SoakFigure::FailedShare => self.to > self.from,
            SoakFigure::TokensPerStep => self.to < self.from,
            SoakFigure::Temperature | SoakFigure::ServerMemory | SoakFigure::GpuMemory => false,
        }
    }

    /// Whether the change deserves a warning. Growing heat or memory can make a server unstable later.
    pub fn is_a_problem(&self) -> bool {
        self.is_unstable() || (self.to > self.from && self.figure != SoakFigure::TokensPerStep)
    }
}
