//! NVIDIA Dynamo's front end, whatever engine is behind it.

use super::page::{MetricsPage, Names};
use super::{ServerKind, UNKNOWN};
use crate::model::sample::{EngineReading, Quantity};

pub const KIND: ServerKind = ServerKind {
    key: "dynamo",
    name: "Dynamo",
    // NVIDIA's other servers give the same owner.
    is_it: |owner, pages| owner == "nvidia" && pages.text("/metrics").contains(PREFIX),
    read_metrics,
    ..UNKNOWN
};

const PREFIX: &str = "dynamo_frontend_";

const NAMES: &Names =
    &[(Quantity::WAITING, &["queued_requests"]), (Quantity::OUTPUT, &["output_tokens_total"])];

/// These count every request that is open, so also those that wait.
const OPEN: &Names = &[(Quantity::RUNNING, &["active_requests", "inflight_requests"])];

fn read_metrics(page: &str, model: Option<&str>) -> EngineReading {
    let page = MetricsPage::new(page, &[PREFIX]).of_model("model", model);
    let mut reading = page.read(NAMES);
    if let Some(open) = page.read(OPEN).get(Quantity::RUNNING) {
        let waiting = reading.get(Quantity::WAITING).unwrap_or(0.0);
        reading.add(Quantity::RUNNING, (open - waiting).max(0.0));
    }
    reading
}
