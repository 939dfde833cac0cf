//! NVIDIA Dynamo's front end, whatever engine is behind it.

use super::kind::{Pages, ServerKind, UNKNOWN};
use super::page::{MetricsPage, Names};
use crate::model::sample::{EngineReading, Quantity};
use crate::model::server::Identity;

pub const KIND: ServerKind = ServerKind {
    key: "dynamo",
    name: "Dynamo",
    // NVIDIA's other servers report the same owner. Dynamo's model list for Anthropic's API reports no owner.
    matches: |owner, pages| {
        matches!(owner, "nvidia" | "") && pages.text("/metrics").contains(PREFIX)
    },
    describe,
    read_metrics,
    ..UNKNOWN
};

const PREFIX: &str = "dynamo_frontend_";

const NAMES: &Names =
    &[(Quantity::WAITING, &["queued_requests"]), (Quantity::OUTPUT, &["output_tokens_total"])];

/// These metrics count every open request, including the requests that are waiting.
const OPEN: &Names = &[(Quantity::RUNNING, &["active_requests", "inflight_requests"])];

/// Dynamo reports the limits of a single worker.
fn describe(pages: &dyn Pages, server: &mut Identity) {
    let text = pages.text("/metrics");
    let page = MetricsPage::new(&text, &[PREFIX]).of_model("model", server.model.as_deref());
    let stated = |name| page.value(name).map(|value| value as u64);
    server.slots = stated("model_max_num_seqs");
    server.context = server.context.or(stated("model_context_length"));
}

fn read_metrics(page: &str, model: Option<&str>) -> EngineReading {
    let page = MetricsPage::new(page, &[PREFIX]).of_model("model", model);
    let mut reading = page.read(NAMES);
    if let Some((blocks, size)) =
        page.value("model_total_kv_blocks").zip(page.value("model_kv_cache_block_size"))
    {
        reading.add(Quantity::KV_TOKENS, blocks * size);
    }
    if let Some(open) = page.read(OPEN).get(Quantity::RUNNING) {
        let waiting = reading.get(Quantity::WAITING).unwrap_or(0.0);
        reading.add(Quantity::RUNNING, (open - waiting).max(0.0));
    }
    reading
}
