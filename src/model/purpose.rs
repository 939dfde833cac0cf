//! Why a cell without a fixed length is measured. The purpose decides when the cell ends.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// A search measures the level briefly, to choose the next level.
    Explore,
    /// The answer of a search depends on the level, so the level is measured in full with new requests.
    Confirm,
    /// The user asked for the level, and it is measured in full.
    Listed,
}
