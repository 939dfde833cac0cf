//! One real request before any load. A healthy `/health` proves nothing about chat.

use super::diagnosis::likely_cause;
use super::{discovery, kinds};
use crate::model::check::{Check, Trial};
use crate::model::failure::{Failure, FailureKind};
use crate::model::field::{Field, Fields};
use crate::model::time::{MILLISECOND, Nanos, SECOND};
use crate::model::work::Generation;
use crate::plan::target::Target;
use crate::protocol::ask::{Ask, Prompt};
use crate::protocol::reply::Reply;
use crate::protocol::template::Template;
use crate::secret::Secrets;
use crate::sys::clock;
use crate::transport::{Arrival, Client, Sink};
use crate::workload::cache;
use bytes::Bytes;
use std::ops::ControlFlow;
use std::time::Duration;

const TRIAL_TOKENS: u32 = 4;

/// A first request may compile kernels, but one that takes longer than this is stuck.
const LONGEST_TRIAL: Nanos = 300 * SECOND;

/// A failed request, and the body that came with it.
pub struct Refusal {
    pub failure: Failure,
    body: Vec<u8>,
}

impl Refusal {
    fn is_about_the_request(&self) -> bool {
        matches!(self.failure.http_status, Some(400 | 422))
    }
}

impl Sink for Reply {
    fn head(&mut self, status: u16) {
        self.status = status;
    }

    fn data(&mut self, bytes: &[u8], arrival: Arrival) -> ControlFlow<()> {
        if self.feed(bytes, arrival.at) && !self.is_done() {
            ControlFlow::Continue(())
        } else {
            ControlFlow::Break(())
        }
    }
}

/// Sends one request outside any measurement.
pub fn complete(client: &Client, target: &Target, body: Bytes) -> Result<Reply, Refusal> {
    let path = format!("{}{}", client.endpoint.address.path, target.api.path);
    let limits = super::limits(target, Duration::from_nanos(target.timeout.0.min(LONGEST_TRIAL)));
    let new_reply = || Reply::new(target.api, Some(TRIAL_TOKENS));
    let (mut reply, outcome) = client.stream(&path, Some(body), limits, new_reply);
    match reply.end(outcome.err()) {
        Ok(()) => Ok(reply),
        Err(failure) => Err(Refusal { failure, body: reply.body }),
    }
}

/// Checks the server, trying again for as long as the target allows while it seems to be
/// loading. `waiting` is called between tries, and returns false to give up.
pub fn run(
    client: &Client,
    target: &Target,
    model: Option<&str>,
    secrets: &Secrets,
    mut waiting: impl FnMut() -> bool,
) -> Check {
    let deadline = clock::now() + target.wait.0;
    loop {
        let check = once(client, target, model, secrets);
        let loading = check.error.as_ref().is_some_and(|failure| {
            matches!(failure.kind, FailureKind::Connect | FailureKind::Network)
                || matches!(failure.http_status, Some(502..=504))
        });
        if !loading || clock::now() >= deadline || client.interrupt.is_raised() || !waiting() {
            return check;
        }
        std::thread::sleep(Duration::from_millis(100));
    }
}

/// The template of requests to this server, with those of its fields that `wanted` allows.
pub fn template(check: &Check, target: &Target, wanted: impl Fn(Field) -> bool) -> Template {
    Template {
        api: target.api,
        model: check.identity.model.clone().unwrap_or_else(|| "default".to_owned()),
        context: check.identity.context,
        stream: target.stream,
        fields: check.fields.iter().copied().filter(|&field| wanted(field)).collect(),
        generation: Generation::default(),
        extra: target.extra_body.clone(),
    }
}

fn once(client: &Client, target: &Target, model: Option<&str>, secrets: &Secrets) -> Check {
    let mut check = Check::default();
    check.identity.url = client.endpoint.address.to_string();
    match examine(&mut check, client, target, model) {
        Ok(trial) => (check.ok, check.trial) = (true, Some(trial)),
        Err(Refusal { failure, body }) => {
            check.likely_cause = Some(likely_cause(&failure, &check.identity));
            check.body = (!body.is_empty()).then(|| secrets.scrub(&String::from_utf8_lossy(&body)));
            check.error = Some(Failure { message: secrets.scrub(&failure.message), ..failure });
        }
    }
    check
}

fn examine(
    check: &mut Check,
    client: &Client,
    target: &Target,
    model: Option<&str>,
) -> Result<Trial, Refusal> {
    let identify = || {
        discovery::identify(client, target, model)
            .map_err(|failure| Refusal { failure, body: Vec::new() })
    };
    let retries_before = client.retries();
    check.identity = identify()?;
    let outcome = negotiate(check, client, target);
    let is_ready = match &outcome {
        Ok(_) => true,
        // A 404 is what a trial gets that could not name the model.
        Err(refusal) => refusal.is_about_the_request() || refusal.failure.http_status == Some(404),
    };
    if !is_ready || client.retries() == retries_before {
        return outcome;
    }
    // A server that was not ready at first may have said little of itself then.
    let Ok(later) = identify() else { return outcome };
    if later == check.identity || later.models.is_empty() {
        return outcome;
    }
    *check = Check { identity: later, ..Check::default() };
    negotiate(check, client, target)
}

/// Tries all the dialect's fields. If they are refused, starts from none and adds them back
/// one by one, since the wording of such refusals differs from server to server.
fn negotiate(check: &mut Check, client: &Client, target: &Target) -> Result<Trial, Refusal> {
    let known = kinds::of(&check.identity).fields.iter().copied();
    let wanted: Fields = known.filter(|field| target.api.fields.contains(field)).collect();
    check.fields = wanted.clone();
    match try_request(check, client, target) {
        Err(refusal) if refusal.is_about_the_request() => check.fields.clear(),
        outcome => return outcome,
    }
    let mut trial = match try_request(check, client, target) {
        Err(refusal) if refusal.failure.message.contains(Field::MaxCompletionTokens.name()) => {
            check.fields.insert(Field::MaxCompletionTokens);
            try_request(check, client, target)?
        }
        outcome => outcome?,
    };
    for field in wanted {
        check.fields.insert(field);
        match try_request(check, client, target) {
            Ok(better) => trial = better,
            Err(refusal) if refusal.is_about_the_request() => {
                check.fields.remove(&field);
                check.left_out.insert(field);
            }
            Err(refusal) => return Err(refusal),
        }
    }
    Ok(trial)
}

fn try_request(check: &Check, client: &Client, target: &Target) -> Result<Trial, Refusal> {
    let salt = cache::salt(cache::one_by_one(&check.fields), "check");
    let prompt = Prompt::Text("Count from one to ten.".to_owned());
    let ask =
        Ask { forced: true, salt, is_reusable: true, ..Ask::new(prompt) }.limited_to(TRIAL_TOKENS);
    let start = clock::now();
    let reply = complete(client, target, template(check, target, |_| true).body(&ask))?;
    let took_ms = (clock::now() - start) as f64 / MILLISECOND as f64;
    Ok(Trial { input_tokens: reply.input_tokens, output_tokens: reply.output_tokens, took_ms })
}
