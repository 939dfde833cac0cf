//! Scripts for embeddings and rerank: several texts in one request, made up or from a data set.

use super::script::Script;
use super::{Position, Scripts, Workload, pick, rows};
use crate::input::dataset::Dataset;
use crate::input::row::{Row, RowPrompt};
use crate::model::record::{Asked, Phase};
use crate::protocol::ask::{Ask, Batch, Prompt};
use anyhow::{Context, Result};
use itertools::Itertools;

/// A made-up query has this many tokens, as real ones about do, or half of a shorter pair's.
const QUERY_TOKENS: u32 = 16;
/// The tokens of the query that a lone text is sent with, and that so count as overhead.
const LEAST_QUERY_TOKENS: u32 = 1;

/// Each text has a length of its own. Under rerank that is of the pair, with the query.
pub fn made_up(workload: &Workload, at: Position) -> Result<Script> {
    let lengths =
        workload.cell.work.input_tokens().context("the cell has no length for its texts")?;
    let prompt_at = workload.prompt_position(at);
    let writer = workload.writer()?;
    let purpose = (prompt_at.phase as u8).to_string();
    let mut query = None;
    let mut for_query = 0;
    if workload.template.api.takes_a_query() {
        let tokens =
            (lengths.least().saturating_sub(writer.prose.overhead) / 2).clamp(1, QUERY_TOKENS);
        query = Some(writer.passage(tokens, &format!("{purpose} query"), prompt_at.index));
        for_query = tokens - LEAST_QUERY_TOKENS;
    }
    let mut batch = Batch { query, texts: Vec::new() };
    let mut random = workload.random("input", prompt_at);
    let mut input_tokens: u32 = 0;
    for number in 0..size(workload) {
        let tokens = random.length(lengths);
        let text =
            writer.ask(tokens - for_query, &format!("{purpose} text {number}"), prompt_at.index);
        batch.texts.extend(text.prompt.batch().into_owned().texts);
        input_tokens = input_tokens.saturating_add(tokens);
    }
    let asked = Asked { input_tokens: Some(input_tokens), ..Asked::default() };
    let scope = workload.scope(at, &workload.facts.salt);
    Ok(workload.script(Ask::new(Prompt::Batch(batch)), asked, at, &scope))
}

/// The tokens that the model reads of a batch, if `--tokenizer` can count them.
pub fn tokens(workload: &Workload, batch: &Batch) -> Option<u32> {
    let tokenizer = workload.inputs.tokenizer.as_ref()?;
    let count = |text: &String| Some(tokenizer.encode(text)?.len() as u32);
    let query = batch.query.as_ref().map_or(Some(0), count)?;
    batch.texts.iter().map(|text| Some(query + count(text)?)).sum()
}

fn size(workload: &Workload) -> usize {
    workload.cell.work.batch.unwrap_or(workload.template.api.usual_batch()) as usize
}

/// A row that has a list is a request by itself. Other rows are gathered, and under rerank the first
/// of them is the query.
pub fn rows_per_request(workload: &Workload, dataset: &Dataset) -> usize {
    match workload.template.api.pooling {
        Some(pooling) if !dataset.has_lists => size(workload) + usize::from(pooling.has_query),
        _ => 1,
    }
}

pub fn of_rows<'a>(
    workload: &'a Workload,
    dataset: &'a Dataset,
    phase: Phase,
    indices: impl Iterator<Item = u64> + 'a,
) -> Scripts<'a> {
    let each = rows_per_request(workload, dataset);
    let groups = rows::places(workload, dataset, phase)
        .batching(move |places| Some(places.take(each).collect_vec()));
    Box::new(pick(groups, indices).map(move |(group, index)| {
        let rows = group.iter().map(|&(place, _)| dataset.row(place as usize)).try_collect()?;
        let (_, pass) = group[0];
        Ok(of_gathered(workload, rows, Position { phase, index }, pass))
    }))
}

fn of_gathered(workload: &Workload, mut rows: Vec<Row>, at: Position, pass: u64) -> Script {
    let is_one_category = rows.iter().map(|row| &row.category).all_equal();
    let mut batch = match &rows[0].prompt {
        RowPrompt::Batch(own) => own.clone(),
        _ => {
            let mut texts = rows.iter().map(|row| row.texts().collect());
            let query = workload.template.api.takes_a_query().then(|| texts.next()).flatten();
            Batch { query, texts: texts.collect() }
        }
    };
    batch.texts.truncate(workload.cell.work.batch.map_or(usize::MAX, |most| most as usize));
    let first = rows.swap_remove(0);
    let category = first.category.filter(|_| is_one_category);
    let mut prompt = Prompt::Batch(batch);
    let scope = rows::keep_apart(workload, &mut prompt, at, pass);
    let mut ask = Ask::new(prompt);
    ask.options.rest = first.fields;
    workload.script(ask, Asked { row: Some(first.id), category, ..Asked::default() }, at, &scope)
}
