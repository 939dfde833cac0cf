//! Scripts for embeddings and rerank: several texts in one request, synthetic or from a data set.

use super::generator::{Generator, Model, Position, Scripts, select_at};
use super::rows;
use super::script::Script;
use crate::input::dataset::Dataset;
use crate::input::row::{Row, RowPrompt};
use crate::model::record::{Phase, Requested};
use crate::protocol::spec::{Batch, Prompt, RequestSpec};
use anyhow::{Context, Result};
use itertools::Itertools;

/// The length of a synthetic query, which is about the length of real queries. For a short query-document
/// pair, the query gets half of the pair's tokens.
const QUERY_TOKENS: u32 = 16;
/// The tokens of the minimal query that is sent with a single text. They are already counted as overhead.
const MIN_QUERY_TOKENS: u32 = 1;

/// A script with a batch of synthetic texts. Each text's length is sampled separately. For rerank, the length
/// is for the query and the document together.
pub fn synthetic(generator: &Generator, at: Position) -> Result<Script> {
    let model = generator.model(at, None);
    let lengths =
        generator.cell.work.input_tokens().context("the cell has no length for its texts")?;
    let prompt_at = generator.prompt_position(at);
    let writer = generator.writer(model)?;
    let purpose = (prompt_at.phase as u8).to_string();
    let mut query = None;
    let mut extra_query_tokens = 0;
    if model.template.api.takes_a_query() {
        let tokens =
            (lengths.least().saturating_sub(writer.prose.overhead) / 2).clamp(1, QUERY_TOKENS);
        query = Some(writer.passage(tokens, &format!("{purpose} query"), prompt_at.index));
        extra_query_tokens = tokens - MIN_QUERY_TOKENS;
    }
    let mut batch = Batch { query, texts: Vec::new() };
    let mut random = generator.random("input", prompt_at);
    let mut input_tokens: u32 = 0;
    for number in 0..generator.cell.work.batch.unwrap_or(model.template.api.usual_batch()) {
        let tokens = random.length(lengths);
        let text = writer.spec(
            tokens - extra_query_tokens,
            &format!("{purpose} text {number}"),
            prompt_at.index,
        );
        batch.texts.extend(text.prompt.batch().into_owned().texts);
        input_tokens = input_tokens.saturating_add(tokens);
    }
    let spec = RequestSpec::new(Prompt::Batch(batch));
    let requested = requested(generator, model, &spec, Some(input_tokens));
    let scope = generator.scope(at, &generator.facts.salt);
    Ok(generator.script(model, spec, requested, at, &scope))
}

/// The expected values that the reply to a batch is checked against.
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

/// The input tokens of a batch. None if there is no `--tokenizer`, or it cannot count them.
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
    let rows_per_request = generator.rows_per_request();
    let groups = rows::row_indices(generator, dataset, phase)
        .batching(move |row_indices| Some(row_indices.take(rows_per_request).collect_vec()));
    Box::new(select_at(groups, indices).map(move |(group, index)| {
        let rows =
            group.iter().map(|&(row_index, _)| dataset.row(row_index as usize)).try_collect()?;
        let (_, pass) = group[0];
        Ok(script_of_rows(generator, rows, Position { phase, index }, pass))
    }))
}

fn script_of_rows(generator: &Generator, mut rows: Vec<Row>, at: Position, pass: u64) -> Script {
    let model = generator.model(at, rows[0].labels.model.as_deref());
    let is_one_category = rows.iter().map(|row| &row.labels.category).all_equal();
    let mut batch = match &rows[0].prompt {
        RowPrompt::Batch(batch) => batch.clone(),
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
    let scope = rows::apply_cache_scope(generator, &mut prompt, at, pass);
    let mut spec = RequestSpec::new(prompt);
    spec.options.rest = first.fields;
    let requested = requested(generator, model, &spec, None);
    rows::labelled(generator, model, first.labels, spec, requested, at, &scope)
}
