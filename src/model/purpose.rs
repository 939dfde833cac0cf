//! What a cell of no given length is measured for, which decides when it ends.

use serde::{Deserialize, Serialize};

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Purpose {
    /// A search takes a quick look at the level, to choose the next one.
    Explore,
    /// The answer of a search rests on the level, so it is measured in full on fresh requests.
    Confirm,
    /// The user asked for the level, and it is measured in full.
    Listed,
}
