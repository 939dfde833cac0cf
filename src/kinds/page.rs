//! One engine's series on a page of metrics.

use crate::model::sample::{EngineReading, Quantity};
use crate::protocol::prometheus::{self, Series};

/// Each quantity with the metric names that an engine may use for it. The first name that a page has is used.
pub type Names = [(Quantity, &'static [&'static str])];

/// One engine's series. Their names have the engine's prefix removed.
pub struct MetricsPage<'a>(pub Vec<Series<'a>>);

impl<'a> MetricsPage<'a> {
    pub fn new(page: &'a str, prefixes: &[&str]) -> Self {
        let engine_series = prometheus::parse(page).filter_map(|mut series| {
            series.name = prefixes.iter().find_map(|prefix| series.name.strip_prefix(prefix))?;
            // Histogram buckets make up most of a page, and they are never read.
            (!series.name.ends_with("_bucket")).then_some(series)
        });
        Self(engine_series.collect())
    }

    /// Removes the series of other models, if any series has `model` as its value of `label`.
    pub fn of_model(mut self, label: &str, model: Option<&str>) -> Self {
        if model.is_some() && self.0.iter().any(|series| series.label(label) == model) {
            self.0.retain(|series| series.label(label).is_none_or(|name| Some(name) == model));
        }
        self
    }

    pub fn named(&self, name: &str) -> Vec<&Series<'a>> {
        self.0.iter().filter(|series| series.name == name).collect()
    }

    /// The value of the first series with this name.
    pub fn value(&self, name: &str) -> Option<f64> {
        self.0.iter().find(|series| series.name == name).map(|series| series.value)
    }

    /// Reads the quantities. Several series with one name belong to replicas. Their values are summed, except
    /// that KV cache usage is averaged.
    pub fn read(&self, names: &Names) -> EngineReading {
        let mut reading = EngineReading::default();
        for &(quantity, spellings) in names {
            let mut candidates = spellings.iter().map(|name| self.named(name));
            let matching_series =
                candidates.find(|matching_series| !matching_series.is_empty()).unwrap_or_default();
            let divisor =
                if quantity == Quantity::KV_USAGE { matching_series.len() as f64 } else { 1.0 };
            for series in matching_series {
                reading.add(quantity, series.value / divisor);
            }
        }
        reading
    }

    /// Adds each series with this name as a part of `quantity`. The series' value of `label` names the part.
    pub fn read_parts(
        &self,
        reading: &mut EngineReading,
        quantity: Quantity,
        name: &str,
        label: &str,
    ) {
        for series in self.named(name) {
            // A cache with no tiers is on the device.
            reading.add_part(quantity, series.label(label).unwrap_or("device"), series.value);
        }
    }
}
