//! Scripts from the rows of a trace, which give either whole requests or only their lengths.

use super::generator::{Generator, Position, Scripts, select_at};
use super::rows;
use super::script::Script;
use crate::input::trace::{Entry, Trace};
use crate::model::record::{Phase, Requested};
use crate::model::time::Nanos;
use crate::protocol::spec::RequestSpec;
use anyhow::Result;
use itertools::Itertools;
use std::collections::BTreeMap;
use std::collections::HashSet;
use std::sync::Arc;
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// Sets the cell's number of requests, and counts the rows that cannot be sent. Returns the send time of each
/// request, or None if the trace's times are not replayed.
pub fn plan(generator: &mut Generator, trace: &Trace) -> Result<Option<Arc<[Nanos]>>> {
    let load = &generator.cell.load;
    // If the trace's times are not replayed, every row is due immediately.
    let speed = load.speed().unwrap_or(f64::INFINITY);
    let mut times = Vec::new();
    let mut unsendable = BTreeMap::new();
    let mut first = None;
    for entry in trace.entries() {
        let entry = entry?;
        if let Some(reason) = unsendable_reason(generator, &entry) {
            *unsendable.entry(reason.to_owned()).or_default() += 1;
            continue;
        }
        let since_first = entry.at.abs_diff(*first.get_or_insert(entry.at));
        let due = (since_first as f64 / speed).round() as Nanos;
        times.push(due);
        let has_enough_requests = load.requests == Some(times.len() as u64);
        let is_past_the_end = load.duration.is_some_and(|duration| due >= duration.0);
        if has_enough_requests || is_past_the_end {
            break;
        }
    }
    generator.facts.unsendable_rows = unsendable;
    generator.cell.load.requests = Some(times.len() as u64);
    Ok(speed.is_finite().then(|| times.into()))
}

pub fn scripts<'a>(
    generator: &'a Generator,
    trace: &'a Trace,
    phase: Phase,
    indices: impl Iterator<Item = u64> + 'a,
) -> Scripts<'a> {
    let sendable = trace.entries().filter_ok(|entry| unsendable_reason(generator, entry).is_none());
    let mut seen = HashSet::new();
    let with_reuse = sendable.map_ok(move |entry| (reusable(trace, &entry, &mut seen), entry));
    Box::new(select_at(with_reuse, indices).map(move |(row, index)| {
        let (reusable_tokens, entry) = row?;
        let mut script = script(generator, trace, entry, Position { phase, index })?;
        script.requested.reusable_tokens = reusable_tokens;
        Ok(script)
    }))
}

fn unsendable_reason(generator: &Generator, entry: &Entry) -> Option<&'static str> {
    generator.model_named(entry.labels.model.as_deref()).bounds().why_row_is_unsendable(entry)
}

/// The number of tokens at the start of a row's prompt that an earlier row already contained. `seen` holds a
/// hash of every prefix so far. None if the trace has no blocks.
fn reusable(trace: &Trace, entry: &Entry, seen: &mut HashSet<u64>) -> Option<u32> {
    let size = u64::from(trace.block_size?);
    let mut prefix_hash = 0;
    let mut tokens = 0;
    for block in &entry.blocks {
        prefix_hash = xxh3_64_with_seed(&block.to_le_bytes(), prefix_hash);
        if !seen.insert(prefix_hash) {
            tokens += size;
        }
    }
    Some(tokens.min(entry.input?) as u32)
}

fn script(generator: &Generator, trace: &Trace, entry: Entry, at: Position) -> Result<Script> {
    let model = generator.model(at, entry.labels.model.as_deref());
    if let Some(row) = entry.request()? {
        return Ok(rows::script(generator, model, row, None, at, 0));
    }
    let [input_tokens, output_tokens] =
        [entry.input, entry.output].map(|tokens| tokens.map(|tokens| tokens as u32));
    let block_size = trace.block_size.unwrap_or_default();
    let prompt = generator.writer(model)?.of_blocks(
        input_tokens.unwrap_or(0),
        &entry.blocks,
        block_size,
        at.index,
    );
    let requested = Requested { input_tokens, output_tokens, ..Requested::default() };
    let scope = generator.scope(at, &generator.facts.salt);
    Ok(rows::labelled(
        generator,
        model,
        entry.labels,
        RequestSpec::new(prompt),
        requested,
        at,
        &scope,
    ))
}
