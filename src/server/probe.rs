//! Greedy replies to a few prompts, asked for outside any measurement.

use super::brief::{self, Refusal};
use super::session::Session;
use crate::model::cell::fingerprint;
use crate::model::field::Field;
use crate::model::outputs::{MOST_TOKENS, Probe, Reference, Said, Token};
use crate::model::record::is_limit_reason;
use crate::plan::target::Target;
use crate::protocol::ask::{Ask, Content, Part, Prompt};
use crate::protocol::reply::Reply;
use crate::protocol::template::Template;
use crate::secret::Secrets;
use crate::transport::Client;
use crate::workload::Workload;
use anyhow::{Result, anyhow};
use itertools::Itertools;
use serde_json::Value;

/// Enough for a set-up that changes the output to show it many times over.
const PROMPTS: u64 = 24;
/// The likeliest tokens that are asked for at each place. Servers allow up to 20.
const ALTERNATIVES: u32 = 10;
/// How much of a prompt is saved, to show where replies part.
const PROMPT_CHARACTERS: usize = 60;

/// The user's own fields that would keep a reply from being the model's likeliest.
const NOT_GREEDY: [&str; 3] = ["temperature", "ignore_eos", "min_tokens"];

#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Replies,
    RepliesAndReferences,
}

struct Prober<'a> {
    target: &'a Target,
    secrets: &'a Secrets,
    template: Template,
    asks: Vec<Ask>,
    tokens: u32,
}

/// Sends the workload's first prompts, so many at once.
pub fn run(
    session: &Session,
    secrets: &Secrets,
    workload: &Workload,
    streams: usize,
    wanted: Wanted,
) -> Result<Vec<Probe>> {
    let prober = Prober::new(session.target, secrets, workload)?;
    let mut probes: Vec<Probe> = prober.asks.iter().map(|ask| prober.blank(ask)).collect();
    if !prober.template.has(Field::Temperature) {
        for probe in &mut probes {
            probe.error = Some("the server takes no temperature, so no reply is greedy".to_owned());
        }
        return Ok(probes);
    }
    let replies = prober.each(session, streams, Prober::reply)?;
    for (probe, reply) in probes.iter_mut().zip(replies) {
        probe.error = reply.as_ref().err().cloned();
        probe.reply = reply.ok();
    }
    if wanted == Wanted::RepliesAndReferences {
        let references = prober.each(session, streams, Prober::reference)?;
        for (probe, reference) in probes.iter_mut().zip(references) {
            probe.error = probe.error.take().or(reference.as_ref().err().cloned());
            probe.reference = reference.ok();
        }
    }
    Ok(probes)
}

impl<'a> Prober<'a> {
    fn new(target: &'a Target, secrets: &'a Secrets, workload: &Workload) -> Result<Self> {
        let mut template = Template::clone(&workload.template);
        template.generation.temperature = 0.0;
        template.extra.retain(|name, _| !NOT_GREEDY.contains(&name.as_str()));
        let work = &workload.cell.work;
        let longest_prompt = work.depth + work.input_tokens().map_or(0, |length| length.most());
        let room = template.context.unwrap_or(u64::MAX).saturating_sub(longest_prompt.into());
        let asks = workload.untagged_asks(PROMPTS)?.into_iter().map(greedy);
        let asks = asks.unique_by(|ask| key(&template, ask)).collect();
        Ok(Self {
            target,
            secrets,
            asks,
            tokens: room.clamp(1, MOST_TOKENS.into()) as u32,
            template,
        })
    }

    fn blank(&self, ask: &Ask) -> Probe {
        let text = self.secrets.scrub(last_text(&ask.prompt));
        let skipped = text.chars().count().saturating_sub(PROMPT_CHARACTERS);
        Probe {
            prompt: key(&self.template, ask),
            prompt_end: text.chars().skip(skipped).collect(),
            ..Probe::default()
        }
    }

    /// What `send` gives for each ask, in order. Each stream is a thread that takes its share in turn.
    fn each<T: Send>(
        &self,
        session: &Session,
        streams: usize,
        send: fn(&Self, &Client, &Ask) -> T,
    ) -> Result<Vec<T>> {
        let Client { endpoint, interrupt, .. } = &session.client;
        let share = self.asks.len().div_ceil(streams).max(1);
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for asks in self.asks.chunks(share) {
                threads.push(scope.spawn(move || -> Result<Vec<T>> {
                    let client = Client::new(endpoint.clone(), interrupt.clone())?;
                    Ok(asks.iter().map(|ask| send(self, &client, ask)).collect())
                }));
            }
            let mut all = Vec::new();
            for thread in threads {
                all.extend(thread.join().map_err(|_| anyhow!("a thread panicked"))??);
            }
            Ok(all)
        })
    }

    fn send(&self, client: &Client, template: &Template, ask: &Ask) -> Result<Reply, String> {
        match brief::send(client, self.target, template, ask.clone(), self.tokens) {
            Ok(answer) => Ok(answer.reply),
            Err(Refusal { failure, .. }) => Err(self.secrets.scrub(&failure.to_string())),
        }
    }

    fn reply(&self, client: &Client, ask: &Ask) -> Result<Said, String> {
        let reply = self.send(client, &self.template, ask)?;
        Ok(Said {
            text: self.secrets.scrub(&reply.text().bare()),
            reached_its_limit: reply.finish_reason.as_deref().is_some_and(is_limit_reason),
            input_tokens: reply.input_tokens,
        })
    }

    /// It is not streamed, since llama.cpp streams no log-probabilities where there are tools.
    fn reference(&self, client: &Client, ask: &Ask) -> Result<Reference, String> {
        let api = self.template.api;
        let Some(logprobs) = &api.logprobs else {
            return Err(format!("--api {} gives no log-probabilities, and chat does", api.name));
        };
        let mut template = Template { stream: false, ..self.template.clone() };
        if let Value::Object(members) = (logprobs.ask)(ALTERNATIVES) {
            template.extra.extend(members);
        }
        let reply = self.send(client, &template, ask)?;
        let text = reply.text().bare();
        if self.secrets.scrub(&text) != text {
            return Err("the reply has a secret in it".to_owned());
        }
        let document = serde_json::from_slice(&reply.body).unwrap_or_default();
        let mut tokens = (logprobs.read)(&document);
        for choice in &mut tokens {
            let others = choice.likeliest.iter_mut().map(|(token, _)| token);
            others.chain([&mut choice.token]).for_each(|token| self.scrub(token));
        }
        Ok(Reference { text, tokens })
    }

    fn scrub(&self, token: &mut Token) {
        let text = String::from_utf8_lossy(token.bytes());
        let scrubbed = self.secrets.scrub(&text);
        if scrubbed != text {
            *token = Token::Text(scrubbed);
        }
    }
}

/// With nothing that forces its length, or lets chance choose its tokens.
fn greedy(mut ask: Ask) -> Ask {
    ask.forced = false;
    ask.options.ignore_eos = None;
    ask.options.least = None;
    ask.options.rest.shift_remove("temperature");
    ask
}

fn key(template: &Template, ask: &Ask) -> String {
    fingerprint(&((template.api.prompt)(template, ask), template.generation.thinking))
}

fn last_text(prompt: &Prompt) -> &str {
    let last = match prompt {
        Prompt::Text(text) => return text,
        Prompt::Ids(_) | Prompt::Batch(_) => None,
        Prompt::Messages(messages) => messages.last(),
    };
    match last.map(|message| &message.content) {
        Some(Content::Text(text)) => text,
        Some(Content::Parts(parts)) => match parts.last() {
            Some(Part::Text { text, .. }) => text,
            _ => "",
        },
        _ => "",
    }
}
