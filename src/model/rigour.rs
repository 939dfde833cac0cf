//! How much a cell of no given length is to tell, which decides when it ends.

use super::load::Load;
use serde::{Deserialize, Serialize};

/// Any such cell is measured for this long, so that it is not all one hiccup or none.
pub const SHORTEST_SECONDS: f64 = 1.0;

/// A search asks of each level only what its answer needs.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Rigour {
    /// Roughly its throughput, and whether it seems to pass.
    Scouting,
    /// Whether it is sustained and meets the SLO.
    Verdict,
    /// Its throughput, well enough to rank it.
    Throughput,
    /// Its verdicts, and its figures to the precision of its settings.
    Full,
}

impl Rigour {
    /// The name of one that only a search asks for.
    pub fn short_of_full(self) -> Option<&'static str> {
        match self {
            Self::Scouting => Some("scouting"),
            Self::Verdict => Some("verdict"),
            Self::Throughput => Some("throughput"),
            Self::Full => None,
        }
    }

    /// That which a load is run to, if it has a precision. One that the user chose is never loosened.
    pub fn for_load(self, load: &Load) -> Option<Self> {
        load.precision()?;
        let is_default = load.within.is_none() && load.min_requests.is_none();
        Some(if is_default { self } else { Self::Full })
    }
}
