//! Scripts from the rows of a data set.

use super::generator::{Generator, Model, Position, Scripts, select_at};
use super::script::{Script, Turn};
use super::{cache, context};
use crate::input::dataset::Dataset;
use crate::input::fields::Labels;
use crate::input::row::{Row, images, typed};
use crate::model::record::{Phase, Requested};
use crate::model::work::Cache;
use crate::model::workload::CacheControl;
use crate::protocol::spec::{Prompt, RequestSpec};
use anyhow::Result;
use http::HeaderName;
use std::collections::VecDeque;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64;

pub struct Rows<'a> {
    dataset: &'a Dataset,
    /// The context that `--depth` puts before each row. None without `--depth`.
    context: Option<String>,
}

impl<'a> Rows<'a> {
    pub fn new(generator: &Generator, dataset: &'a Dataset) -> Result<Self> {
        Ok(Self { dataset, context: context::text(generator)? })
    }

    pub fn scripts<'s>(
        &'s self,
        generator: &'s Generator,
        phase: Phase,
        indices: impl Iterator<Item = u64> + 's,
    ) -> Scripts<'s> {
        let dataset = self.dataset;
        let selected = select_at(row_indices(generator, dataset, phase), indices);
        Box::new(selected.map(move |((row_index, pass), index)| {
            let mut row = dataset.row(row_index as usize)?;
            images::load(&mut row, &dataset.image_folders).map_err(anyhow::Error::msg)?;
            let at = Position { phase, index };
            let model = generator.model(at, row.labels.model.as_deref());
            let script = script(generator, model, row, self.context.as_deref(), at, pass);
            Ok(generator.with_images(model, script, at))
        }))
    }

    pub fn primer(&self, generator: &Generator, model: &Model) -> Option<Script> {
        Some(context::primer(generator, model, self.context.as_ref()?))
    }
}

/// An endless sequence of row indices in the order to send them. Each index comes with the number of its pass
/// over the data set.
pub fn row_indices<'a>(
    generator: &'a Generator,
    dataset: &'a Dataset,
    phase: Phase,
) -> impl Iterator<Item = (u32, u64)> + 'a {
    let pool = (generator.cell.work.cache == Cache::Warm).then(|| {
        let mut warmed = order(generator, dataset, Phase::Measure, 0);
        warmed.truncate(generator.pool() as usize * generator.rows_per_request());
        warmed
    });
    (0..).flat_map(move |pass| {
        let order = pool.clone().unwrap_or_else(|| order(generator, dataset, phase, pass));
        order.into_iter().map(move |row_index| (row_index, pass))
    })
}

/// The row indices for one pass over the data set, in the order to send them.
fn order(generator: &Generator, dataset: &Dataset, phase: Phase, pass: u64) -> Vec<u32> {
    let mut order: Vec<u32> = (0..dataset.len() as u32).collect();
    if !generator.cell.work.is_in_order() {
        generator.random("order", Position { phase, index: pass }).shuffle(&mut order);
    }
    order
}

pub fn script(
    generator: &Generator,
    model: &Model,
    mut row: Row,
    context: Option<&str>,
    at: Position,
    pass: u64,
) -> Script {
    let work = &generator.cell.work;
    let given = generator.output_tokens(at);
    // A row keeps its own limit, unless a length is being forced.
    let limit = |row_limit: Option<u32>| {
        if work.ignore_eos { given.or(row_limit) } else { row_limit.or(given) }
    };

    if let Some(turns) =
        generator.turns(at).filter(|_| work.turns.is_some_and(|turns| !turns.is_fixed()))
    {
        row.followups.truncate(turns as usize - 1);
    }
    let mut later_turns = VecDeque::new();
    let mut pauses = generator.random("pause", at);
    for followup in row.followups {
        let mut options = followup.fields.map(typed::options);
        if let Some(options) = &mut options
            && let Some(tokens) = limit(options.limit)
        {
            options.limit_to(tokens);
        }
        let pause = followup.pause.unwrap_or(work.think_time.at(pauses.unit()));
        later_turns.push_back(Turn {
            pause: generator.stagger.pause(at.phase, at.index, pause),
            messages: typed::messages(followup.messages),
            options,
        });
    }

    let mut spec = RequestSpec {
        options: typed::options(row.fields),
        ..RequestSpec::new(typed::prompt(row.prompt))
    };
    let scope = match context {
        Some(text) => {
            context::put_before_row(generator, text, &mut spec.prompt, at, pass);
            generator.facts.salt.clone()
        }
        None => apply_cache_scope(generator, &mut spec.prompt, at, pass),
    };
    let requested = Requested { output_tokens: limit(spec.options.limit), ..Requested::default() };
    Script { later_turns, ..labelled(generator, model, row.labels, spec, requested, at, &scope) }
}

/// A one-turn script with the labels and the headers of its row.
pub fn labelled(
    generator: &Generator,
    model: &Model,
    labels: Labels,
    spec: RequestSpec,
    requested: Requested,
    at: Position,
    scope: &str,
) -> Script {
    // Hash the log's session id, because it may identify a person, or may not be valid in a header.
    let session = labels
        .session
        .map(|id| format!("{}-s{:016x}", generator.facts.salt, xxh3_64(id.as_bytes())));
    let requested =
        Requested { row: Some(labels.id), category: labels.category, session, ..requested };
    let header = |(name, value): (String, String)| {
        Some((HeaderName::try_from(name).ok()?, value.into_bytes().try_into().ok()?))
    };
    let mut script = generator.script(model, spec, requested, at, scope);
    for (name, value) in labels.headers.into_iter().filter_map(header) {
        let headers = Arc::make_mut(&mut script.template).headers.get_or_insert_default();
        Arc::make_mut(headers).insert(name, value);
    }
    script
}

/// Returns the row's cache scope, and tags the prompt if tags control the cache. Each pass over the rows has
/// its own scope.
pub fn apply_cache_scope(
    generator: &Generator,
    prompt: &mut Prompt,
    at: Position,
    pass: u64,
) -> String {
    let scope = generator.scope(at, &format!("{}-{}p{pass}", generator.facts.salt, at.phase as u8));
    if generator.facts.cache_control == CacheControl::Tag {
        cache::tag(prompt, &scope);
    }
    scope
}
