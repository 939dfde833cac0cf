//! Why a cell without a fixed length is measured. The purpose decides when the cell ends.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// A search measures the level briefly, to choose the next level.
    Explore,
    /// The answer of a search depends on the level, so the level is measured in full with new requests.
    Confirm,
    /// The user asked for the level, and it is measured in full.
    Listed,
    /// `inferload tune` needs the level's throughput in full. It judges the SLO by the measured latencies, and does
    /// not wait for a verdict.
    Tune,
}

impl Purpose {
    /// Whether the cell continues until it is known whether the load passes.
    pub fn needs_verdicts(self) -> bool {
        matches!(self, Self::Confirm | Self::Listed)
    }
}
