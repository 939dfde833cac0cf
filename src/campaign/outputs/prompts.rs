//! The workload's own first prompts, whose greedy replies are saved for `compare`.

use crate::model::cell::fingerprint;
use crate::model::field::Field;
use crate::model::outputs::{GreedyReply, MAX_TOKENS, SavedPrompt};
use crate::model::record::Record;
use crate::model::text::HIDDEN_TEXT;
use crate::protocol::spec::{Content, Part, Prompt, RequestSpec};
use crate::protocol::template::Template;
use crate::server::greedy::{self, Greedy};
use crate::transport::Client;
use crate::workload::Workload;
use crate::workload::probing::Question;
use anyhow::{Result, anyhow};
use itertools::Itertools;

/// This many characters from the end of a prompt are saved, to show where replies diverge.
const PROMPT_CHARACTERS: usize = 60;

pub struct Prompts<'a> {
    greedy: Greedy<'a>,
    specs: Vec<RequestSpec>,
    limit: u32,
    /// One entry for each prompt.
    pub saved: Vec<SavedPrompt>,
}

impl<'a> Prompts<'a> {
    /// Takes up to `count` distinct prompts from the start of the workload.
    pub fn new(greedy: Greedy<'a>, workload: &Workload, count: u32) -> Result<Self> {
        let template = &greedy.template;
        let work = &workload.classes[0].generator.cell.work;
        let longest_prompt = work.depth + work.first_tokens().map_or(0, |length| length.most());
        let available_tokens =
            template.common.context.unwrap_or(u64::MAX).saturating_sub(longest_prompt.into());
        let specs = workload.untagged_specs(count.into())?.into_iter().map(greedy::spec);
        let mut specs = specs.unique_by(|spec| key(template, spec)).collect_vec();
        let mut saved = specs
            .iter()
            .map(|spec| without_reply(&greedy, spec, workload.is_private()))
            .collect_vec();
        if !template.common.has(Field::Temperature) {
            specs.clear();
            for prompt in &mut saved {
                prompt.error = Some(
                    "the server does not accept a temperature, so no reply is greedy".to_owned(),
                );
            }
        }
        Ok(Self {
            limit: available_tokens.clamp(1, MAX_TOKENS.into()) as u32,
            greedy,
            specs,
            saved,
        })
    }

    pub fn questions(&self, salt: &str) -> Vec<Question> {
        let question = |spec: &RequestSpec| {
            Question::new(&self.greedy.template, spec.clone(), self.limit, salt)
        };
        self.specs.iter().map(question).collect()
    }

    /// `records` has one entry for each question. A prompt is dropped if time ran out for it.
    pub fn add_replies(&mut self, records: Vec<Option<Record>>) {
        let mut was_sent = records.iter().map(Option::is_some).collect_vec().into_iter();
        for (saved, record) in self.saved.iter_mut().zip(records) {
            let Some(record) = record else { continue };
            let secrets = self.greedy.secrets;
            saved.error = record.error.as_ref().map(|failure| secrets.scrub(&failure.to_string()));
            saved.reply =
                record.output.as_ref().filter(|_| record.error.is_none()).map(|text| GreedyReply {
                    text: secrets.scrub(&text.bare()),
                    reached_its_limit: record.reached_its_limit(),
                    input_tokens: record.input_tokens.filter(|_| !record.tokens_estimated),
                });
        }
        let mut for_specs = was_sent.clone();
        self.specs.retain(|_| for_specs.next().unwrap_or(true));
        self.saved.retain(|_| was_sent.next().unwrap_or(true));
    }

    /// Requests each reply again, with log-probabilities. The prompts are split among `streams` threads, and
    /// each thread sends one request at a time.
    pub fn add_references(&mut self, client: &Client, streams: usize) -> Result<()> {
        let Client { endpoint, interrupt, .. } = client;
        let Self { greedy, specs, limit, saved } = self;
        let (greedy, limit) = (&*greedy, *limit);
        let prompts_per_thread = specs.len().div_ceil(streams).max(1);
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for (specs, saved) in
                specs.chunks(prompts_per_thread).zip(saved.chunks_mut(prompts_per_thread))
            {
                threads.push(scope.spawn(move || -> Result<()> {
                    let client = Client::new(endpoint.clone(), interrupt.clone())?;
                    for (spec, saved) in specs.iter().zip(saved) {
                        match greedy.send_for_logprobs(&client, spec, limit) {
                            Ok((_, reference)) => saved.reference = Some(reference),
                            Err(error) => _ = saved.error.get_or_insert(error),
                        }
                    }
                    Ok(())
                }));
            }
            threads
                .into_iter()
                .try_for_each(|thread| thread.join().map_err(|_| anyhow!("a thread panicked"))?)
        })
    }
}

fn without_reply(greedy: &Greedy, spec: &RequestSpec, is_private: bool) -> SavedPrompt {
    let text = greedy.secrets.scrub(if is_private { HIDDEN_TEXT } else { last_text(&spec.prompt) });
    let skipped = text.chars().count().saturating_sub(PROMPT_CHARACTERS);
    SavedPrompt {
        prompt: key(&greedy.template, spec),
        prompt_end: text.chars().skip(skipped).collect(),
        ..SavedPrompt::default()
    }
}

fn key(template: &Template, spec: &RequestSpec) -> String {
    fingerprint(&(
        (template.api.prompt)(&template.common, spec),
        template.common.generation.thinking,
    ))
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
