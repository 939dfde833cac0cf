//! Scripts for embeddings and rerank: several texts in one request, synthetic or from a data set.

use super::generator::{Generator, Model, Position, Scripts, pick};
use super::rows;
use super::script::Script;
use crate::input::dataset::Dataset;
use crate::input::row::{Row, RowPrompt};
use crate::model::record::{Phase, Requested};
use crate::protocol::spec::{Batch, Prompt, RequestSpec};
use anyhow::{Context, Result};
use itertools::Itertools;

/// A synthetic query has this many tokens, as real ones about do, or half of a shorter pair's.
const QUERY_TOKENS: u32 = 16;
/// The tokens of the query that a lone text is sent with, and that so count as overhead.
const LEAST_QUERY_TOKENS: u32 = 1;

/// Each text has a length of its own. Under rerank that is of the pair, with the query.
pub fn synthetic(generator: &Generator, at: Position) -> Result<Script> {
    let model = generator.model(at, None);
    let lengths =
        generator.cell.work.input_tokens().context("the cell has no length for its texts")?;
    let prompt_at = generator.prompt_position(at);
    let writer = generator.writer(model)?;
    let purpose = (prompt_at.phase as u8).to_string();
    let mut query = None;
    let mut for_query = 0;
    if model.template.api.takes_a_query() {
        let tokens =
            (lengths.least().saturating_sub(writer.prose.overhead) / 2).clamp(1, QUERY_TOKENS);
        query = Some(writer.passage(tokens, &format!("{purpose} query"), prompt_at.index));
        for_query = tokens - LEAST_QUERY_TOKENS;
    }
    let mut batch = Batch { query, texts: Vec::new() };
    let mut random = generator.random("input", prompt_at);
    let mut input_tokens: u32 = 0;
    for number in 0..generator.cell.work.batch.unwrap_or(model.template.api.usual_batch()) {
        let tokens = random.length(lengths);
        let text =
            writer.spec(tokens - for_query, &format!("{purpose} text {number}"), prompt_at.index);
        batch.texts.extend(text.prompt.batch().into_owned().texts);
        input_tokens = input_tokens.saturating_add(tokens);
    }
    let spec = RequestSpec::new(Prompt::Batch(batch));
    let requested = requested(generator, model, &spec, Some(input_tokens));
    let scope = generator.scope(at, &generator.facts.salt);
    Ok(generator.script(model, spec, requested, at, &scope))
}

/// What the reply to a batch is checked against.
fn requested(
    generator: &Generator,
    model: &Model,
    spec: &RequestSpec,
    input_tokens: Option<u32>,
) -> Requested {
    let template = &model.template;
    let batch = spec.prompt.batch();
    Requested {
        inputs: Some(batch.texts.len() as u32),
        input_bytes: Some(batch.bytes()),
        input_tokens: input_tokens
            .or_else(|| (!template.counts_input).then(|| tokens(generator, &batch))?),
        dimensions: template.dimensions.filter(|_| !spec.options.rest.contains_key("dimensions")),
        is_counted_in_characters: template.counts_characters,
        ..Requested::default()
    }
}

/// The tokens that the model reads of a batch, if `--tokenizer` can count them.
fn tokens(generator: &Generator, batch: &Batch) -> Option<u32> {
    let tokenizer = generator.inputs.tokenizer.as_ref()?;
    let count = |text: &String| Some(tokenizer.encode(text)?.len() as u32);
    let query = batch.query.as_ref().map_or(Some(0), count)?;
    batch.texts.iter().map(|text| Some(query + count(text)?)).sum()
}

pub fn of_rows<'a>(
    generator: &'a Generator,
    dataset: &'a Dataset,
    phase: Phase,
    indices: impl Iterator<Item = u64> + 'a,
) -> Scripts<'a> {
    let each = generator.rows_per_request();
    let groups = rows::places(generator, dataset, phase)
        .batching(move |places| Some(places.take(each).collect_vec()));
    Box::new(pick(groups, indices).map(move |(group, index)| {
        let rows = group.iter().map(|&(place, _)| dataset.row(place as usize)).try_collect()?;
        let (_, pass) = group[0];
        Ok(of_gathered(generator, rows, Position { phase, index }, pass))
    }))
}

fn of_gathered(generator: &Generator, mut rows: Vec<Row>, at: Position, pass: u64) -> Script {
    let model = generator.model(at, rows[0].labels.model.as_deref());
    let is_one_category = rows.iter().map(|row| &row.labels.category).all_equal();
    let mut batch = match &rows[0].prompt {
        RowPrompt::Batch(own) => own.clone(),
        _ => {
            let mut texts = rows.iter().map(|row| row.texts().collect());
            let query = model.template.api.takes_a_query().then(|| texts.next()).flatten();
            Batch { query, texts: texts.collect() }
        }
    };
    batch.texts.truncate(generator.cell.work.batch.map_or(usize::MAX, |most| most as usize));
    let mut first = rows.swap_remove(0);
    first.labels.category.take_if(|_| !is_one_category);
    let mut prompt = Prompt::Batch(batch);
    let scope = rows::keep_apart(generator, &mut prompt, at, pass);
    let mut spec = RequestSpec::new(prompt);
    spec.options.rest = first.fields;
    let requested = requested(generator, model, &spec, None);
    rows::labelled(generator, model, first.labels, spec, requested, at, &scope)
}
