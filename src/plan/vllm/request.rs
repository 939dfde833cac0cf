//! Translating the flags for the server's address, and for the request fields other than the prompt.

use super::line::Line;
use super::translation::Translation;
use crate::error::{require, usage};
use crate::plan::target::parse_extra_body;
use crate::protocol::api::{Api, chat, completions};
use anyhow::Result;
use serde_json::{Map, Value};
use std::net::Ipv6Addr;

// vLLM's defaults.
const DEFAULT_HOST: &str = "127.0.0.1";
const DEFAULT_PORT: u16 = 8000;

/// The API that the command line names. None if it names no API.
pub fn api(line: &Line) -> Result<Option<&'static Api>> {
    let backend_api = match line.backend.as_deref() {
        None => None,
        Some("vllm" | "openai") => Some(&completions::API),
        Some("openai-chat") => Some(&chat::API),
        Some(other) if other.contains("embeddings") || other.contains("rerank") => {
            return Err(usage!(
                "--backend {other} is not translated; in inferload's own flags, give --api \
                 embeddings or rerank, with --batch and --input-tokens"
            ));
        }
        Some(other) => {
            return Err(usage!(
                "--backend {other} is not supported; use openai, vllm or openai-chat"
            ));
        }
    };
    let Some(endpoint) = &line.endpoint else { return Ok(backend_api) };
    let path = endpoint.split('?').next().unwrap_or_default();
    let Some(api) =
        [&chat::API, &completions::API].into_iter().find(|api| path.ends_with(api.path))
    else {
        return Err(usage!(
            "--endpoint {path} is not supported; use one that ends in /completions or \
             /chat/completions"
        ));
    };
    require!(
        backend_api.is_none_or(|named| named == api),
        "--backend and --endpoint {path} name different APIs; /chat/completions goes with \
         openai-chat, and /completions with openai or vllm"
    );
    Ok(Some(api))
}

impl Translation {
    pub(super) fn add_server(&mut self, line: &Line, api: Option<&'static Api>) -> Result<()> {
        require!(
            !self.has(&["url"]) || (line.host.is_none() && line.port.is_none()),
            "--url and --host or --port both name the server; give one of the two"
        );
        let endpoint = line.endpoint.as_deref().unwrap_or_default();
        if let Some(base) = &line.base_url {
            let base = if endpoint.starts_with('/') { base.trim_end_matches('/') } else { base };
            self.set("url", format!("{base}{endpoint}"));
        } else if !self.has(&["url", "sim"]) {
            let host = line.host.as_deref().unwrap_or(DEFAULT_HOST).trim_matches(['[', ']']);
            let is_ipv6 = host.parse::<Ipv6Addr>().is_ok();
            let host = if is_ipv6 { format!("[{host}]") } else { host.to_owned() };
            let port = line.port.unwrap_or(DEFAULT_PORT);
            self.set("url", format!("http://{host}:{port}{endpoint}"));
        }
        if let Some(api) = api {
            self.set("api", api.name);
        }
        for header in &line.header {
            self.set("header", header);
        }
        if line.lora_modules.len() > 1 {
            self.set("adapters", line.lora_modules.join(","));
        }
        let adapter = line.lora_modules.first();
        if let Some(model) = adapter.or(line.served_model_name.as_ref()).or(line.model.as_ref()) {
            self.set("model", model);
        }
        // vLLM always needs a tokenizer. inferload asks the server instead, so it uses only a local tokenizer
        // and downloads nothing.
        if let Some(path) = &line.tokenizer
            && (path.is_file() || path.join("tokenizer.json").is_file())
        {
            self.set("tokenizer", path.display());
        }
        Ok(())
    }

    pub(super) fn add_sampling(&mut self, line: &Line, api: Option<&'static Api>) -> Result<()> {
        let mut fields = Map::new();
        match line.top_k {
            Some(top_k @ 0..) => self.set("top-k", top_k),
            Some(unlimited) => {
                fields.insert("top_k".to_owned(), unlimited.into());
            }
            None => {}
        }
        for (name, value) in [
            ("min_p", line.min_p),
            ("frequency_penalty", line.frequency_penalty),
            ("presence_penalty", line.presence_penalty),
            ("repetition_penalty", line.repetition_penalty),
        ] {
            if let Some(value) = value {
                fields.insert(name.to_owned(), value.into());
            }
        }
        // In vLLM, the next two flags affect only the completions API. A line that names no API uses
        // completions in vLLM, but chat in inferload.
        match (line.logprobs, api) {
            (Some(count), Some(api)) if !api.has_conversations() => {
                fields.insert("logprobs".to_owned(), count.into());
            }
            (Some(count), None) => {
                fields.insert("logprobs".to_owned(), true.into());
                fields.insert("top_logprobs".to_owned(), count.into());
            }
            _ => {}
        }
        if let Some(arguments) = &line.chat_template_kwargs
            && api.is_none()
            && line.dataset_name.as_deref() == Some("custom")
        {
            fields.insert("chat_template_kwargs".to_owned(), arguments.clone());
        }
        fields.extend(parse_extra_body(&line.extra_body)?);
        if !fields.is_empty() {
            self.set("extra-body", Value::Object(fields));
        }
        Ok(())
    }
}
