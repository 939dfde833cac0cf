//! What to send: request *i* as a function of the seed, the salt and *i*.

pub mod cache;
pub mod calibration;
pub mod fit;
pub mod job;
pub mod prose;
mod synthetic;

use crate::input::Inputs;
use crate::input::dataset::Dataset;
use crate::input::row::{Followup, Row, user};
use crate::input::trace::{Content, Trace};
use crate::model::cell::{Cell, fingerprint};
use crate::model::length::Length;
use crate::model::record::{Asked, Phase};
use crate::model::shard::Shard;
use crate::model::time::Nanos;
use crate::model::work::Cache;
use crate::model::workload::{CacheControl, LengthMethod, WorkloadFacts};
use crate::protocol::body::{Ask, Prompt, Template};
use crate::random::Random;
use anyhow::{Context, Result};
use fit::Bounds;
use job::{Item, Job};
use prose::Prose;
use std::sync::Arc;
use synthetic::Writer;

pub struct Workload<'a> {
    /// With the number of requests that its file allows.
    pub cell: Cell,
    pub facts: WorkloadFacts,
    /// When a trace's requests are due.
    pub times: Option<Arc<[Nanos]>>,
    pub template: Arc<Template>,
    inputs: &'a Inputs,
    prose: Option<Arc<Prose>>,
    bounds: Bounds,
}

type Items<'a> = Box<dyn Iterator<Item = Result<Item>> + 'a>;

impl<'a> Workload<'a> {
    pub fn new(
        cell: &Cell,
        inputs: &'a Inputs,
        template: Template,
        prose: Option<(Arc<Prose>, LengthMethod)>,
        context: Option<u64>,
        run_salt: &str,
    ) -> Result<Self> {
        let (work, (prose, lengths_by)) = (&cell.work, prose.unzip());
        let bounds = Bounds::new(prose.as_deref(), context);
        let (times, unsendable_rows) =
            inputs.trace.as_ref().map(|trace| bounds.timetable(trace, cell)).transpose()?.unzip();
        let rows = inputs.dataset.as_ref().map_or(0, Dataset::len);
        let shares_prefixes = work.cache != Cache::Cold
            || work.shared_prefix().is_some()
            || inputs.trace.as_ref().is_some_and(|trace| trace.block_size.is_some());
        let converses = work.turns.is_some_and(|turns| turns > 1)
            || inputs.dataset.as_ref().is_some_and(|dataset| dataset.has_followups);
        let content = inputs.fingerprints();
        let facts = WorkloadFacts {
            fingerprint: fingerprint(&(
                content,
                work.seed,
                work.input_tokens(),
                work.is_in_order(),
                work.turns,
                work.shared_prefix(),
                work.prefix_groups(),
            )),
            salt: fingerprint(&(run_salt, cell)),
            lengths_by,
            template_tokens: prose.as_ref().map(|prose| prose.overhead),
            cache_control: if work.cache == Cache::Warm {
                CacheControl::None
            } else {
                cache::choose(&template.fields, shares_prefixes || converses)
            },
            shares_prefixes,
            synthetic: prose.is_some(),
            unsendable_rows: unsendable_rows.unwrap_or_default(),
        };
        let mut cell = cell.clone();
        let once_through =
            (cell.work.is_in_order() && cell.load.duration.is_none()).then_some(rows as u64);
        cell.load.requests =
            times.as_ref().map(|times| times.len() as u64).or(cell.load.requests).or(once_through);
        let times = times.filter(|_| cell.load.speed().is_some()).map(Arc::from);
        Ok(Self { cell, facts, times, template: Arc::new(template), inputs, prose, bounds })
    }

    pub fn id(&self, phase: Phase, index: u64) -> String {
        format!("{}-{}{index}", self.facts.salt, if phase == Phase::Warmup { "w" } else { "" })
    }

    /// A shard's part of a phase's first `count` requests, in order.
    pub fn jobs(
        &self,
        phase: Phase,
        count: Option<u64>,
        shard: Shard,
    ) -> Result<impl Iterator<Item = Result<Job>>> {
        let load = &self.cell.load;
        let own = (0..count.unwrap_or(u64::MAX)).filter(move |&index| shard.owns(load, index));
        Ok(self.items(phase, own)?.map(|item| Ok(item?.into_job(&self.template))))
    }

    /// Requests for one token each, which put into the cache what is meant to be there.
    pub fn primers(&self) -> Result<impl Iterator<Item = Result<bytes::Bytes>>> {
        let work = &self.cell.work;
        let (count, items): (u64, Items) = match (work.cache, work.input_tokens()) {
            (Cache::Warm, _) => (self.pool(), self.items(Phase::Measure, 0..)?),
            (_, Some(length)) if work.shared_prefix().is_some() => {
                // Their own stream of prompts, so that only the prefix is there afterwards.
                let primer =
                    move |group| self.synthetic(Phase::Measure, group, Some(length.most()));
                (work.prefix_groups().unwrap_or(1).into(), Box::new((0..).map(primer)))
            }
            _ => (0, Box::new(std::iter::empty())),
        };
        Ok(items.take(count as usize).map(|item| Ok(self.template.body(&item?.ask.limited_to(1)))))
    }

    /// With a warm cache, requests cycle through this many prompts.
    fn pool(&self) -> u64 {
        let load = &self.cell.load;
        let rows = self.inputs.dataset.as_ref().map(|dataset| dataset.len() as u64);
        let wanted = u64::from(load.concurrency().unwrap_or(0)).max(8);
        rows.unwrap_or(wanted).min(load.requests.unwrap_or(wanted.max(100)))
    }

    /// The requests at these indices, which must rise. The others are never built.
    pub fn items<'s>(
        &'s self,
        phase: Phase,
        indices: impl Iterator<Item = u64> + 's,
    ) -> Result<Items<'s>> {
        let work = &self.cell.work;
        if let Some(trace) = &self.inputs.trace {
            return self.trace_items(trace, phase, indices);
        }
        let Some(dataset) = &self.inputs.dataset else {
            return Ok(Box::new(indices.map(move |index| self.synthetic(phase, index, None))));
        };
        let item = move |((place, pass), index): ((u32, u64), u64)| {
            Ok(self.of_row(dataset.row(place as usize)?, phase, index, pass))
        };
        // Every pass over the rows has a scope of its own in the cache.
        let of_pass = |order: Vec<u32>, pass| order.into_iter().map(move |place| (place, pass));
        if work.cache == Cache::Warm {
            let pool = self.order(dataset, Phase::Measure, 0)[..self.pool() as usize].to_vec();
            let places = (0..).flat_map(move |pass| of_pass(pool.clone(), pass));
            return Ok(Box::new(pick(places, indices).map(item)));
        }
        let places = (0..).flat_map(move |pass| of_pass(self.order(dataset, phase, pass), pass));
        Ok(Box::new(pick(places, indices).map(item)))
    }

    /// The places of a data set's rows, in the order of one pass over them.
    fn order(&self, dataset: &Dataset, phase: Phase, pass: u64) -> Vec<u32> {
        let mut order: Vec<u32> = (0..dataset.len() as u32).collect();
        if !self.cell.work.is_in_order() {
            self.random("order", phase, pass).shuffle(&mut order);
        }
        order
    }

    fn trace_items<'s>(
        &'s self,
        trace: &'s Trace,
        phase: Phase,
        indices: impl Iterator<Item = u64> + 's,
    ) -> Result<Items<'s>> {
        let sendable = |entry: &Result<crate::input::trace::Entry>| {
            entry.as_ref().map_or(true, |entry| self.bounds.against(&entry.content).is_none())
        };
        Ok(Box::new(pick(trace.entries(&self.cell.work)?.filter(sendable), indices).map(
            move |(entry, index)| {
                let entry = entry?;
                let (input, output, blocks) = match entry.content {
                    Content::Request(row) => return Ok(self.of_row(*row, phase, index, 0)),
                    Content::Lengths { input, output, blocks } => {
                        (input as u32, output as u32, blocks)
                    }
                };
                let size = trace.block_size.unwrap_or_default();
                let prompt = self.writer()?.of_blocks(input, &blocks, size, index);
                let asked = Asked {
                    input_tokens: Some(input),
                    output_tokens: Some(output),
                    row: Some(format!("line {}", entry.line)),
                    ..Asked::default()
                };
                Ok(self.item(Ask::new(prompt), asked, phase, index, &self.facts.salt))
            },
        )))
    }

    fn random(&self, purpose: &str, phase: Phase, index: u64) -> Random {
        Random::new(self.cell.work.seed, &format!("{purpose} {}", phase as u8), index)
    }

    fn draw(
        &self,
        length: Option<&Length>,
        purpose: &str,
        phase: Phase,
        index: u64,
    ) -> Option<u32> {
        Some(self.random(purpose, phase, index).length(length?))
    }

    fn writer(&self) -> Result<Writer<'_>> {
        let prose = self.prose.as_deref().context("no text was measured to make prompts from")?;
        Ok(Writer {
            prose,
            work: &self.cell.work,
            salt: if self.facts.cache_control == CacheControl::Tag { &self.facts.salt } else { "" },
        })
    }

    /// `primer` gives a length in place of the drawn one.
    fn synthetic(&self, phase: Phase, index: u64, primer: Option<u32>) -> Result<Item> {
        let (work, writer) = (&self.cell.work, self.writer()?);
        let (source, number) = if work.cache == Cache::Warm {
            (Phase::Measure, index % self.pool())
        } else {
            (phase, index)
        };
        let input_tokens =
            primer.or(self.draw(work.input_tokens(), "input", source, number)).unwrap_or(1);
        let purpose =
            if primer.is_some() { "primer".to_owned() } else { format!("{}", source as u8) };
        let asked = Asked {
            input_tokens: Some(input_tokens),
            output_tokens: self.draw(work.output_tokens.as_ref(), "output", phase, index),
            ..Asked::default()
        };
        let mut item = self.item(
            Ask::new(writer.prompt(input_tokens, &purpose, number)),
            asked,
            phase,
            index,
            &self.facts.salt,
        );
        if let (Some(turns @ 2..), Prompt::Text(first)) = (work.turns, &mut item.ask.prompt) {
            item.ask.prompt = Prompt::Messages(vec![user(std::mem::take(first).into())]);
            let later =
                |turn| writer.prompt(input_tokens, &format!("{purpose} turn {turn}"), number);
            item.followups =
                (2..=turns).map(|turn| Followup::asking(serde_json::json!(later(turn)))).collect();
        }
        Ok(item)
    }

    fn of_row(&self, row: Row, phase: Phase, index: u64, pass: u64) -> Item {
        let work = &self.cell.work;
        let mut ask = Ask { fields: row.fields, ..Ask::new(row.prompt) };
        let given = self.draw(work.output_tokens.as_ref(), "output", phase, index);
        // A row keeps its own limit, unless a length is being forced.
        let limit = |own: Option<u32>| if work.ignore_eos { given.or(own) } else { own.or(given) };
        let output_tokens = limit(ask.limit());
        let mut followups = row.followups;
        for fields in followups.iter_mut().filter_map(|followup| followup.fields.as_mut()) {
            let mut turn = job::ask_with(std::mem::take(fields));
            if let Some(tokens) = limit(turn.limit()) {
                turn = turn.limited_to(tokens);
            }
            *fields = turn.fields;
        }
        let asked =
            Asked { output_tokens, row: Some(row.id), category: row.category, ..Asked::default() };
        let scope = format!("{}-{}p{pass}", self.facts.salt, phase as u8);
        if self.facts.cache_control == CacheControl::Tag {
            cache::tag(
                &mut ask.prompt,
                &if self.facts.shares_prefixes { scope.clone() } else { self.id(phase, index) },
            );
        }
        Item { followups: followups.into(), ..self.item(ask, asked, phase, index, &scope) }
    }

    /// Adds what every request has. `shared_scope` is its scope in the cache if prefixes are shared.
    fn item(
        &self,
        mut ask: Ask,
        mut asked: Asked,
        phase: Phase,
        index: u64,
        shared_scope: &str,
    ) -> Item {
        let (work, id) = (&self.cell.work, self.id(phase, index));
        asked.output_tokens = asked
            .output_tokens
            .map(|tokens| crate::schedule::stagger(&self.cell.load, phase, index, tokens));
        ask.forced = work.ignore_eos && asked.output_tokens.is_some();
        asked.forced = ask.forced || ask.fields.get("ignore_eos").is_some_and(|flag| flag == true);
        ask.salt = cache::salt(
            self.facts.cache_control,
            if self.facts.shares_prefixes { shared_scope } else { &id },
        );
        // llama.cpp's seed has 32 bits, and the highest means none.
        ask.seed = work.request_seeds.then(|| self.random("seed", phase, index).below(1 << 31));
        let ask = if let Some(tokens) = asked.output_tokens { ask.limited_to(tokens) } else { ask };
        Item { id, asked, ask, followups: Default::default(), forces_limits: work.ignore_eos }
    }
}

/// The items at these rising places, each with its place.
fn pick<T>(
    mut all: impl Iterator<Item = T>,
    places: impl Iterator<Item = u64>,
) -> impl Iterator<Item = (T, u64)> {
    let mut passed = 0;
    places.map_while(move |place| {
        let skipped = place - std::mem::replace(&mut passed, place + 1);
        Some((all.nth(skipped as usize)?, place))
    })
}
