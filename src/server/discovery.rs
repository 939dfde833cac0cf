//! What a server reports about itself. Only selected keys are kept, because its pages can contain secrets.

use crate::kinds::{self, Pages, short_text};
use crate::model::failure::{Failure, FailureKind};
use crate::model::server::Identity;
use crate::plan::target::Target;
use crate::transport::{Client, Limits};
use serde_json::Value;
use std::time::Duration;

const PAGE_TIMEOUT: Duration = Duration::from_secs(10);

/// A gateway may list thousands of models. An error message can suggest only this many.
const MAX_MODELS: usize = 100;

/// The JSON pointers to a model's context length in the model lists of vLLM, llama.cpp and Dynamo. A value of
/// 0 means that the length is unknown.
const CONTEXT_POINTERS: [&str; 3] = ["/max_model_len", "/meta/n_ctx", "/context_window"];

struct ServerPages<'a> {
    client: &'a Client,
    limits: Limits,
}

impl Pages for ServerPages<'_> {
    fn text(&self, path: &str) -> String {
        match self.client.fetch(&self.client.beside_api(path), None, self.limits) {
            Ok(page) if page.status == 200 => String::from_utf8_lossy(&page.body).into(),
            _ => String::new(),
        }
    }
}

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
    let requested = entries.iter().find(|entry| entry["id"].as_str() == model);
    let entry = requested.or(entries.first()).unwrap_or(&Value::Null);

    let pages = ServerPages { client, limits };
    let kind = kinds::recognise(entry["owned_by"].as_str().unwrap_or_default(), &pages);
    let mut identity = Identity {
        url: address.to_string(),
        kind: kind.saved(),
        model: model.map(str::to_owned).or_else(|| short_text(&entry["id"])),
        models: entries
            .iter()
            .filter_map(|entry| short_text(&entry["id"]))
            .take(MAX_MODELS)
            .collect(),
        all_models: entries
            .iter()
            .filter_map(|entry| Some(entry["id"].as_str()?.to_owned()))
            .collect(),
        context: CONTEXT_POINTERS
            .iter()
            .find_map(|pointer| entry.pointer(pointer)?.as_u64().filter(|&tokens| tokens > 0)),
        simulated: listing["simulated"] == true,
        ..Identity::default()
    };
    (kind.describe)(&pages, &mut identity);
    identity.context = identity.context.filter(|&tokens| tokens > 0);
    identity.slots = identity.slots.filter(|&slots| slots > 0);
    Ok(identity)
}
