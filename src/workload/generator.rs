//! What every source needs to build the requests of one class: the settings, the models, the random streams
//! and the method of cache control.

use super::cancellation::Cancellation;
use super::fit::Bounds;
use super::prose::Prose;
use super::script::Script;
use super::writer::PromptWriter;
use super::{cache, image_generator};
use crate::input::Inputs;
use crate::model::cell::{Cell, fingerprint};
use crate::model::images::ImageCost;
use crate::model::record::{Phase, Requested};
use crate::model::work::Cache;
use crate::model::workload::{CacheControl, LengthMethod, WorkloadFacts, prompts_fingerprint};
use crate::protocol::spec::RequestSpec;
use crate::protocol::template::Template;
use crate::random::Random;
use crate::schedule::Stagger;
use anyhow::{Context, Result};
use std::collections::VecDeque;
use std::sync::Arc;

/// With a warm cache, synthetic requests cycle through a pool with one prompt for each stream. This is the
/// pool's minimum size.
const SMALLEST_POOL: u64 = 8;

/// The most rows to warm for a cell without a request count. The limit rises to the concurrency if that is
/// higher.
const ROWS_TO_WARM: u64 = 100;

/// Sampling seeds are below this value. llama.cpp's seed has 32 bits, and its highest value means no seed.
pub const SEEDS: u64 = 1 << 31;

/// One of the server's models, with its calibration results.
#[derive(Clone)]
pub struct Model {
    pub template: Arc<Template>,
    /// The calibrated synthetic text, and how it was measured. None unless prompts must be generated from
    /// lengths.
    pub prose: Option<(Arc<Prose>, LengthMethod)>,
    pub image_cost: Option<ImageCost>,
}

#[derive(Clone)]
pub struct Generator<'a> {
    pub cell: Cell,
    pub facts: WorkloadFacts,
    pub stagger: Stagger,
    pub inputs: &'a Inputs,
    /// The models to request. The first model is the default for requests that name no other model in this
    /// list.
    pub models: Vec<Model>,
    /// The name of the class. None if the workload is not a mix.
    pub class: Option<String>,
}

/// A session's position in its cell.
#[derive(Clone, Copy)]
pub struct Position {
    pub phase: Phase,
    pub index: u64,
}

pub type Scripts<'a> = Box<dyn Iterator<Item = Result<Script>> + 'a>;

impl Model {
    pub fn prose(&self) -> Result<&Arc<Prose>> {
        Ok(&self.prose.as_ref().context("no text was measured to make prompts from")?.0)
    }

    pub fn bounds(&self) -> Bounds {
        Bounds::new(self.prose.as_ref().map(|(prose, _)| &**prose), self.template.common.context)
    }
}

impl<'a> Generator<'a> {
    pub fn new(cell: &Cell, inputs: &'a Inputs, models: Vec<Model>, run_salt: &str) -> Self {
        let mut cell = cell.clone();
        let facts = facts(&cell, inputs, &models[0], run_salt);
        if cell.work.is_in_order() && !cell.load.has_length() {
            // Rows that are sent in order are by default sent once.
            cell.load.requests = requests_in_a_pass(&cell, inputs, &models[0]);
        }
        Self { stagger: Stagger::new(&cell), cell, facts, inputs, models, class: None }
    }

    /// The model for the session at this position. `named` is the model that the session's row names, if any.
    pub fn model(&self, at: Position, named: Option<&str>) -> &Model {
        if !self.cell.work.adapters.is_empty() {
            return &self.models[self.prompt_position(at).index as usize % self.models.len()];
        }
        self.model_named(named)
    }

    pub fn model_named(&self, name: Option<&str>) -> &Model {
        let named = self.models.iter().find(|model| Some(model.template.model.as_str()) == name);
        named.unwrap_or(&self.models[0])
    }

    pub fn id(&self, at: Position) -> String {
        request_id(&self.facts.salt, at.phase, at.index)
    }

    pub fn random(&self, purpose: &str, at: Position) -> Random {
        Random::new(self.cell.work.seed, &format!("{purpose} {}", at.phase as u8), at.index)
    }

    /// A sample from `--output-tokens`. None if the cell has no output length.
    pub fn output_tokens(&self, at: Position) -> Option<u32> {
        Some(self.random("output", at).length(self.cell.work.output_tokens.as_ref()?))
    }

    /// A sample from `--turns`. None if the cell does not have that setting.
    pub fn turns(&self, at: Position) -> Option<u32> {
        Some(self.cell.work.turns?.at(self.random("turns", self.prompt_position(at)).unit()))
    }

    /// A request's token limit after staggering. `tokens` is its limit before staggering.
    pub fn staggered(&self, model: &Model, at: Position, tokens: u32) -> u32 {
        let staggered = self.stagger.length(at.phase, at.index, tokens);
        staggered.max(model.template.least_limit.min(tokens))
    }

    /// The number of data set rows in one request.
    pub fn rows_per_request(&self) -> usize {
        rows_per_request(&self.cell, self.inputs, &self.models[0])
    }

    /// With a warm cache, requests cycle through this many prompts.
    pub fn pool(&self) -> u64 {
        let load = &self.cell.load;
        let for_streams = u64::from(load.concurrency().unwrap_or(0)).max(SMALLEST_POOL);
        let in_a_pass = requests_in_a_pass(&self.cell, self.inputs, &self.models[0]);
        in_a_pass.unwrap_or(for_streams).min(load.requests.unwrap_or(for_streams.max(ROWS_TO_WARM)))
    }

    /// The position whose prompt this request uses. It is the request's own position or, with a warm cache, a
    /// position in the pool.
    pub fn prompt_position(&self, at: Position) -> Position {
        match self.cell.work.cache {
            Cache::Warm => Position { phase: Phase::Measure, index: at.index % self.pool() },
            Cache::Cold | Cache::Natural => at,
        }
    }

    /// The salt for every tag. Empty if cache hits are prevented without changing the text.
    pub fn tag_salt(&self) -> &str {
        if self.facts.cache_control == CacheControl::Tag { &self.facts.salt } else { "" }
    }

    pub fn writer<'s>(&'s self, model: &'s Model) -> Result<PromptWriter<'s>> {
        let work = &self.cell.work;
        Ok(PromptWriter {
            prose: model.prose()?,
            work,
            prefix: work.cached_start(),
            salt: self.tag_salt(),
        })
    }

    /// A request's cache scope. Only requests with the same scope may share a prefix. The scope is `shared`
    /// if the workload shares prefixes, and otherwise the request's id.
    pub fn scope(&self, at: Position, shared: &str) -> String {
        if self.facts.shares_prefixes { shared.to_owned() } else { self.id(at) }
    }

    /// The data URLs of a session's synthetic images. The images depend on the salt, because that is the only
    /// way to avoid hits in a server's image cache.
    pub fn images(&self, at: Position) -> Vec<String> {
        let Some(images) = self.cell.work.images else { return Vec::new() };
        let mut random =
            self.random(&format!("images {}", self.facts.salt), self.prompt_position(at));
        (0..images.count).map(|_| image_generator::url(images.size, &mut random)).collect()
    }

    /// The input tokens that the synthetic images add to a request.
    pub fn image_tokens(&self, model: &Model) -> u32 {
        let cost = model.image_cost.zip(self.cell.work.images);
        cost.and_then(|(cost, images)| cost.tokens_of(images)).unwrap_or(0)
    }

    /// Adds the synthetic images to a script's first turn.
    pub fn with_images(&self, model: &Model, mut script: Script, at: Position) -> Script {
        if self.cell.work.images.is_none() {
            return script;
        }
        script.spec.prompt.attach(self.images(at).into_iter());
        script.requested.input_tokens =
            script.requested.input_tokens.map(|text| text + self.image_tokens(model));
        if self.cell.work.cache == Cache::Warm {
            script.requested.reusable_tokens = script.requested.input_tokens;
        }
        script
    }

    pub fn cancellation(&self, at: Position) -> Option<Cancellation> {
        let work = &self.cell.work;
        work.cancel.map(|share| Cancellation { seed: work.seed, share, index: at.index })
    }

    /// Records a request's model and category. The category is the request's class, or else its row's
    /// category, or else its model.
    pub fn set_model_and_category(&self, model: &Model, requested: &mut Requested) {
        let name = || model.template.model.clone();
        requested.model = (self.class.is_some() || self.models.len() > 1).then(name);
        requested.category =
            self.class.clone().or(requested.category.take()).or(self.groups_by_model().then(name));
    }

    fn groups_by_model(&self) -> bool {
        self.models.len() > 1 && self.inputs.categories().next().is_none()
    }

    /// Whether any request of the class can have this category.
    pub fn has_category(&self, name: &str) -> bool {
        let is_a_model =
            self.groups_by_model() && self.models.iter().any(|model| model.template.model == name);
        is_a_model
            || self.class.as_deref() == Some(name)
            || self.inputs.categories().any(|category| category == name)
    }

    /// Builds a one-turn script, and adds the settings that every request needs.
    pub fn script(
        &self,
        model: &Model,
        mut spec: RequestSpec,
        mut requested: Requested,
        at: Position,
        scope: &str,
    ) -> Script {
        let work = &self.cell.work;
        if let Some(tokens) = &mut requested.output_tokens {
            *tokens = self.staggered(model, at, *tokens);
            spec.options.limit_to(*tokens);
            spec.forced = work.ignore_eos;
        }
        requested.forced = spec.wants_full_length();
        self.set_model_and_category(model, &mut requested);
        spec.salt = cache::salt(self.facts.cache_control, scope);
        spec.is_reusable = self.facts.shares_prefixes;
        if work.request_seeds {
            spec.seed = Some(self.random("seed", at).below(SEEDS));
        }
        Script {
            id: self.id(at),
            template: model.template.clone(),

            requested,
            spec,
            later_turns: VecDeque::new(),
            forces_limits: work.ignore_eos,
            cancellation: self.cancellation(at),
        }
    }
}

pub fn request_id(salt: &str, phase: Phase, index: u64) -> String {
    let mark = if phase == Phase::Warmup { "w" } else { "" };
    format!("{salt}-{mark}{index}")
}

/// The number of rows in one request. A row with a list of texts is a whole request. For embeddings and
/// rerank, other rows are combined into batches. For rerank, the first row of a batch is the query.
fn rows_per_request(cell: &Cell, inputs: &Inputs, model: &Model) -> usize {
    match model.template.api.pooling {
        Some(pooling) if inputs.dataset().is_some_and(|dataset| !dataset.has_lists) => {
            cell.work.batch.unwrap_or(pooling.usual_batch) as usize + usize::from(pooling.has_query)
        }
        _ => 1,
    }
}

/// The number of requests in one pass over the data set. An incomplete last batch is filled from the start of
/// the file.
fn requests_in_a_pass(cell: &Cell, inputs: &Inputs, model: &Model) -> Option<u64> {
    Some(inputs.dataset()?.len().div_ceil(rows_per_request(cell, inputs, model)) as u64)
}

/// The facts that are saved for a workload of any source.
fn facts(cell: &Cell, inputs: &Inputs, model: &Model, run_salt: &str) -> WorkloadFacts {
    let work = &cell.work;
    let shares_prefixes = work.cache != Cache::Cold
        || work.cached_start().is_some()
        || work.pace().is_some()
        || inputs.has_shared_blocks();
    let has_later_turns = work.most_turns() > 1 || inputs.has_followups();
    let cache_control = match work.cache {
        Cache::Warm => CacheControl::None,
        _ if shares_prefixes || has_later_turns => {
            cache::between_groups(&model.template.common.fields)
        }
        _ => cache::between_requests(&model.template.common.fields),
    };
    WorkloadFacts {
        fingerprint: prompts_fingerprint(work, &inputs.fingerprints()),
        salt: cell_salt(run_salt, cell),
        lengths_by: model.prose.as_ref().map(|(_, method)| *method),
        template_tokens: model.prose.as_ref().map(|(prose, _)| prose.overhead),
        synthetic: model.prose.is_some() && inputs.dataset().is_none(),
        each_image: model.image_cost,
        has_row_pauses: inputs.dataset().is_some_and(|dataset| dataset.has_pauses),
        cache_control,
        shares_prefixes,
        ..WorkloadFacts::default()
    }
}

pub fn cell_salt(run_salt: &str, cell: &Cell) -> String {
    fingerprint(&(run_salt, cell))
}

/// The items at these indices, each with its index. The indices must be increasing.
pub fn select_at<T>(
    mut all: impl Iterator<Item = T>,
    mut indices: impl Iterator<Item = u64>,
) -> impl Iterator<Item = (T, u64)> {
    let mut consumed = 0;
    std::iter::from_fn(move || {
        let index = indices.next()?;
        let item = all.nth((index - consumed) as usize)?;
        consumed = index + 1;
        Some((item, index))
    })
}
