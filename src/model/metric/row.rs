//! What a row of the metric table says of its figure.

use crate::model::record::Record;
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::Distribution;
use serde::{Serialize, Serializer};
use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

pub struct Metric {
    /// Its name in a comparison's JSON and, for one of requests, in a cell's. No two rows have the same.
    pub key: &'static str,
    /// Short enough to head a column in the terminal.
    pub label: &'static str,
    pub unit: Unit,
    pub better: Better,
    pub derivation: Derivation,
    pub columns: Columns,
    pub compared: Option<Compared>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Unit {
    Milliseconds,
    TokensPerSecond,
    Gigabytes,
    /// From 0 to 1, and shown in percent.
    Share,
    /// From 0 to 100, as GPUs give it.
    Percent,
    /// It has none, or the label says it.
    Plain,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Better {
    Higher,
    Lower,
    /// It describes the set-up, and is neither good nor bad.
    Neither,
}

/// What a metric is worked out from.
pub enum Derivation {
    /// A value from each measured request that did not fail. The analysis gathers them, and saves
    /// their distribution under the metric's key. Its median is the cell's value.
    Requests(fn(&Record) -> Option<f64>),
    /// A distribution that the cell has. Its mean is the cell's value.
    Pooled(fn(&CellResult) -> Option<Distribution>),
    Cell(fn(&CellResult) -> Option<f64>),
}

/// Its columns in `results.csv` and the workbook, by which the page's charts know it too.
pub enum Columns {
    None,
    /// The cell's value, under this name.
    One(&'static str),
    /// These statistics of its distribution, each under the name and its own suffix.
    Several(&'static str, &'static [Statistic]),
}

#[derive(Clone, Copy)]
pub enum Statistic {
    Mean,
    P50,
    P95,
    P99,
}

/// How `inferload compare` treats it.
pub struct Compared {
    /// Rows are shown in the order of this number.
    pub place: u8,
    /// Whether `--threshold` fails a run in which it is worse. That is judged by a ratio, so it is
    /// for a metric that is never zero.
    pub is_gated: bool,
    /// It is left out unless this holds for one of the two cells.
    pub matters: fn(&CellResult) -> bool,
}

impl Metric {
    pub fn distribution(&'static self, cell: &CellResult) -> Option<Distribution> {
        match self.derivation {
            Derivation::Requests(_) => cell.figures.of(self),
            Derivation::Pooled(distribution) => distribution(cell),
            Derivation::Cell(_) => None,
        }
    }

    /// The one number that stands for the cell.
    pub fn value(&'static self, cell: &CellResult) -> Option<f64> {
        match self.derivation {
            Derivation::Requests(_) => Some(cell.figures.of(self)?.p50),
            Derivation::Pooled(distribution) => Some(distribution(cell)?.mean),
            Derivation::Cell(value) => value(cell),
        }
    }

    pub fn is_of_requests(&self) -> bool {
        matches!(self.derivation, Derivation::Requests(_))
    }

    pub fn of_request(&self, record: &Record) -> Option<f64> {
        if let Derivation::Requests(value) = self.derivation { value(record) } else { None }
    }

    /// Its label and its unit, to stand beside bare numbers.
    pub fn title(&self) -> String {
        let unit = match self.unit {
            Unit::Milliseconds => " (ms)",
            Unit::TokensPerSecond => " (tokens/s)",
            Unit::Gigabytes => " (GB)",
            Unit::Share | Unit::Percent | Unit::Plain => "",
        };
        format!("{}{unit}", self.label)
    }
}

impl Statistic {
    pub fn suffix(self) -> &'static str {
        match self {
            Self::Mean => "avg",
            Self::P50 => "p50",
            Self::P95 => "p95",
            Self::P99 => "p99",
        }
    }

    pub fn of(self, distribution: Distribution) -> f64 {
        match self {
            Self::Mean => distribution.mean,
            Self::P50 => distribution.p50,
            Self::P95 => distribution.p95,
            Self::P99 => distribution.p99,
        }
    }
}

// A metric is known by its key, so it can be the key of a map that is saved.

impl AsRef<str> for Metric {
    fn as_ref(&self) -> &str {
        self.key
    }
}

impl PartialEq for Metric {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl Eq for Metric {}

impl PartialOrd for Metric {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl Ord for Metric {
    fn cmp(&self, other: &Self) -> Ordering {
        self.key.cmp(other.key)
    }
}

impl Hash for Metric {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        self.key.hash(hasher);
    }
}

impl Serialize for Metric {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        serializer.serialize_str(self.key)
    }
}
