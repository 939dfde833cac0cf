//! Counting tokens with what is at hand: a local tokenizer, the server's, or real requests.

use super::check::complete;

use crate::input::tokenizer::Tokenizer;
use crate::plan::target::Target;
use crate::protocol::body::{Ask, Prompt, Template};
use crate::protocol::dialect::Kind;
use crate::record::Failure;
use crate::transport::Client;
use crate::workload::cache::Means;
use crate::workload::calibration::{Method, Ruler};
use serde_json::json;
use std::time::Duration;

pub struct ServerRuler<'a> {
    pub client: &'a Client,
    pub target: &'a Target,
    pub kind: Kind,
    pub template: &'a Template,
    pub tokenizer: Option<&'a Tokenizer>,
}

impl Ruler for ServerRuler<'_> {
    fn tokenize(&self, text: &str) -> Option<(Vec<u32>, Method)> {
        if let Some(tokenizer) = self.tokenizer {
            return Some((tokenizer.encode(text)?, Method::Tokenizer));
        }
        let body = match self.kind {
            Kind::LlamaCpp => json!({ "model": self.template.model, "content": text }),
            Kind::Ollama | Kind::TensorRtLlm => return None,
            _ => {
                json!({ "model": self.template.model, "prompt": text, "add_special_tokens": false })
            }
        };
        let page = self.client.fetch(
            &self.client.beside_api("/tokenize"),
            Some(body.to_string().into()),
            Duration::from_secs(30),
        );
        let ids: Vec<u32> =
            serde_json::from_value(page.ok()?.json()?.get_mut("tokens")?.take()).ok()?;
        // Sent the wrong key, llama.cpp answers with no tokens and no error.
        (!ids.is_empty()).then_some((ids, Method::Server))
    }

    fn usage(&self, prompt: Prompt) -> Result<Option<u32>, Failure> {
        let salt = Means::choose(&self.template.fields, false).salt("calibration");
        let body = self.template.body(&Ask { salt, ..Ask::new(prompt) }.limited_to(1));
        complete(self.client, self.target, body)
            .map(|reply| reply.input_tokens)
            .map_err(|refusal| refusal.failure)
    }
}
