//! Counts tokens by the best available method: a local tokenizer, the server's tokenizer, or real requests.

use super::brief;
use crate::input::tokenizer::Tokenizer;
use crate::kinds::ServerKind;
use crate::model::failure::{Failure, FailureKind};
use crate::model::workload::LengthMethod;
use crate::plan::target::Target;
use crate::protocol::message;
use crate::protocol::spec::{Prompt, RequestSpec};
use crate::protocol::template::Template;
use crate::transport::Client;
use crate::workload::cache;
use crate::workload::calibration::TokenCounter;
use serde_json::Value;
use std::time::Duration;

const TOKENIZE_TIMEOUT: Duration = Duration::from_secs(30);

pub struct ServerTokenCounter<'a> {
    pub client: &'a Client,
    pub target: &'a Target,
    pub kind: &'static ServerKind,
    pub template: &'a Template,
    pub tokenizer: Option<&'a Tokenizer>,
}

impl TokenCounter for ServerTokenCounter<'_> {
    fn try_tokenize(&self, text: &str) -> Result<(Vec<u32>, LengthMethod), Failure> {
        let unsupported = |reason: &str| Failure::new(FailureKind::Unsupported, reason);
        if let Some(tokenizer) = self.tokenizer {
            let ids = tokenizer.encode(text);
            let ids = ids.ok_or_else(|| unsupported("--tokenizer cannot encode the text"))?;
            return Ok((ids, LengthMethod::Tokenizer));
        }
        let missing = || unsupported("the server has no /tokenize");
        let body = self.kind.tokenize.ok_or_else(missing)?(&self.template.model, text);
        let page = self.client.with_headers(self.template.headers.as_deref()).fetch(
            &self.client.beside_api("/tokenize"),
            Some(body.to_string().into()),
            super::limits(self.target, TOKENIZE_TIMEOUT),
        )?;
        if !matches!(page.status, 200 | 404 | 405 | 501) {
            let words = format!("/tokenize said: {}", message::of_error(&page.body));
            let failure = Failure::new(FailureKind::Http, words);
            return Err(Failure { http_status: Some(page.status), ..failure });
        }
        let tokens = page.json().and_then(|mut json| json.get_mut("tokens").map(Value::take));
        let ids: Vec<u32> = serde_json::from_value(tokens.unwrap_or_default()).unwrap_or_default();
        // If the request has the wrong JSON key, llama.cpp returns no tokens and no error.
        if ids.is_empty() { Err(missing()) } else { Ok((ids, LengthMethod::Server)) }
    }

    fn usage(&self, prompt: Prompt) -> Result<Option<u32>, Failure> {
        let salt =
            cache::salt(cache::between_requests(&self.template.common.fields), "calibration");
        let spec = RequestSpec { salt, ..RequestSpec::new(prompt) };
        match brief::send(self.client, self.target, self.template, spec, 1) {
            Ok(answer) => {
                Ok(answer.reply.input_tokens.filter(|_| !self.template.counts_characters))
            }
            Err(refusal) => Err(refusal.failure),
        }
    }
}
