//! The workload's own first prompts, whose greedy replies are saved for `compare`.

use crate::model::cell::fingerprint;
use crate::model::field::Field;
use crate::model::outputs::{MOST_TOKENS, Said, SavedPrompt};
use crate::model::record::Record;
use crate::model::text::HIDDEN_TEXT;
use crate::protocol::ask::{Ask, Content, Part, Prompt};
use crate::protocol::template::Template;
use crate::server::greedy::{self, Greedy};
use crate::transport::Client;
use crate::workload::Workload;
use crate::workload::probing::Question;
use anyhow::{Result, anyhow};
use itertools::Itertools;

/// How much of a prompt is saved, to show where replies diverge.
const PROMPT_CHARACTERS: usize = 60;

pub struct Prompts<'a> {
    greedy: Greedy<'a>,
    asks: Vec<Ask>,
    limit: u32,
    /// One for each ask.
    pub saved: Vec<SavedPrompt>,
}

impl<'a> Prompts<'a> {
    /// Up to `count` different ones.
    pub fn new(greedy: Greedy<'a>, workload: &Workload, count: u32) -> Result<Self> {
        let template = &greedy.template;
        let work = &workload.classes[0].generator.cell.work;
        let longest_prompt = work.depth + work.first_tokens().map_or(0, |length| length.most());
        let room =
            template.common.context.unwrap_or(u64::MAX).saturating_sub(longest_prompt.into());
        let asks = workload.untagged_asks(count.into())?.into_iter().map(greedy::ask);
        let mut asks = asks.unique_by(|ask| key(template, ask)).collect_vec();
        let mut saved =
            asks.iter().map(|ask| without_reply(&greedy, ask, workload.is_private())).collect_vec();
        if !template.common.has(Field::Temperature) {
            asks.clear();
            for prompt in &mut saved {
                prompt.error = Some(
                    "the server does not accept a temperature, so no reply is greedy".to_owned(),
                );
            }
        }
        Ok(Self { limit: room.clamp(1, MOST_TOKENS.into()) as u32, greedy, asks, saved })
    }

    pub fn questions(&self, salt: &str) -> Vec<Question> {
        let question =
            |ask: &Ask| Question::new(&self.greedy.template, ask.clone(), self.limit, salt);
        self.asks.iter().map(question).collect()
    }

    /// `records` are those of the questions. A prompt that there was no time for is left out.
    pub fn add_replies(&mut self, records: Vec<Option<Record>>) {
        let mut was_sent = records.iter().map(Option::is_some).collect_vec().into_iter();
        for (saved, record) in self.saved.iter_mut().zip(records) {
            let Some(record) = record else { continue };
            let secrets = self.greedy.secrets;
            saved.error = record.error.as_ref().map(|failure| secrets.scrub(&failure.to_string()));
            saved.reply =
                record.output.as_ref().filter(|_| record.error.is_none()).map(|text| Said {
                    text: secrets.scrub(&text.bare()),
                    reached_its_limit: record.reached_its_limit(),
                    input_tokens: record.input_tokens.filter(|_| !record.tokens_estimated),
                });
        }
        let mut for_asks = was_sent.clone();
        self.asks.retain(|_| for_asks.next().unwrap_or(true));
        self.saved.retain(|_| was_sent.next().unwrap_or(true));
    }

    /// Asks for each reply again, with log-probabilities. Each stream is a thread that takes its share in turn.
    pub fn add_references(&mut self, client: &Client, streams: usize) -> Result<()> {
        let Client { endpoint, interrupt, .. } = client;
        let Self { greedy, asks, limit, saved } = self;
        let (greedy, limit) = (&*greedy, *limit);
        let share = asks.len().div_ceil(streams).max(1);
        std::thread::scope(|scope| {
            let mut threads = Vec::new();
            for (asks, saved) in asks.chunks(share).zip(saved.chunks_mut(share)) {
                threads.push(scope.spawn(move || -> Result<()> {
                    let client = Client::new(endpoint.clone(), interrupt.clone())?;
                    for (ask, saved) in asks.iter().zip(saved) {
                        match greedy.send_for_logprobs(&client, ask, limit) {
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

fn without_reply(greedy: &Greedy, ask: &Ask, is_private: bool) -> SavedPrompt {
    let text = greedy.secrets.scrub(if is_private { HIDDEN_TEXT } else { last_text(&ask.prompt) });
    let skipped = text.chars().count().saturating_sub(PROMPT_CHARACTERS);
    SavedPrompt {
        prompt: key(&greedy.template, ask),
        prompt_end: text.chars().skip(skipped).collect(),
        ..SavedPrompt::default()
    }
}

fn key(template: &Template, ask: &Ask) -> String {
    fingerprint(&(
        (template.api.prompt)(&template.common, ask),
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
