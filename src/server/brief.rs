//! Sends a request outside any measurement, for as few tokens as the server accepts.

use crate::model::failure::Failure;
use crate::model::time::{Nanos, SECOND};
use crate::plan::target::Target;
use crate::protocol::reply::Reply;
use crate::protocol::spec::RequestSpec;
use crate::protocol::template::Template;
use crate::secret::quotes;
use crate::sys::clock;
use crate::transport::{Arrival, Client, Response, Sink};
use bytes::Bytes;
use std::ops::ControlFlow;
use std::time::Duration;

/// A first request may compile kernels, but a request that takes longer than this is stuck.
const LONGEST_WAIT: Nanos = 300 * SECOND;
/// The token limits to try when a lower limit is refused. OpenAI's Responses API accepts no limit below 16. A
/// model with hidden reasoning may need the higher limits to reach the first token of its answer.
const HIGHER_LIMITS: [u32; 3] = [16, 256, 2048];
/// An error means that the limit is too low if it contains one of these names and one of `WORDS_FOR_MORE`.
const NAMES_OF_THE_LIMIT: [&str; 3] = ["max_tokens", "max_completion_tokens", "max_output_tokens"];
const WORDS_FOR_MORE: [&str; 6] = ["higher", "minimum", "at least", "greater", ">=", "too low"];

pub struct BriefReply {
    pub reply: Reply,
    /// The token limit that the server accepted.
    pub limit: u32,
    pub took: Nanos,
}

/// A failed request, and the body that came with it.
pub struct Refusal {
    pub failure: Failure,
    pub body: Vec<u8>,
}

impl Refusal {
    pub fn is_about_the_request(&self) -> bool {
        matches!(self.failure.http_status, Some(400 | 422))
    }

    fn wants_a_higher_limit(&self) -> bool {
        let message = self.failure.message.to_lowercase();
        let says = |words: &[&str]| words.iter().any(|word| message.contains(word));
        says(&NAMES_OF_THE_LIMIT) && says(&WORDS_FOR_MORE)
    }
}

/// Requests `tokens` tokens, or more if the server refuses such a low limit.
pub fn send(
    client: &Client,
    target: &Target,
    template: &Template,
    mut spec: RequestSpec,
    tokens: u32,
) -> Result<BriefReply, Refusal> {
    let client = &client.with_headers(template.headers.as_deref());
    let mut limit = tokens.max(template.least_limit);
    loop {
        spec.options.limit_to(limit);
        let body = template.body(&spec);
        let new_reply = || Reply::awaiting(target.api, &spec, limit);
        let start = clock::now();
        let refusal = match complete(client, target, &template.path, body, new_reply) {
            Ok(reply) => return Ok(BriefReply { reply, limit, took: clock::now() - start }),
            Err(refusal) => refusal,
        };
        match HIGHER_LIMITS.into_iter().find(|&higher| higher > limit) {
            Some(higher) if refusal.wants_a_higher_limit() => limit = higher,
            _ => return Err(refusal),
        }
    }
}

fn complete(
    client: &Client,
    target: &Target,
    path: &str,
    body: Bytes,
    new_reply: impl Fn() -> Reply,
) -> Result<Reply, Refusal> {
    let limits = super::limits(target, Duration::from_nanos(target.timeout.0.min(LONGEST_WAIT)));
    let new_try = || RequestAttempt { reply: new_reply(), request: &body };
    let (RequestAttempt { reply, .. }, outcome) =
        client.stream(path, Some(body.clone()), limits, new_try);
    match outcome {
        Ok(()) => Ok(reply),
        Err(failure) => Err(Refusal { failure, body: reply.body }),
    }
}

/// One attempt at a request.
struct RequestAttempt<'a> {
    reply: Reply,
    request: &'a [u8],
}

impl Response for RequestAttempt<'_> {
    fn end(&mut self, outcome: Result<(), Failure>) -> Result<(), Failure> {
        let outcome = self.reply.end(outcome.err());
        outcome.map_err(|failure| Failure {
            message: quotes::hide(&failure.message, self.request),
            ..failure
        })
    }

    fn asks_to_wait(&self) -> bool {
        self.reply.asks_to_wait
    }
}

impl Sink for RequestAttempt<'_> {
    fn head(&mut self, status: u16) {
        self.reply.status = status;
    }

    fn data(&mut self, bytes: &[u8], arrival: Arrival) -> ControlFlow<()> {
        if self.reply.feed(bytes, arrival.at) && !self.reply.is_done() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }
}
