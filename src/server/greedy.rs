//! Requests greedy replies, outside any measurement.

use super::brief::{self, Refusal};
use crate::model::outputs::{Reference, Token};
use crate::plan::target::Target;
use crate::protocol::reply::Reply;
use crate::protocol::spec::RequestSpec;
use crate::protocol::template::Template;
use crate::secret::Secrets;
use crate::transport::Client;
use serde_json::Value;

/// The number of most likely tokens to request at each position. Servers allow up to 20.
const ALTERNATIVES: u32 = 10;

/// The user's own fields that would prevent a greedy reply.
const NOT_GREEDY: [&str; 3] = ["temperature", "ignore_eos", "min_tokens"];

/// The user's own fields that would keep the model from copying a passage.
const AGAINST_COPYING: [&str; 13] = [
    "response_format",
    "structured_outputs",
    "json_schema",
    "grammar",
    "tools",
    "tool_choice",
    "stop",
    "stop_sequences",
    "frequency_penalty",
    "presence_penalty",
    "repetition_penalty",
    "repeat_penalty",
    "logit_bias",
];

/// Sends requests with no forced length and no random sampling.
#[derive(Clone)]
pub struct Greedy<'a> {
    pub target: &'a Target,
    pub secrets: &'a Secrets,
    pub template: Template,
}

impl<'a> Greedy<'a> {
    pub fn new(target: &'a Target, secrets: &'a Secrets, template: &Template) -> Self {
        let mut template = template.clone();
        template.common.generation.temperature = 0.0;
        template.extra.retain(|name, _| !NOT_GREEDY.contains(&name.as_str()));
        Self { target, secrets, template }
    }

    /// Also removes any output format, tool, stop sequence or penalty.
    pub fn for_copying(mut self) -> Self {
        self.template.extra.retain(|name, _| !AGAINST_COPYING.contains(&name.as_str()));
        self
    }

    pub fn send(&self, client: &Client, spec: &RequestSpec, limit: u32) -> Result<Reply, String> {
        self.send_with(client, &self.template, spec, limit)
    }

    /// Requests a reply with log-probabilities. It is not streamed, because llama.cpp streams no
    /// log-probabilities if the request has tools.
    pub fn send_for_logprobs(
        &self,
        client: &Client,
        spec: &RequestSpec,
        limit: u32,
    ) -> Result<(Reply, Reference), String> {
        let api = self.template.api;
        let Some(logprobs) = &api.logprobs else {
            return Err(format!(
                "--api {} gives no log-probabilities, but --api chat does",
                api.name
            ));
        };
        let mut template = self.template.clone();
        template.common.stream = false;
        if let Value::Object(members) = (logprobs.request_fields)(ALTERNATIVES) {
            template.extra.extend(members);
        }
        let reply = self.send_with(client, &template, spec, limit)?;
        let text = reply.text().bare();
        if self.secrets.scrub(&text) != text {
            return Err("the reply has a secret in it".to_owned());
        }
        let mut tokens = (logprobs.read)(&serde_json::from_slice(&reply.body).unwrap_or_default());
        for choice in &mut tokens {
            let others = choice.likeliest.iter_mut().map(|(token, _)| token);
            others.chain([&mut choice.token]).for_each(|token| self.scrub(token));
        }
        Ok((reply, Reference { text, tokens }))
    }

    fn send_with(
        &self,
        client: &Client,
        template: &Template,
        spec: &RequestSpec,
        limit: u32,
    ) -> Result<Reply, String> {
        match brief::send(client, self.target, template, spec.clone(), limit) {
            Ok(answer) => Ok(answer.reply),
            Err(Refusal { failure, .. }) => Err(self.secrets.scrub(&failure.to_string())),
        }
    }

    fn scrub(&self, token: &mut Token) {
        let text = String::from_utf8_lossy(token.bytes());
        let scrubbed = self.secrets.scrub(&text);
        if scrubbed != text {
            *token = Token::Text(scrubbed);
        }
    }
}

/// Removes a request's own settings for length and sampling.
pub fn spec(mut spec: RequestSpec) -> RequestSpec {
    spec.forced = false;
    spec.options.ignore_eos = None;
    spec.options.min_tokens = None;
    spec.options.rest.shift_remove("temperature");
    spec
}
