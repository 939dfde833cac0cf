//! What to send: script *i* as a function of the seed, the salt and *i*. Each of `synthetic`, `rows`
//! and `replay` is a source of scripts, and `sessions` of agents. A mix has a workload for each class.

mod batches;
pub mod cache;
pub mod calibration;
mod context;
pub mod fit;
pub mod hang_ups;
mod mix;
pub mod painter;
pub mod probes;
pub mod prose;
mod replay;
mod rows;
pub mod script;
pub mod sessions;
mod synthetic;
mod writer;

use crate::input::Inputs;
use crate::model::cell::{Cell, fingerprint};
use crate::model::record::{Asked, Phase};
use crate::model::shard::Shard;
use crate::model::time::Nanos;
use crate::model::work::Cache;
use crate::model::workload::{CacheControl, LengthMethod, WorkloadFacts};
use crate::protocol::ask::{Ask, Prompt};
use crate::protocol::template::Template;
use crate::random::Random;
use crate::schedule::Stagger;
use anyhow::{Context, Result};
use fit::Bounds;
use prose::Prose;
use script::{Script, Task};
use sessions::Source;
use std::collections::VecDeque;
use std::sync::Arc;
use writer::Writer;

/// With a warm cache, synthetic requests cycle through a prompt for each stream, or at least this many.
const SMALLEST_POOL: u64 = 8;
/// No more rows than this, or than there are streams, are warmed for a cell of no given length.
const ROWS_TO_WARM: u64 = 100;
/// llama.cpp's seed has 32 bits, and the highest means none.
const SEEDS: u64 = 1 << 31;

pub struct Workload<'a> {
    /// With the number of requests that its file allows.
    pub cell: Cell,
    pub facts: WorkloadFacts,
    /// When a trace's requests are due.
    pub times: Option<Arc<[Nanos]>>,
    pub template: Arc<Template>,
    pub stagger: Stagger,
    inputs: &'a Inputs,
    prose: Option<Arc<Prose>>,
    bounds: Bounds,
    /// What `--depth` puts before each row of a data set.
    context: Option<String>,
    sessions: Option<Source<'a>>,
    /// Those of a mix.
    classes: Vec<Workload<'a>>,
    /// Its name, if it is itself a class of one.
    class: Option<String>,
    /// Set while it is the load of an output check.
    probing: Option<probes::Probing>,
}

/// A script's place in its cell.
#[derive(Clone, Copy)]
struct Position {
    phase: Phase,
    index: u64,
}

type Scripts<'a> = Box<dyn Iterator<Item = Result<Script>> + 'a>;
type Tasks<'a> = Box<dyn Iterator<Item = Result<Task>> + 'a>;

impl<'a> Workload<'a> {
    /// `prose` is there if prompts are to be made to a length.
    pub fn new(
        cell: &Cell,
        inputs: &'a Inputs,
        template: Template,
        prose: Option<(Arc<Prose>, LengthMethod)>,
        run_salt: &str,
    ) -> Result<Self> {
        let (prose, lengths_by) = prose.unzip();
        let bounds = Bounds::new(prose.as_deref(), template.context);
        let mut facts = WorkloadFacts {
            lengths_by,
            template_tokens: prose.as_ref().map(|prose| prose.overhead),
            synthetic: prose.is_some() && inputs.dataset.is_none(),
            ..facts(cell, inputs, &template, run_salt)
        };
        let mut cell = cell.clone();
        let mut times = None;
        if let Some(trace) = &inputs.trace {
            let (due, unsendable_rows) = bounds.timetable(trace, &cell)?;
            facts.unsendable_rows = unsendable_rows;
            cell.load.requests = Some(due.len() as u64);
            times = cell.load.speed().is_some().then(|| due.into());
        }
        let stagger = Stagger::new(&cell);
        Self {
            stagger,
            cell,
            facts,
            times,
            template: Arc::new(template),
            inputs,
            prose,
            bounds,
            context: None,
            sessions: None,
            classes: Vec::new(),
            class: None,
            probing: None,
        }
        .with_length()
        .with_sessions()
        .with_context()
    }

    /// Rows that are sent in order are by default sent once.
    fn with_length(mut self) -> Self {
        if self.cell.work.is_in_order() && !self.cell.load.has_length() {
            self.cell.load.requests = self.requests_in_a_pass();
            self.stagger = Stagger::new(&self.cell);
        }
        self
    }

    /// Over the data set. A last batch is filled up from its start.
    fn requests_in_a_pass(&self) -> Option<u64> {
        let dataset = self.inputs.dataset.as_ref()?;
        Some(dataset.len().div_ceil(batches::rows_per_request(self, dataset)) as u64)
    }

    fn with_context(mut self) -> Result<Self> {
        let depth = self.cell.work.depth;
        if depth > 0
            && self.inputs.dataset.is_some()
            && let Prompt::Text(text) = self.writer()?.context(depth)
        {
            self.context = Some(text);
        }
        Ok(self)
    }

    /// The workload's first prompts, with nothing in them that differs from run to run.
    pub fn untagged_asks(&self, count: u64) -> Result<Vec<Ask>> {
        let mut cell = self.cell.clone();
        cell.work.cache = Cache::Cold;
        let untagged = Self {
            facts: WorkloadFacts {
                cache_control: CacheControl::None,
                salt: String::new(),
                ..self.facts.clone()
            },
            cell,
            times: None,
            template: self.template.clone(),
            prose: self.prose.clone(),
            context: None,
            sessions: None,
            classes: Vec::new(),
            class: None,
            probing: None,
            ..*self
        }
        .with_context()?;
        untagged.scripts(Phase::Measure, 0..count)?.map(|script| Ok(script?.ask)).collect()
    }

    pub fn id(&self, phase: Phase, index: u64) -> String {
        let mark = if phase == Phase::Warmup { "w" } else { "" };
        format!("{}-{mark}{index}", self.facts.salt)
    }

    /// A shard's part of a phase's first `count` jobs, in order.
    pub fn tasks(&self, phase: Phase, count: Option<u64>, shard: Shard) -> Result<Tasks<'_>> {
        let load = &self.cell.load;
        let own = move || (0..count.unwrap_or(u64::MAX)).filter(move |&it| shard.owns(load, it));
        if let Some(probing) = self.probing.as_ref().filter(|_| phase == Phase::Measure) {
            Ok(self.probing_tasks(probing))
        } else if self.classes.is_empty() {
            self.tasks_at(phase, own())
        } else {
            self.mixed_tasks(phase, own)
        }
    }

    fn tasks_at<'s>(
        &'s self,
        phase: Phase,
        indices: impl Iterator<Item = u64> + 's,
    ) -> Result<Tasks<'s>> {
        if let Some(sessions) = &self.sessions {
            let agents = sessions.agents(self, phase, indices);
            return Ok(Box::new(agents.map(|agent| agent.map(Task::Session))));
        }
        let task = |script: Script| Task::Request(Box::new(script.into_job(&self.template)));
        Ok(Box::new(self.scripts(phase, indices)?.map(move |script| script.map(task))))
    }

    /// The scripts at these indices, which must rise. The others are never built.
    pub fn scripts<'s>(
        &'s self,
        phase: Phase,
        indices: impl Iterator<Item = u64> + 's,
    ) -> Result<Scripts<'s>> {
        if let Some(trace) = &self.inputs.trace {
            return replay::scripts(self, trace, phase, indices);
        }
        let makes_tokens = self.cell.work.makes_tokens();
        let made_up = if makes_tokens { synthetic::script } else { batches::made_up };
        Ok(match &self.inputs.dataset {
            Some(dataset) if makes_tokens => rows::scripts(self, dataset, phase, indices),
            Some(dataset) => batches::of_rows(self, dataset, phase, indices),
            None => Box::new(indices.map(move |index| made_up(self, Position { phase, index }))),
        })
    }

    /// Itself, or the classes of a mix.
    pub fn parts(&self) -> &[Self] {
        if self.classes.is_empty() { std::slice::from_ref(self) } else { &self.classes }
    }

    /// Requests that put into the cache what is meant to be there.
    pub fn primers(&self) -> Result<Box<dyn Iterator<Item = Result<Ask>> + '_>> {
        if let Some(sessions) = &self.sessions {
            return Ok(Box::new(sessions.primers(self)));
        }
        let work = &self.cell.work;
        let scripts: Scripts = if work.cache == Cache::Warm {
            self.scripts(Phase::Measure, 0..self.pool())?
        } else if let Some(text) = &self.context {
            Box::new(std::iter::once(Ok(context::primer(self, text))))
        } else if work.cached_start().is_some() {
            let groups = 0..work.prefix_groups().unwrap_or(1).into();
            Box::new(groups.map(|group| synthetic::primer(self, group)))
        } else {
            Box::new(std::iter::empty())
        };
        Ok(Box::new(scripts.map(|script| Ok(script?.ask))))
    }

    /// With a warm cache, requests cycle through this many prompts.
    fn pool(&self) -> u64 {
        let load = &self.cell.load;
        let for_streams = u64::from(load.concurrency().unwrap_or(0)).max(SMALLEST_POOL);
        let available = self.requests_in_a_pass().unwrap_or(for_streams);
        available.min(load.requests.unwrap_or(for_streams.max(ROWS_TO_WARM)))
    }

    /// The request whose prompt this one has: itself, or with a warm cache one of the pool.
    fn prompt_position(&self, at: Position) -> Position {
        match self.cell.work.cache {
            Cache::Warm => Position { phase: Phase::Measure, index: at.index % self.pool() },
            Cache::Cold | Cache::Natural => at,
        }
    }

    /// Adds those of `--images` to its first turn. The salt goes into them, since a server's cache of
    /// images is beyond the reach of anything else.
    fn with_images(&self, mut script: Script, at: Position) -> Script {
        let Some(images) = self.cell.work.images else { return script };
        let purpose = format!("images {}", self.facts.salt);
        let mut random = self.random(&purpose, self.prompt_position(at));
        script.ask.prompt.attach((0..images.count).map(|_| painter::url(images.size, &mut random)));
        let added = self.facts.each_image.and_then(|cost| cost.tokens_of(images));
        script.asked.input_tokens = script.asked.input_tokens.map(|text| text + added.unwrap_or(0));
        if self.cell.work.cache == Cache::Warm {
            script.asked.reusable_tokens = script.asked.input_tokens;
        }
        script
    }

    /// Whether its requests may hold the user's own text.
    pub fn is_private(&self) -> bool {
        self.inputs.is_private()
    }

    /// Whether its requests are large for their images.
    pub fn has_images(&self) -> bool {
        self.parts().iter().any(|part| {
            part.cell.work.images.is_some()
                || part.inputs.dataset.as_ref().is_some_and(|it| it.has_pictures)
        })
    }

    fn random(&self, purpose: &str, at: Position) -> Random {
        Random::new(self.cell.work.seed, &format!("{purpose} {}", at.phase as u8), at.index)
    }

    /// A draw from `--output-tokens`, if the cell has that.
    fn output_tokens(&self, at: Position) -> Option<u32> {
        Some(self.random("output", at).length(self.cell.work.output_tokens.as_ref()?))
    }

    /// The limit of a request that would otherwise have `tokens`.
    fn staggered(&self, at: Position, tokens: u32) -> u32 {
        let staggered = self.stagger.length(at.phase, at.index, tokens);
        staggered.max(self.template.least_limit.min(tokens))
    }

    fn writer(&self) -> Result<Writer<'_>> {
        let prose = self.prose.as_deref().context("no text was measured to make prompts from")?;
        let is_tagged = self.facts.cache_control == CacheControl::Tag;
        Ok(Writer {
            prose,
            work: &self.cell.work,
            prefix: self.cell.work.cached_start(),
            salt: if is_tagged { &self.facts.salt } else { "" },
        })
    }

    /// Equal for just those requests that may share a prefix. `shared` is that of a group of them.
    fn scope(&self, at: Position, shared: &str) -> String {
        if self.facts.shares_prefixes { shared.to_owned() } else { self.id(at.phase, at.index) }
    }

    /// Adds what every request has, to make a script of one turn.
    fn script(&self, mut ask: Ask, mut asked: Asked, at: Position, scope: &str) -> Script {
        let work = &self.cell.work;
        if let Some(tokens) = &mut asked.output_tokens {
            *tokens = self.staggered(at, *tokens);
            ask.options.limit_to(*tokens);
            ask.forced = work.ignore_eos;
        }
        asked.forced = ask.wants_full_length();
        asked.category = self.class.clone().or(asked.category);
        ask.salt = cache::salt(self.facts.cache_control, scope);
        ask.is_reusable = self.facts.shares_prefixes;
        if work.request_seeds {
            ask.seed = Some(self.random("seed", at).below(SEEDS));
        }
        if let Prompt::Batch(batch) = &ask.prompt {
            asked.inputs = Some(batch.texts.len() as u32);
            asked.input_bytes = Some(batch.bytes());
            if !self.template.counts_input {
                asked.input_tokens = asked.input_tokens.or_else(|| batches::tokens(self, batch));
            }
            let has_own_dimensions = ask.options.rest.contains_key("dimensions");
            asked.dimensions = self.template.dimensions.filter(|_| !has_own_dimensions);
            asked.is_counted_in_characters = self.template.counts_characters;
        }
        let cancel = work.cancel.filter(|_| at.phase == Phase::Measure);
        Script {
            hang_up: cancel
                .and_then(|share| hang_ups::of_request(work.seed, share, at.index, &asked)),
            id: self.id(at.phase, at.index),
            asked,
            ask,
            later: VecDeque::new(),
            forces_limits: work.ignore_eos,
        }
    }
}

/// What is saved of a workload, but for how its prompts were measured.
fn facts(cell: &Cell, inputs: &Inputs, template: &Template, run_salt: &str) -> WorkloadFacts {
    let work = &cell.work;
    let shares_prefixes = work.cache != Cache::Cold
        || work.cached_start().is_some()
        || work.pace().is_some()
        || inputs.trace.as_ref().is_some_and(|trace| trace.block_size.is_some());
    let converses = work.turns > Some(1) || inputs.has_followups();
    let cache_control = match work.cache {
        Cache::Warm => CacheControl::None,
        _ if shares_prefixes || converses => cache::by_groups(&template.fields),
        _ => cache::one_by_one(&template.fields),
    };
    let prompts = (
        inputs.fingerprints(),
        work.seed,
        work.input_tokens(),
        work.is_in_order(),
        work.turns,
        work.shared_prefix(),
        work.prefix_groups(),
    );
    WorkloadFacts {
        fingerprint: match (work.depth, work.pace()) {
            // Which sessions a cell opens with, and what their replies add, is part of the prompts.
            (_, Some(pace)) => fingerprint(&(
                prompts,
                work.agents(),
                pace,
                &work.output_tokens,
                cell.load.closed_slots(),
                cell.load.warmup,
            )),
            (depth, None) if work.batch.is_some() || work.images.is_some() => {
                fingerprint(&(prompts, depth, work.batch, work.images))
            }
            (0, None) => fingerprint(&prompts),
            (depth, None) => fingerprint(&(prompts, depth)),
        },
        salt: fingerprint(&(run_salt, cell)),
        cache_control,
        shares_prefixes,
        ..WorkloadFacts::default()
    }
}

/// The items at these rising places, each with its place.
fn pick<T>(
    mut all: impl Iterator<Item = T>,
    mut places: impl Iterator<Item = u64>,
) -> impl Iterator<Item = (T, u64)> {
    let mut passed = 0;
    std::iter::from_fn(move || {
        let place = places.next()?;
        let item = all.nth((place - passed) as usize)?;
        passed = place + 1;
        Some((item, place))
    })
}
