//! What a server says about itself. Only chosen keys are kept: its pages can hold secrets.

use crate::model::failure::{Failure, FailureKind};
use crate::model::server::{Identity, Kind};
use crate::plan::target::Target;
use crate::transport::Client;
use serde_json::Value;
use std::time::Duration;

const PAGE_TIMEOUT: Duration = Duration::from_secs(10);

/// Fails only if the server cannot be reached. A missing page just leaves facts unknown.
pub fn identify(
    client: &Client,
    target: &Target,
    model: Option<&str>,
) -> Result<Identity, Failure> {
    let limits = super::limits(target, PAGE_TIMEOUT);
    let address = &client.endpoint.address;
    let listing = match client.fetch(&format!("{}/models", address.path), None, limits) {
        Ok(page) => page.json().unwrap_or_default(),
        Err(failure) if matches!(failure.kind, FailureKind::Connect | FailureKind::Tls) => {
            return Err(failure);
        }
        Err(_) => Value::Null,
    };
    let entries = listing["data"].as_array().map_or(&[][..], Vec::as_slice);
    let entry = entries
        .iter()
        .find(|entry| entry["id"].as_str() == model)
        .or(entries.first())
        .unwrap_or(&Value::Null);
    let mut identity = Identity {
        url: address.to_string(),
        kind: Kind::from_owner(entry["owned_by"].as_str().unwrap_or_default()),
        model: model.map(str::to_owned).or_else(|| text(&entry["id"])),
        models: entries.iter().filter_map(|entry| text(&entry["id"])).take(100).collect(),
        context: entry["max_model_len"].as_u64().or(entry["meta"]["n_ctx"].as_u64()),
        simulated: listing["simulated"] == true,
        ..Identity::default()
    };
    let page = |path| client.fetch(&client.beside_api(path), None, limits).ok()?.json();
    let page = |path| page(path).unwrap_or_default();
    match identity.kind {
        Kind::Vllm | Kind::VllmRust | Kind::TensorRtLlm => {
            identity.version = text(&page("/version")["version"]);
            // vLLM tells its limit only in development mode.
            let config = page("/server_info?config_format=json");
            identity.slots = config["vllm_config"]["scheduler_config"]["max_num_seqs"].as_u64();
        }
        Kind::LlamaCpp => {
            let props = page("/props");
            identity.version = text(&props["build_info"]);
            identity.slots = props["total_slots"].as_u64();
            identity.context =
                props["default_generation_settings"]["n_ctx"].as_u64().or(identity.context);
        }
        Kind::Sglang => {
            let info = page("/server_info");
            identity.version = text(&info["version"]);
            let states = info["internal_states"].as_array().into_iter().flatten();
            identity.slots = states
                .filter_map(|state| state["effective_max_running_requests_per_dp"].as_u64())
                .reduce(u64::saturating_add);
        }
        Kind::Ollama | Kind::Unknown if entry["owned_by"] == "library" => {
            identity.version = text(&page("/api/version")["version"]);
            identity.kind = if identity.version.is_some() { Kind::Ollama } else { Kind::Unknown };
        }
        Kind::Ollama | Kind::Unknown => {}
    }
    identity.context = identity.context.filter(|&tokens| tokens > 0);
    identity.slots = identity.slots.filter(|&slots| slots > 0);
    Ok(identity)
}

fn text(value: &Value) -> Option<String> {
    value.as_str().filter(|text| (1..1000).contains(&text.len())).map(str::to_owned)
}
