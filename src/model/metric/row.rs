//! The type of a row in the metric table.

use crate::model::record::Record;
use crate::model::results::cell::CellResult;
use crate::model::results::distribution::Distribution;

use std::cmp::Ordering;
use std::hash::{Hash, Hasher};

pub struct Metric {
    /// The metric's unique name in a comparison's JSON. A per-request metric also has this name in a cell's
    /// JSON.
    pub key: &'static str,
    /// A name that is short enough for a column heading in the terminal.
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
    /// From 0 to 100, as GPUs report it.
    Percent,
    /// The metric has no unit, or the label includes the unit.
    Plain,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Better {
    Higher,
    Lower,
    /// The metric describes the set-up, so neither direction is better.
    Neither,
}

/// The data that a metric is computed from.
pub enum Derivation {
    /// One value from each measured request that did not fail. The analysis saves the distribution of these
    /// values under the metric's key. The median is the cell's value.
    Requests(fn(&Record) -> Option<f64>),
    /// A distribution in the cell's results. The mean is the cell's value.
    Pooled(fn(&CellResult) -> Option<Distribution>),
    Cell(fn(&CellResult) -> Option<f64>),
}

/// A metric's columns in `results.csv` and the workbook. The charts of the HTML report use the same names.
pub enum Columns {
    None,
    /// The cell's value, under this name.
    One(&'static str),
    /// One column for each of these statistics. A column's name is this name plus the statistic's suffix.
    Several(&'static str, &'static [Statistic]),
}

#[derive(Clone, Copy)]
pub enum Statistic {
    Mean,
    P50,
    P95,
    P99,
}

/// How `inferload compare` treats a metric.
pub struct Compared {
    /// Rows are shown in the order of this number.
    pub place: u8,
    /// Whether `--threshold` fails a run in which the metric is worse. The gate compares a ratio, so a gated
    /// metric must never be zero.
    pub is_gated: bool,
    /// The metric is shown only if this function returns true for at least one of the two cells.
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

    /// The single value of the metric for the cell. None if the cell does not have the metric.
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

    /// The label with the unit, for use beside numbers that have no unit.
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

// A metric is identified by its key, so a metric can be the key of a saved map.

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

written_as!(Metric => &'static str, |metric| metric.key);
